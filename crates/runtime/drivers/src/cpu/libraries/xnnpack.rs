//! Convolutions, and products with constant weights, on XNNPACK.
//!
//! Its operators' functions have changed their parameters many times under the same names, and it tells no version.
//! Those of its subgraphs have not, so each tile is a subgraph of one node.
#![allow(unsafe_code)]

use std::path::PathBuf;
use std::sync::{LazyLock, Mutex, PoisonError};
use std::{ptr, slice};

use kernway_device::{Error, Result};
use libloading::Library;

use super::tiles::{Filtering, Tile};
use super::{Buffers, Plan, trial};
use crate::gpu::library::{Handle, function_table};
use crate::package::Package;

const PACKAGE: Package = Package {
    title: "XNNPACK",
    files: &["libXNNPACK.so.0", "libXNNPACK.so.0.20241108", "libXNNPACK.so"],
    toolkit: None,
    wheel_folders: &[],
    variable: "KERNWAY_XNNPACK",
    install: "apt install libxnnpack-dev",
};

type Status = i32;

const FP32: i32 = 1;
const NO_VALUE: u32 = u32::MAX;
/// The number of each outside value, and its flag.
const INPUT: (u32, u32) = (0, 1);
const OUTPUT: (u32, u32) = (1, 2);
/// Its kernels may read this far past their input.
const OVERREAD_BYTES: usize = 16;
const PAGE_BYTES: usize = 4096;

#[repr(C)]
pub(super) struct ExternalValue {
    id: u32,
    data: *mut f32,
}

function_table!(Xnnpack {
    fn xnn_initialize(allocator: Handle) -> Status;
    fn xnn_create_subgraph(external_values: u32, flags: u32, subgraph: *mut Handle) -> Status;
    fn xnn_delete_subgraph(subgraph: Handle) -> Status;
    fn xnn_define_tensor_value(
        subgraph: Handle, datatype: i32, rank: usize, shape: *const usize, data: *const f32, external_id: u32,
        flags: u32, id: *mut u32,
    ) -> Status;
    fn xnn_define_convolution_2d(
        subgraph: Handle, top: u32, right: u32, bottom: u32, left: u32, kernel_height: u32, kernel_width: u32,
        stride_height: u32, stride_width: u32, dilation_height: u32, dilation_width: u32, groups: u32,
        group_inputs: usize, group_outputs: usize, least: f32, most: f32, input: u32, filter: u32, bias: u32,
        output: u32, flags: u32,
    ) -> Status;
    fn xnn_create_runtime_v2(subgraph: Handle, threads: Handle, flags: u32, runtime: *mut Handle) -> Status;
    fn xnn_setup_runtime(runtime: Handle, count: usize, values: *const ExternalValue) -> Status;
    fn xnn_invoke_runtime(runtime: Handle) -> Status;
    fn xnn_delete_runtime(runtime: Handle) -> Status;
});

pub(super) fn get() -> Result<&'static (Xnnpack, PathBuf)> {
    static OPENED: LazyLock<Result<(Xnnpack, PathBuf), String>> = LazyLock::new(|| PACKAGE.open(start));
    OPENED.as_ref().map_err(|message| Error::Unavailable(message.clone()))
}

fn start(library: &'static Library) -> Result<Xnnpack, &'static str> {
    let api = Xnnpack::find(library)?;
    // SAFETY: a null allocator asks for the default one.
    check(unsafe { (api.xnn_initialize)(Handle::default()) }).map_err(|_| "code for this processor")?;
    let passes = trial::passes(&Convolution::new(&api, trial::FILTERING, 1));
    if passes { Ok(api) } else { Err("the interface that Kernway knows: a trial convolution came out wrong") }
}

fn check(status: Status) -> Result<(), String> {
    if status == 0 { Ok(()) } else { Err(format!("XNNPACK failed with xnn_status {status}")) }
}

/// A subgraph or a runtime, and the function that deletes it.
struct Object(Handle, unsafe extern "C" fn(Handle) -> Status);

impl Object {
    fn new(
        delete: unsafe extern "C" fn(Handle) -> Status,
        make: impl FnOnce(&mut Handle) -> Status,
    ) -> Result<Object, String> {
        let mut handle = Handle::default();
        check(make(&mut handle)).map(|()| Object(handle, delete))
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        // SAFETY: this owns the handle.
        unsafe { (self.1)(self.0) };
    }
}

pub(super) struct Convolution<'a> {
    api: &'a Xnnpack,
    filtering: Filtering,
    pieces: Vec<Piece>,
}

/// A tile, as a convolution of its own.
struct Piece {
    tile: Tile,
    /// Of the input: its shape, and where it starts in the whole.
    shape: [usize; 4],
    offset: usize,
    /// Above and below.
    padding: [usize; 2],
    /// Made by the first run, since it packs the weights. With it are the addresses that it was last set up for.
    runtime: Mutex<Option<(Object, [usize; 2])>>,
}

impl Piece {
    fn new(filtering: &Filtering, tile: Tile) -> Piece {
        let &Filtering { input: [height, width], output, channels, kernel, padding, strides, dilations, .. } =
            filtering;
        // In lines of the padded image.
        let span = (kernel[0] - 1) * dilations[0] + 1;
        let reach = if tile.lines.len() == output[0] {
            0..height + 2 * padding[0]
        } else {
            tile.lines.start * strides[0]..(tile.lines.end - 1) * strides[0] + span
        };
        let [first, end] = [reach.start, reach.end].map(|line| line.clamp(padding[0], padding[0] + height));
        Piece {
            shape: [tile.images.len(), end - first, width, channels],
            offset: (tile.images.start * height + first - padding[0]) * width * channels,
            padding: [first.saturating_sub(reach.start), reach.end.saturating_sub(end)],
            runtime: Mutex::default(),
            tile,
        }
    }

    fn inputs(&self) -> usize {
        self.shape.iter().product()
    }
}

impl Convolution<'_> {
    pub fn new(api: &Xnnpack, filtering: Filtering, threads: usize) -> Convolution<'_> {
        let pieces = filtering.tiles(threads).into_iter().map(|tile| Piece::new(&filtering, tile)).collect();
        Convolution { api, filtering, pieces }
    }

    /// A tile of only some columns is computed apart, since a subgraph's values are dense.
    fn staged_results(&self, tile: &Tile) -> usize {
        let is_whole = tile.columns.len() == self.filtering.columns;
        if is_whole { 0 } else { self.filtering.pixels_of(tile).len() * tile.columns.len() }
    }

    /// XNNPACK clamps every result, which makes an infinity of a NaN. So each infinity is computed again.
    fn restore_nans(&self, tile: &Tile, results: &mut [f32], image: &[f32], weights: &[f32]) {
        // With no early exit, this loop is done in vectors.
        if results.iter().fold(true, |all, result| all & !result.is_infinite()) {
            return;
        }
        let (first, width) = (self.filtering.pixels_of(tile).start, tile.columns.len());
        for (at, result) in results.iter_mut().enumerate().filter(|(_, result)| result.is_infinite()) {
            *result = self.filtering.sum(image, weights, first + at / width, tile.columns.start + at % width);
        }
    }

    /// # Safety
    /// `weights` must be whole, and outlive the result.
    unsafe fn make_runtime(&self, piece: &Piece, weights: *const f32) -> Result<Object, String> {
        let Filtering { output, channels, kernel, padding, strides, dilations, groups, .. } = self.filtering;
        let (api, Tile { images, lines, columns }) = (self.api, &piece.tile);
        // SAFETY: each call gets live handles and pointers to what its declaration says.
        unsafe {
            let subgraph = Object::new(api.xnn_delete_subgraph, |made| (api.xnn_create_subgraph)(2, 0, made))?;
            let value = |shape: [usize; 4], data: *const f32, (external, flags): (u32, u32)| {
                let mut id = NO_VALUE;
                check((api.xnn_define_tensor_value)(
                    subgraph.0,
                    FP32,
                    4,
                    shape.as_ptr(),
                    data,
                    external,
                    flags,
                    &mut id,
                ))
                .map(|()| id)
            };
            let input = value(piece.shape, ptr::null(), INPUT)?;
            let result = value([images.len(), lines.len(), output[1], columns.len()], ptr::null(), OUTPUT)?;
            let filters = weights.add(columns.start * self.filtering.depth());
            let filter = value([columns.len(), kernel[0], kernel[1], channels / groups], filters, (NO_VALUE, 0))?;
            let [[top, bottom], [_, side], kernel, strides, dilations] =
                [piece.padding, padding, kernel, strides, dilations].map(|pair| pair.map(|size| size as u32));
            check((api.xnn_define_convolution_2d)(
                subgraph.0,
                top,
                side,
                bottom,
                side,
                kernel[0],
                kernel[1],
                strides[0],
                strides[1],
                dilations[0],
                dilations[1],
                groups as u32,
                channels / groups,
                columns.len() / groups,
                f32::NEG_INFINITY,
                f32::INFINITY,
                input,
                filter,
                NO_VALUE,
                result,
                0,
            ))?;
            Object::new(api.xnn_delete_runtime, |made| {
                (api.xnn_create_runtime_v2)(subgraph.0, Handle::default(), 0, made)
            })
        }
    }

    /// # Safety
    /// The buffers must be those of `piece` alone, with room to read past the input.
    unsafe fn convolve(&self, piece: &Piece, (output, input, weights): Buffers) -> Result<(), String> {
        let mut kept = piece.runtime.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the caller vouches for the buffers, and a program's weights never move.
        unsafe {
            let (runtime, addresses) = match &mut *kept {
                Some(made) => made,
                none => none.insert((self.make_runtime(piece, weights)?, [0; 2])),
            };
            if *addresses != [input.addr(), output.addr()] {
                let values =
                    [(INPUT.0, input.cast_mut()), (OUTPUT.0, output)].map(|(id, data)| ExternalValue { id, data });
                *addresses = [0; 2];
                check((self.api.xnn_setup_runtime)(runtime.0, values.len(), values.as_ptr()))?;
                *addresses = [input.addr(), output.addr()];
            }
            check((self.api.xnn_invoke_runtime)(runtime.0))
        }
    }
}

impl Plan for Convolution<'_> {
    fn tasks(&self) -> usize {
        self.pieces.len()
    }

    fn scratch_bytes(&self) -> usize {
        let elements = self.pieces.iter().map(|piece| self.staged_results(&piece.tile) + piece.inputs()).max();
        elements.unwrap_or(0) * size_of::<f32>() + OVERREAD_BYTES
    }

    unsafe fn run(&self, (result, image, weights): Buffers, scratch: *mut f32, task: usize) -> Result<(), String> {
        let (piece, pitch) = (&self.pieces[task], self.filtering.columns);
        let (pixels, columns) = (self.filtering.pixels_of(&piece.tile), &piece.tile.columns);
        let staged = self.staged_results(&piece.tile);
        // SAFETY: the tile lies inside the buffers, and the scratch memory holds its results and then its input.
        unsafe {
            let (result, mut input) = (result.add(pixels.start * pitch + columns.start), image.add(piece.offset));
            // The next page may not be mapped.
            if input.add(piece.inputs()).addr().wrapping_neg() % PAGE_BYTES < OVERREAD_BYTES {
                scratch.add(staged).copy_from_nonoverlapping(input, piece.inputs());
                input = scratch.add(staged);
            }
            let output = if staged > 0 { scratch } else { result };
            match piece.inputs() {
                0 => output.write_bytes(0, pixels.len() * columns.len()),
                _ => self.convolve(piece, (output, input, weights))?,
            }
            let Filtering { images, input: [height, width], channels, .. } = self.filtering;
            let image = slice::from_raw_parts(image, images * height * width * channels);
            let weights = slice::from_raw_parts(weights, pitch * self.filtering.depth());
            self.restore_nans(
                &piece.tile,
                slice::from_raw_parts_mut(output, pixels.len() * columns.len()),
                image,
                weights,
            );
            for row in 0..staged / columns.len() {
                result.add(row * pitch).copy_from_nonoverlapping(scratch.add(row * columns.len()), columns.len());
            }
        }
        Ok(())
    }

    fn release(&mut self) {
        self.pieces.iter_mut().for_each(|piece| piece.runtime = Mutex::default());
    }
}
