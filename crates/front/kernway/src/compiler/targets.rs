//! From the targets, device and precision that were asked for to all that the compiler plans with.

use kernway_base::{Gfx, GpuLevel, Isa, Libraries};
use kernway_device::{GpuInfo, Hardware};
use kernway_drivers::cpu;
use kernway_pipeline::{Cpu, Gpu, Target as Resolved, avoids_wgmma};

use crate::{Device, Error, ErrorKind, Library, Precision, Result, Target};

/// One for each program of the module. With no `targets`, the device decides.
pub(super) fn resolve(targets: &[Target], device: &Device, precision: Precision) -> Result<Vec<Resolved>> {
    // This machine's CPU is asked only if a target needs it, so that any machine can compile for a GPU.
    let hardware = if *device == Device::Cpu { None } else { Some(device.describe()?.0.hardware) };
    let sized = |info: &GpuInfo| Gpu {
        level: info.level,
        precision: precision.resolve(),
        libraries: Libraries::NONE,
        threads: info.max_threads as usize,
        shared_bytes: info.shared_bytes,
        processors: info.processors as usize,
        avoids_wgmma: avoids_wgmma(),
    };
    let processor = |level, caches| Resolved::Cpu(Cpu { precision: precision.resolve(), ..Cpu::new(level, caches) });
    let present = hardware.map(|hardware| match hardware {
        Hardware::Cpu(info) => processor(info.level, info.caches),
        Hardware::Gpu(info) => Resolved::Gpu(sized(&info)),
    });
    let own = [present.map_or(Target::HostCpu, |present| Target::of_isa(present.isa()))];
    let resolve_one = |target: &Target| {
        check(target, precision)?;
        if let Some(present) = present.filter(|present| Some(present.isa()) == target.isa()) {
            return Ok(present);
        }
        Ok(match target.isa() {
            None => processor(cpu::host_level().map_err(Error::from_device)?, cpu::host_caches()),
            Some(Isa::Cpu(level)) => processor(level, level.typical_caches()),
            Some(Isa::Gpu(level)) => Resolved::Gpu(typical(level, precision)),
        })
    };
    let chosen = if targets.is_empty() { &own } else { targets };
    let mut resolved = chosen.iter().map(resolve_one).collect::<Result<Vec<_>>>()?;
    // A module holds one program for each instruction set. The sort is stable, so the first one asked for stays.
    resolved.sort_by_key(Resolved::isa);
    resolved.dedup_by_key(|target| target.isa());
    Ok(resolved)
}

/// Gives each target the libraries that it can call, and refuses one that none can.
pub(super) fn add_libraries(targets: &mut [Resolved], libraries: &[Library]) -> Result<()> {
    let libraries: Libraries = libraries.iter().map(|library| library.resolve()).collect();
    let mut unused = libraries;
    for target in targets.iter_mut() {
        let own = libraries.on(target.isa());
        unused = unused.iter().filter(|library| own.iter().all(|used| used != *library)).collect();
        let (Resolved::Cpu(Cpu { libraries, .. }) | Resolved::Gpu(Gpu { libraries, .. })) = target;
        *libraries = own;
    }
    let refusal = targets.iter().try_for_each(|target| unused.check_target(target.isa()));
    refusal.map_err(|refusal| Error::new(ErrorKind::Unsupported, refusal))
}

fn check(target: &Target, precision: Precision) -> Result<()> {
    let refusal = match target.isa() {
        Some(Isa::Gpu(GpuLevel::Cuda(..GpuLevel::OLDEST_CUDA))) => {
            format!("{target} is too old: CUDA code needs sm_75 or later; run on that GPU through OpenCL")
        }
        Some(Isa::Gpu(level)) if level.supports(precision.resolve()) => return Ok(()),
        _ if precision == Precision::F32 => return Ok(()),
        Some(Isa::Gpu(GpuLevel::Hip(_))) => {
            format!("precision {precision} is only for CUDA, but the target is {target}; use f32, f16 or bf16")
        }
        Some(Isa::Gpu(GpuLevel::Wgpu)) => format!("precision {precision} is not supported on {target}; use f32 or f16"),
        None | Some(Isa::Cpu(_)) if precision == Precision::Bf16 => {
            let level = match target.isa() {
                Some(Isa::Cpu(level)) => level,
                _ => cpu::host_level().map_err(Error::from_device)?,
            };
            if level.supports(precision.resolve()) {
                return Ok(());
            }
            let which = if target.isa().is_some() { target.to_string() } else { format!("{target}, which is {level}") };
            format!(
                "precision bf16 needs AVX-512 BF16 (x86-64-v4-bf16) or the tensor cores of cuda:sm_80 or later, but the \
                 target is {which}; use f32, or choose such a device or target"
            )
        }
        _ => format!(
            "precision {precision} needs the tensor cores of cuda:sm_80 or later (or for f16, hip or wgpu), \
             but the target is {target}; \
             use f32, or choose such a device or target"
        ),
    };
    Err(Error::new(ErrorKind::Unsupported, refusal))
}

/// What to plan for when the GPU is not at hand: limits that every device of its kind meets.
fn typical(level: GpuLevel, precision: Precision) -> Gpu {
    let (threads, shared_kib, processors) = match level {
        GpuLevel::Cuda(90) => (1024, 227, 132),
        GpuLevel::Cuda(80) => (1024, 163, 108),
        GpuLevel::Cuda(86 | 89 | 120) => (1024, 99, 64),
        GpuLevel::Cuda(_) => (1024, 48, 64),
        GpuLevel::Hip(Gfx::Gfx90a) => (1024, 64, 104),
        GpuLevel::Hip(Gfx::Gfx942) => (1024, 64, 304),
        // HIP counts its compute units in pairs, which share their memory.
        GpuLevel::Hip(Gfx::Gfx1100) => (1024, 64, 48),
        GpuLevel::OpenCl => (256, 32, 32),
        GpuLevel::Wgpu => (256, 31, 32),
    };
    Gpu {
        level,
        precision: precision.resolve(),
        libraries: Libraries::NONE,
        threads,
        shared_bytes: shared_kib << 10,
        processors,
        avoids_wgmma: avoids_wgmma(),
    }
}
