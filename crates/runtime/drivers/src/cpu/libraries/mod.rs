//! Steps that outside libraries carry out on the CPU.
//!
//! A call is cut into tiles, which are tasks for our own threads. The libraries start none of theirs, so a run never
//! has more threads than it was given.
#![allow(unsafe_code)]

mod blas;
mod tiles;
mod trial;
mod xnnpack;

use std::path::Path;

use kernway_base::{Library, LibraryCall, Operation};
use kernway_cpu::{Buffers, Libraries, Plan};
use kernway_device::{Argument, Error, Launch, Result};

use tiles::{Filtering, sizes};

/// The libraries that this machine has.
pub(crate) struct Installed;

impl Libraries for Installed {
    fn open(&self, library: Library) -> Result<()> {
        find_library(library).map(drop)
    }

    fn plan(&self, call: &LibraryCall, launch: &Launch, threads: usize) -> Result<Box<dyn Plan>> {
        plan(call, launch, threads)
    }
}

/// Opens a library, and says which file it is. The error says where it was sought and how to get it.
pub fn find_library(library: Library) -> Result<&'static Path> {
    match library {
        Library::Blas => Ok(&blas::get()?.1),
        Library::Xnnpack => Ok(&xnnpack::get()?.1),
        _ => Err(Error::Misuse("a CPU program calls a GPU's library")),
    }
}

fn plan(call: &LibraryCall, launch: &Launch, threads: usize) -> Result<Box<dyn Plan>> {
    let [_, _, right, values @ ..] = &launch.arguments[..] else {
        return Err(Error::Misuse("a library call needs three buffers"));
    };
    let value = |argument: &Argument| if let Argument::Value(value) = argument { Some(*value) } else { None };
    let symbols: Vec<_> = values.iter().filter_map(value).collect();
    let counts = call.operation.element_counts().map(|count| count.eval(&symbols));
    if counts.contains(&Some(0)) {
        let results = counts[0].and_then(|count| usize::try_from(count).ok());
        return Ok(Box::new(Zeros(results.ok_or(Error::Misuse("a library call's result has no size"))?)));
    }
    let filtering = match &call.operation {
        Operation::Product(product) if call.library == Library::Blas => {
            let extents = sizes([&product.batches, &product.rows, &product.depth, &product.columns], &symbols)?;
            return Ok(Box::new(blas::Product::new(&blas::get()?.0, extents, product.shares_left, threads)));
        }
        Operation::Product(_) => return Err(Error::Misuse("only BLAS takes a product of two computed sides")),
        Operation::Linear { rows, depth, columns } => Filtering::linear(sizes([rows, depth, columns], &symbols)?),
        Operation::Convolution(convolution) => Filtering::new(convolution, &symbols)?,
    };
    match (call.library, right) {
        (Library::Blas, _) if filtering.groups == 1 => {
            Ok(Box::new(blas::Convolution::new(&blas::get()?.0, filtering, threads)))
        }
        (Library::Xnnpack, Argument::Weight(_)) => {
            Ok(Box::new(xnnpack::Convolution::new(&xnnpack::get()?.0, filtering, threads)))
        }
        _ => Err(Error::Misuse("a library was given work that it cannot take")),
    }
}

/// Libraries refuse empty operands, and a sum of nothing is zero.
struct Zeros(usize);

impl Plan for Zeros {
    fn tasks(&self) -> usize {
        self.0.min(1)
    }

    unsafe fn run(&self, (result, ..): Buffers, _: *mut f32, _: usize) -> Result<(), String> {
        // SAFETY: the result has this many elements.
        unsafe { result.write_bytes(0, self.0) };
        Ok(())
    }
}
