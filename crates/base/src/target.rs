use std::fmt;

use serde::{Deserialize, Serialize};

/// An instruction set that CPU code is compiled for, worst first. A better one need not [include](CpuLevel::includes)
/// a worse. Nodes send the position of a variant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum CpuLevel {
    /// SSE2: every x86-64 processor.
    X86_64,
    /// AVX2 and FMA.
    X86_64V3,
    /// With AVX-VNNI.
    X86_64V3Vnni,
    /// AVX-512 F, BW, CD, DQ and VL.
    X86_64V4,
    /// With AVX-512 VNNI.
    X86_64V4Vnni,
    /// With AVX-512 VNNI and BF16.
    X86_64V4Bf16,
    /// NEON: every 64-bit Arm processor.
    Aarch64,
    /// With the dot products of bytes that came with Armv8.2.
    Aarch64Dot,
}

impl CpuLevel {
    pub const ALL: [CpuLevel; 8] = {
        use CpuLevel::*;
        [X86_64, X86_64V3, X86_64V3Vnni, X86_64V4, X86_64V4Vnni, X86_64V4Bf16, Aarch64, Aarch64Dot]
    };

    /// One for each set of vector registers. The others differ from these only in products of narrow types.
    pub const BASES: [CpuLevel; 4] = [CpuLevel::X86_64, CpuLevel::X86_64V3, CpuLevel::X86_64V4, CpuLevel::Aarch64];

    /// The name that `--target` takes. For x86's [bases](CpuLevel::BASES) it is also LLVM's.
    pub fn name(self) -> &'static str {
        [
            "x86-64",
            "x86-64-v3",
            "x86-64-v3-vnni",
            "x86-64-v4",
            "x86-64-v4-vnni",
            "x86-64-v4-bf16",
            "aarch64",
            "aarch64-dot",
        ][self as usize]
    }

    pub fn is_arm(self) -> bool {
        self >= CpuLevel::Aarch64
    }

    /// The level without its dot products.
    pub fn base(self) -> CpuLevel {
        match self {
            CpuLevel::X86_64V3Vnni => CpuLevel::X86_64V3,
            CpuLevel::Aarch64 | CpuLevel::Aarch64Dot => CpuLevel::Aarch64,
            level => level.min(CpuLevel::X86_64V4),
        }
    }

    /// Whether every processor of this level runs code for `other`. Many that have AVX-512 VNNI lack AVX-VNNI.
    pub fn includes(self, other: CpuLevel) -> bool {
        other == self || (other < self && other.is_arm() == self.is_arm() && other != CpuLevel::X86_64V3Vnni)
    }

    /// The best level that both include, or this one if they share none.
    pub fn common(self, other: CpuLevel) -> CpuLevel {
        let is_common = |level: &CpuLevel| self.includes(*level) && other.includes(*level);
        CpuLevel::ALL.into_iter().rfind(is_common).unwrap_or(self)
    }

    /// How many `f32` one vector register holds.
    pub fn lanes(self) -> usize {
        match self.base() {
            CpuLevel::X86_64 | CpuLevel::Aarch64 => 4,
            CpuLevel::X86_64V3 => 8,
            _ => 16,
        }
    }

    pub fn vector_registers(self) -> usize {
        if self >= CpuLevel::X86_64V4 { 32 } else { 16 }
    }

    /// Whether one instruction adds four products of bytes to each lane.
    pub fn has_vnni(self) -> bool {
        self != self.base()
    }

    /// Whether contractions can read their operands in `precision` here.
    pub fn supports(self, precision: Precision) -> bool {
        precision == Precision::F32 || (precision, self) == (Precision::Bf16, CpuLevel::X86_64V4Bf16)
    }

    pub fn has_fma(self) -> bool {
        self != CpuLevel::X86_64
    }

    /// What to plan for when the machine is not at hand: the smaller of the common sizes.
    pub fn typical_caches(self) -> CpuCaches {
        CpuCaches { l1_bytes: 32 << 10, l2_bytes: if self.base() == CpuLevel::X86_64V4 { 1 << 20 } else { 512 << 10 } }
    }
}

impl fmt::Display for CpuLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// One core's data caches. They affect speed, never whether code can run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CpuCaches {
    pub l1_bytes: usize,
    pub l2_bytes: usize,
}

/// What GPU code is compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum GpuLevel {
    /// A compute capability: 90 is 9.0.
    Cuda(u32),
    OpenCl,
    /// WGSL, for Vulkan and Metal.
    Wgpu,
    Hip(Gfx),
}

/// A processor of AMD's. Code runs only on the one that it is for. Nodes send the position of a variant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Gfx {
    /// CDNA 2: the Instinct MI200 series.
    Gfx90a,
    /// CDNA 3: the Instinct MI300 series.
    Gfx942,
    /// RDNA 3: the Radeon RX 7900, and the Pro W7800 and W7900.
    Gfx1100,
}

impl Gfx {
    pub const ALL: [Gfx; 3] = [Gfx::Gfx90a, Gfx::Gfx942, Gfx::Gfx1100];

    /// As LLVM and HIP spell it.
    pub fn name(self) -> &'static str {
        ["gfx90a", "gfx942", "gfx1100"][self as usize]
    }

    /// How many threads run in step.
    pub fn wavefront(self) -> usize {
        if self == Gfx::Gfx1100 { 32 } else { 64 }
    }
}

impl GpuLevel {
    /// The oldest compute capability that current CUDA toolkits compile for.
    pub const OLDEST_CUDA: u32 = 75;

    /// Whether contractions can read their operands in `precision` here.
    pub fn supports(self, precision: Precision) -> bool {
        match self {
            GpuLevel::Cuda(80..) => true,
            GpuLevel::Hip(_) => precision != Precision::Tf32,
            GpuLevel::Wgpu => matches!(precision, Precision::F32 | Precision::F16),
            GpuLevel::Cuda(_) | GpuLevel::OpenCl => precision == Precision::F32,
        }
    }
}

impl fmt::Display for GpuLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            GpuLevel::Cuda(capability) => f.pad(&format!("cuda:sm_{capability}")),
            GpuLevel::OpenCl => f.pad("opencl"),
            GpuLevel::Wgpu => f.pad("wgpu"),
            GpuLevel::Hip(gfx) => f.pad(&format!("hip:{}", gfx.name())),
        }
    }
}

/// What the code of one program is for. It prints as the name that `--target` takes and that modules store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Isa {
    Cpu(CpuLevel),
    Gpu(GpuLevel),
}

impl Isa {
    /// The one that prints as `name`.
    pub fn parse(name: &str) -> Option<Isa> {
        let capability = name.strip_prefix("cuda:sm_").and_then(|digits| digits.parse().ok());
        let cuda = capability.filter(|capability| (GpuLevel::OLDEST_CUDA..1000).contains(capability));
        let gpus = cuda.map(GpuLevel::Cuda).into_iter().chain([GpuLevel::OpenCl, GpuLevel::Wgpu]);
        let gpus = gpus.chain(Gfx::ALL.map(GpuLevel::Hip)).map(Isa::Gpu);
        gpus.chain(CpuLevel::ALL.map(Isa::Cpu)).find(|isa| isa.to_string() == name)
    }
}

impl From<CpuLevel> for Isa {
    fn from(level: CpuLevel) -> Isa {
        Isa::Cpu(level)
    }
}

impl From<GpuLevel> for Isa {
    fn from(level: GpuLevel) -> Isa {
        Isa::Gpu(level)
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Isa::Cpu(level) => level.fmt(f),
            Isa::Gpu(level) => level.fmt(f),
        }
    }
}

/// The type in which contractions read their operands. Sums are always kept in `f32`.
/// Modules store the position of a variant: add new ones last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Precision {
    #[default]
    F32,
    Tf32,
    F16,
    Bf16,
}
