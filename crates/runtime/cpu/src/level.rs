//! Which instructions this machine can run.

use std::ffi::OsStr;

use kernway_base::CpuLevel;
use kernway_device::{Error, Result};

/// Names a level that [`host_level`] will not exceed.
pub const LEVEL_VARIABLE: &str = "KERNWAY_CPU_LEVEL";

/// The best level that both the processor and the operating system support, unless [`LEVEL_VARIABLE`] lowers it.
pub fn host_level() -> Result<CpuLevel> {
    let supported = supported_level().ok_or_else(|| {
        Error::Unavailable(format!(
            "Kernway runs on x86-64 and aarch64 processors only, and this is {}",
            std::env::consts::ARCH
        ))
    })?;
    lowered(supported, &std::env::var_os(LEVEL_VARIABLE).unwrap_or_default())
}

fn lowered(supported: CpuLevel, setting: &OsStr) -> Result<CpuLevel> {
    let levels = CpuLevel::ALL.into_iter().filter(|level| level.is_arm() == supported.is_arm());
    match levels.clone().find(|level| setting == level.name()) {
        Some(level) => Ok(level.common(supported)),
        None if setting.is_empty() => Ok(supported),
        None => {
            let names = levels.map(CpuLevel::name).collect::<Vec<_>>().join(", ");
            Err(Error::Unavailable(format!("{LEVEL_VARIABLE} is {setting:?}; unset it, or use one of {names}")))
        }
    }
}

/// LLVM may use any instruction of a level, and virtual machines hide features one by one, so each is asked for.
/// The standard library's answers take into account whether the system saves the wider registers.
#[cfg(target_arch = "x86_64")]
pub(super) fn supported_level() -> Option<CpuLevel> {
    macro_rules! has {
        ($($feature:tt),*) => { $(std::arch::is_x86_feature_detected!($feature))&&* };
    }
    let lahf_sahf = std::arch::x86_64::__cpuid(0x8000_0001).ecx & 1 == 1;
    let v2 = lahf_sahf && has!("cmpxchg16b", "popcnt", "sse3", "ssse3", "sse4.1", "sse4.2");
    let v3 = v2 && has!("avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave");
    let v4 = v3 && has!("avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl");
    Some(match () {
        () if v4 && has!("avx512vnni", "avx512bf16") => CpuLevel::X86_64V4Bf16,
        () if v4 && has!("avx512vnni") => CpuLevel::X86_64V4Vnni,
        () if v4 => CpuLevel::X86_64V4,
        () if v3 && has!("avxvnni") => CpuLevel::X86_64V3Vnni,
        () if v3 => CpuLevel::X86_64V3,
        () => CpuLevel::X86_64,
    })
}

#[cfg(target_arch = "aarch64")]
pub(super) fn supported_level() -> Option<CpuLevel> {
    Some(if std::arch::is_aarch64_feature_detected!("dotprod") { CpuLevel::Aarch64Dot } else { CpuLevel::Aarch64 })
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
pub(super) fn supported_level() -> Option<CpuLevel> {
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_variable_lowers_the_level_but_never_raises_it() {
        let level = |setting: &str| lowered(CpuLevel::X86_64V3, setting.as_ref()).map_err(|error| error.to_string());
        assert_eq!(level(""), Ok(CpuLevel::X86_64V3));
        assert_eq!(level("x86-64"), Ok(CpuLevel::X86_64));
        assert_eq!(level("x86-64-v4"), Ok(CpuLevel::X86_64V3));
        assert!(level("avx2").unwrap_err().contains("x86-64, x86-64-v3, x86-64-v3-vnni, x86-64-v4"));
    }

    #[test]
    fn one_kind_of_vnni_does_not_stand_for_the_other() {
        assert_eq!(lowered(CpuLevel::X86_64V4Vnni, "x86-64-v3-vnni".as_ref()).unwrap(), CpuLevel::X86_64V3);
        assert_eq!(lowered(CpuLevel::X86_64V3Vnni, "x86-64-v4-vnni".as_ref()).unwrap(), CpuLevel::X86_64V3);
    }
}
