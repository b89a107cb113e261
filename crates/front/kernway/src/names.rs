//! The things that users choose by name. Each prints as, and parses from, the name that the command line takes.

use std::fmt;
use std::str::FromStr;

use kernway_base::{CpuLevel, Gfx, GpuLevel, Isa};

use crate::{DeviceKind, Error, ErrorKind, Result};

/// What code is compiled for. Compiling never needs the hardware, except for [`Target::HostCpu`].
///
/// It also parses from [TVM's target strings](crate::tvm::parse_target).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Target {
    /// `cpu`: the best instructions of this machine, and its cache sizes.
    HostCpu,
    /// `x86-64`: every x86-64 processor.
    X86_64,
    /// `x86-64-v3`: AVX2 and FMA.
    X86_64V3,
    /// `x86-64-v3-vnni`: AVX2 and AVX-VNNI, which speeds up quantised models.
    X86_64V3Vnni,
    /// `x86-64-v4`: AVX-512.
    X86_64V4,
    /// `x86-64-v4-vnni`: AVX-512 with VNNI.
    X86_64V4Vnni,
    /// `x86-64-v4-bf16`: AVX-512 with VNNI and BF16, which [`Precision::Bf16`] needs.
    X86_64V4Bf16,
    /// `aarch64`: every 64-bit Arm processor.
    Aarch64,
    /// `aarch64-dot`: those with dot products, from the Cortex-A55 and A75 on, which speed up quantised models.
    Aarch64Dot,
    /// `cuda:sm_90` and its kin: NVIDIA GPUs of this compute capability, which is 75 or more.
    Cuda(u32),
    /// `opencl`: OpenCL C, which the device's driver compiles as the module loads.
    OpenCl,
    /// `wgpu`: WGSL, which is translated for Vulkan or Metal as the module loads.
    Wgpu,
    /// `hip:gfx90a`: AMD's Instinct MI200 series.
    HipGfx90a,
    /// `hip:gfx942`: AMD's Instinct MI300 series.
    HipGfx942,
    /// `hip:gfx1100`: AMD's Radeon RX 7900, and Pro W7800 and W7900.
    HipGfx1100,
}

/// How tensors and modules are compressed on their way to and from a node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Compression {
    /// `auto`: only while that is faster than sending them raw.
    #[default]
    Auto,
    /// `off`: never.
    Off,
    /// `lz4`: always, with LZ4.
    Lz4,
    /// `842`: always, in the 842 format.
    Ibm842,
}

/// The type in which products, convolutions and attention read their operands.
///
/// Sums are kept in `f32`, and the model's inputs and outputs keep their types. All but [`Precision::F32`] need
/// `cuda:sm_80` or later, except that the 16-bit ones also run on HIP, [`Precision::F16`] on wgpu, and
/// [`Precision::Bf16`] on [`Target::X86_64V4Bf16`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// `f32`: nothing is rounded to fewer bits.
    #[default]
    F32,
    /// `tf32`: the range of `f32`, with 11 significant bits.
    Tf32,
    /// `f16`: 11 significant bits, and values up to 65504.
    F16,
    /// `bf16`: the range of `f32`, with 8 significant bits.
    Bf16,
}

/// An outside library, which is given the operators that it can take. It is opened when the module is loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Library {
    /// `cublas`: matrix products, on CUDA.
    Cublas,
    /// `cudnn`: convolutions, on CUDA.
    Cudnn,
    /// `blas`, or `cblas`: matrix products and dense convolutions, on a CPU.
    Blas,
    /// `xnnpack`, or `nnpack`: convolutions and products with constant weights, on a CPU.
    Xnnpack,
    /// `mps`: matrix products by Metal Performance Shaders, on a Mac's GPU.
    Mps,
    /// `rocblas`: matrix products, on HIP.
    Rocblas,
    /// `miopen`: convolutions, on HIP.
    Miopen,
}

/// A point at which the compiler's state can be printed. The text is for reading, and changes between releases.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Stage {
    /// `graph`: as imported.
    Graph,
    /// `optimized`: after folding, and the recognition of large operators.
    Optimized,
    /// `packed`: with layouts chosen and weights packed.
    Packed,
    /// `plan`: the kernel launches and their buffers.
    Plan,
    /// `kir`: each kernel in the kernel IR.
    Kir,
    /// `llvm`: each CPU or HIP kernel in LLVM's IR.
    Llvm,
    /// `asm`: each CPU or HIP kernel in assembly.
    Asm,
    /// `source`: each GPU kernel in CUDA, OpenCL C or WGSL.
    Source,
    /// `ptx`: each CUDA kernel in PTX.
    Ptx,
}

macro_rules! named {
    ($type:ident, $what:literal, $($variant:ident = $name:literal $(| $alias:literal)*),+) => {
        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self {
                    $($type::$variant => $name),+
                })
            }
        }

        impl FromStr for $type {
            type Err = Error;

            fn from_str(name: &str) -> Result<$type> {
                match name {
                    $($name $(| $alias)* => Ok($type::$variant),)+
                    _ => Err(unknown($what, name, &[$($name),+].join(" or "))),
                }
            }
        }
    };
}

named! {
    DeviceKind, "kind of device",
    Cpu = "cpu", Cuda = "cuda", Hip = "hip", OpenCl = "opencl", Wgpu = "wgpu" | "vulkan" | "metal"
}
named!(Compression, "compression", Auto = "auto", Off = "off", Lz4 = "lz4", Ibm842 = "842");
named! {
    Library, "library",
    Cublas = "cublas", Cudnn = "cudnn", Blas = "blas" | "cblas", Xnnpack = "xnnpack" | "nnpack", Mps = "mps",
    Rocblas = "rocblas", Miopen = "miopen"
}
named!(Precision, "precision", F32 = "f32", Tf32 = "tf32", F16 = "f16", Bf16 = "bf16");
named! {
    Stage, "stage",
    Graph = "graph", Optimized = "optimized", Packed = "packed", Plan = "plan", Kir = "kir", Llvm = "llvm", Asm = "asm",
    Source = "source", Ptx = "ptx"
}

pub(crate) fn unknown(what: &str, name: &str, choices: &str) -> Error {
    Error::new(ErrorKind::Unsupported, format!("{what} {name:?} is not supported; use {choices}"))
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.isa() {
            Some(isa) => isa.fmt(f),
            None => f.pad("cpu"),
        }
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(name: &str) -> Result<Target> {
        let (target, libraries) = crate::tvm::parse_target(name)?;
        if !libraries.is_empty() {
            let refusal =
                format!("target {name:?} names libraries, which a `Target` cannot hold; use `tvm::parse_target`");
            return Err(Error::new(ErrorKind::Unsupported, refusal));
        }
        Ok(target)
    }
}

impl Target {
    pub(crate) fn of_isa(isa: Isa) -> Target {
        match isa {
            Isa::Cpu(CpuLevel::X86_64) => Target::X86_64,
            Isa::Cpu(CpuLevel::X86_64V3) => Target::X86_64V3,
            Isa::Cpu(CpuLevel::X86_64V4) => Target::X86_64V4,
            Isa::Cpu(CpuLevel::X86_64V3Vnni) => Target::X86_64V3Vnni,
            Isa::Cpu(CpuLevel::X86_64V4Vnni) => Target::X86_64V4Vnni,
            Isa::Cpu(CpuLevel::X86_64V4Bf16) => Target::X86_64V4Bf16,
            Isa::Cpu(CpuLevel::Aarch64) => Target::Aarch64,
            Isa::Cpu(CpuLevel::Aarch64Dot) => Target::Aarch64Dot,
            Isa::Gpu(GpuLevel::Cuda(capability)) => Target::Cuda(capability),
            Isa::Gpu(GpuLevel::OpenCl) => Target::OpenCl,
            Isa::Gpu(GpuLevel::Wgpu) => Target::Wgpu,
            Isa::Gpu(GpuLevel::Hip(Gfx::Gfx90a)) => Target::HipGfx90a,
            Isa::Gpu(GpuLevel::Hip(Gfx::Gfx942)) => Target::HipGfx942,
            Isa::Gpu(GpuLevel::Hip(Gfx::Gfx1100)) => Target::HipGfx1100,
        }
    }

    /// `None` if it depends on the machine.
    pub(crate) fn isa(&self) -> Option<Isa> {
        match *self {
            Target::HostCpu => None,
            Target::X86_64 => Some(CpuLevel::X86_64.into()),
            Target::X86_64V3 => Some(CpuLevel::X86_64V3.into()),
            Target::X86_64V4 => Some(CpuLevel::X86_64V4.into()),
            Target::X86_64V3Vnni => Some(CpuLevel::X86_64V3Vnni.into()),
            Target::X86_64V4Vnni => Some(CpuLevel::X86_64V4Vnni.into()),
            Target::X86_64V4Bf16 => Some(CpuLevel::X86_64V4Bf16.into()),
            Target::Aarch64 => Some(CpuLevel::Aarch64.into()),
            Target::Aarch64Dot => Some(CpuLevel::Aarch64Dot.into()),
            Target::Cuda(capability) => Some(GpuLevel::Cuda(capability).into()),
            Target::OpenCl => Some(GpuLevel::OpenCl.into()),
            Target::Wgpu => Some(GpuLevel::Wgpu.into()),
            Target::HipGfx90a => Some(GpuLevel::Hip(Gfx::Gfx90a).into()),
            Target::HipGfx942 => Some(GpuLevel::Hip(Gfx::Gfx942).into()),
            Target::HipGfx1100 => Some(GpuLevel::Hip(Gfx::Gfx1100).into()),
        }
    }
}
