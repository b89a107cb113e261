//! The things that users choose by name. Each prints as, and parses from, the name that the command line takes.

use std::fmt;
use std::str::FromStr;

use kernway_base::CpuLevel;
use kernway_drivers::cpu;

use crate::{Error, ErrorKind, Result};

/// What code is compiled for. Compiling never needs the hardware, except for [`Target::HostCpu`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Target {
    /// `cpu`: the best instructions of this machine, and its cache sizes.
    HostCpu,
    /// `x86-64`: every x86-64 processor.
    X86_64,
    /// `x86-64-v3`: AVX2 and FMA.
    X86_64V3,
    /// `x86-64-v4`: AVX-512.
    X86_64V4,
}

/// Where a module runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Device {
    /// `cpu`: this machine's processor.
    #[default]
    Cpu,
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
    /// `llvm`: each kernel in LLVM's IR.
    Llvm,
    /// `asm`: each kernel in assembly.
    Asm,
}

macro_rules! named {
    ($type:ident, $what:literal, $($variant:ident = $name:literal),+) => {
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
                    $($name => Ok($type::$variant),)+
                    _ => {
                        let message = format!("{} {name:?} is not supported; use {}", $what, [$($name),+].join(" or "));
                        Err(Error::new(ErrorKind::Unsupported, message))
                    }
                }
            }
        }
    };
}

named!(Target, "target", HostCpu = "cpu", X86_64 = "x86-64", X86_64V3 = "x86-64-v3", X86_64V4 = "x86-64-v4");
named!(Device, "device", Cpu = "cpu");
named! {
    Stage, "stage",
    Graph = "graph", Optimized = "optimized", Packed = "packed", Plan = "plan", Kir = "kir", Llvm = "llvm", Asm = "asm"
}

impl Target {
    pub(crate) fn of_level(level: CpuLevel) -> Target {
        match level {
            CpuLevel::X86_64 => Target::X86_64,
            CpuLevel::X86_64V3 => Target::X86_64V3,
            CpuLevel::X86_64V4 => Target::X86_64V4,
        }
    }

    pub(crate) fn resolve(&self) -> Result<kernway_pipeline::Target> {
        let level = match self {
            Target::HostCpu => cpu::host_level().map_err(Error::from_device)?,
            Target::X86_64 => CpuLevel::X86_64,
            Target::X86_64V3 => CpuLevel::X86_64V3,
            Target::X86_64V4 => CpuLevel::X86_64V4,
        };
        let caches = if *self == Target::HostCpu { cpu::host_caches() } else { level.typical_caches() };
        Ok(kernway_pipeline::Target { level, caches })
    }
}

impl Stage {
    pub(crate) fn resolve(self) -> kernway_pipeline::Stage {
        match self {
            Stage::Graph => kernway_pipeline::Stage::Graph,
            Stage::Optimized => kernway_pipeline::Stage::Optimized,
            Stage::Packed => kernway_pipeline::Stage::Packed,
            Stage::Plan => kernway_pipeline::Stage::Plan,
            Stage::Kir => kernway_pipeline::Stage::Kir,
            Stage::Llvm => kernway_pipeline::Stage::Llvm,
            Stage::Asm => kernway_pipeline::Stage::Asm,
        }
    }
}
