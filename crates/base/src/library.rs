//! Work that is handed to an outside library. Modules store these: add variants last.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{DType, Dim, GpuLevel, Isa, Precision, element_count};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Library {
    Cublas,
    Cudnn,
    Blas,
    Xnnpack,
    Mps,
    Rocblas,
    Miopen,
}

impl Library {
    /// Of two that can take an operator, the first gets it.
    pub const ALL: [Library; 7] = {
        use Library::*;
        [Cublas, Cudnn, Rocblas, Miopen, Mps, Xnnpack, Blas]
    };

    /// The name that `--libs` takes.
    pub fn name(self) -> &'static str {
        match self {
            Library::Cublas => "cublas",
            Library::Cudnn => "cudnn",
            Library::Blas => "blas",
            Library::Xnnpack => "xnnpack",
            Library::Mps => "mps",
            Library::Rocblas => "rocblas",
            Library::Miopen => "miopen",
        }
    }

    /// Whether its calls are stored as [`CheckedCall`](crate::CheckedCall)s, because it has never run on hardware.
    pub fn is_checked(self) -> bool {
        matches!(self, Library::Rocblas | Library::Miopen | Library::Mps)
    }

    /// The targets that can call it, in words, unless `isa` is one of them.
    fn needs(self, isa: Isa) -> Option<&'static str> {
        match self {
            Library::Cublas | Library::Cudnn => (!matches!(isa, Isa::Gpu(GpuLevel::Cuda(_)))).then_some("CUDA"),
            Library::Blas | Library::Xnnpack => (!matches!(isa, Isa::Cpu(_))).then_some("a CPU"),
            Library::Rocblas | Library::Miopen => (!matches!(isa, Isa::Gpu(GpuLevel::Hip(_)))).then_some("HIP"),
            Library::Mps => (isa != Isa::Gpu(GpuLevel::Wgpu)).then_some("wgpu on Metal"),
        }
    }
}

impl fmt::Display for Library {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A set of libraries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Libraries(u32);

impl Libraries {
    pub const NONE: Libraries = Libraries(0);

    pub fn iter(self) -> impl Iterator<Item = Library> {
        Library::ALL.into_iter().filter(move |&library| self.0 & (1 << library as u32) != 0)
    }

    /// Those that code for `isa` can call.
    pub fn on(self, isa: Isa) -> Libraries {
        self.iter().filter(|library| library.needs(isa).is_none()).collect()
    }

    /// Refuses the first that code for `isa` cannot call.
    pub fn check_target(self, isa: Isa) -> Result<(), String> {
        match self.iter().find_map(|library| Some((library, library.needs(isa)?))) {
            None => Ok(()),
            Some((library, needed)) => Err(format!(
                "library {library} needs {needed}, but the target is {isa}; \
                 leave it out, or choose such a device or target"
            )),
        }
    }
}

impl FromIterator<Library> for Libraries {
    fn from_iter<I: IntoIterator<Item = Library>>(libraries: I) -> Libraries {
        Libraries(libraries.into_iter().fold(0, |set, library| set | (1 << library as u32)))
    }
}

/// One call. Its step's buffers are the result and the two operands, each dense and row-major. Sums are kept in `f32`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LibraryCall {
    pub library: Library,
    /// Of both operands.
    pub precision: Precision,
    pub result: DType,
    pub operation: Operation,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Operation {
    Product(Product),
    Convolution(Box<Convolution>),
    /// `[rows, depth]` times the transpose of weights `[columns, depth]`, which are constant.
    Linear {
        rows: Dim,
        depth: Dim,
        columns: Dim,
    },
}

/// `[batches, rows, depth] × [batches, depth, columns]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Product {
    pub batches: Dim,
    pub rows: Dim,
    pub depth: Dim,
    pub columns: Dim,
    /// Whether the left side is one matrix, which every batch uses.
    pub shares_left: bool,
}

/// A cross-correlation with zero padding. Pairs are height, then width.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Convolution {
    /// `[batch, height, width, channels]`, as is the result.
    pub image: [Dim; 4],
    /// `[output channels, height, width, input channels / groups]`.
    pub weights: [Dim; 4],
    pub result: [Dim; 4],
    /// The same before and after.
    pub padding: [usize; 2],
    pub strides: [usize; 2],
    pub dilations: [usize; 2],
    pub groups: usize,
}

impl LibraryCall {
    /// In a CPU program's code, a call is these bytes and then itself in `postcard`. As code, they would trap.
    pub const CPU_MARK: &[u8] = b"\x0f\x0blibrary";

    /// What plans and profiles call it, such as `cublas_matmul`.
    pub fn name(&self) -> String {
        match self.operation {
            Operation::Product(_) | Operation::Linear { .. } => format!("{}_matmul", self.library),
            Operation::Convolution(_) => format!("{}_conv", self.library),
        }
    }
}

impl Operation {
    /// How many elements the result and each operand have.
    pub fn element_counts(&self) -> [Dim; 3] {
        match self {
            Operation::Product(Product { batches, rows, depth, columns, shares_left }) => {
                let left = if *shares_left { rows * depth } else { batches * rows * depth };
                [batches * rows * columns, left, batches * depth * columns]
            }
            Operation::Linear { rows, depth, columns } => [rows * columns, rows * depth, columns * depth],
            Operation::Convolution(convolution) => {
                let Convolution { image, weights, result, .. } = &**convolution;
                [result, image, weights].map(|shape| element_count(shape))
            }
        }
    }

    /// How many products are summed into each element of the result.
    pub fn depth(&self) -> Dim {
        match self {
            Operation::Product(Product { depth, .. }) | Operation::Linear { depth, .. } => depth.clone(),
            Operation::Convolution(convolution) => element_count(&convolution.weights[1..]),
        }
    }
}
