//! Cores and caches, as Linux describes them. Where it does not, the answers are safe guesses.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use kernway_base::{CpuCaches, CpuLevel};

const CPUS_FOLDER: &str = "/sys/devices/system/cpu";

/// The processor's name for itself.
pub fn cpu_name() -> String {
    field("/proc/cpuinfo", "model name").unwrap_or_else(|| format!("unknown {}", std::env::consts::ARCH))
}

/// One thread for each physical core in the affinity mask, within the cgroup's CPU quota.
///
/// Two threads on one core share its FMA units, which one kernel already fills.
pub fn default_threads() -> usize {
    // The standard library accounts for the mask and the quota, but counts logical processors.
    let granted = std::thread::available_parallelism().map_or(1, usize::from);
    let cores = allowed_cpus().and_then(|cpus| count_cores(Path::new(CPUS_FOLDER), &cpus));
    cores.map_or(granted, |cores| cores.clamp(1, granted))
}

/// The data caches of the first core that this process may use.
pub fn host_caches() -> CpuCaches {
    let cpu = allowed_cpus().and_then(|cpus| cpus.first().copied()).unwrap_or(0);
    let folder = cpu_folder(Path::new(CPUS_FOLDER), cpu);
    let typical = super::level::supported_level().unwrap_or(CpuLevel::X86_64).typical_caches();
    CpuCaches {
        l1_bytes: data_cache_bytes(&folder, "1").unwrap_or(typical.l1_bytes),
        l2_bytes: data_cache_bytes(&folder, "2").unwrap_or(typical.l2_bytes),
    }
}

/// The value on the first `name: value` line. It stops there, because `/proc/cpuinfo` is slow to read in full.
pub(super) fn field(path: impl AsRef<Path>, name: &str) -> Option<String> {
    BufReader::new(File::open(path).ok()?).lines().map_while(Result::ok).find_map(|line| {
        let (key, value) = line.split_once(':')?;
        (key.trim() == name).then(|| value.trim().to_string())
    })
}

fn allowed_cpus() -> Option<Vec<usize>> {
    parse_cpu_list(&field("/proc/thread-self/status", "Cpus_allowed_list")?)
}

/// Reads `0-3,8`.
fn parse_cpu_list(list: &str) -> Option<Vec<usize>> {
    let mut cpus = Vec::new();
    for range in list.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cpus.extend(first.parse::<usize>().ok()?..=last.parse().ok()?);
    }
    Some(cpus)
}

/// The mask may name processors that are offline; those have no topology.
fn count_cores(root: &Path, cpus: &[usize]) -> Option<usize> {
    let siblings = |cpu: &usize| fs::read(cpu_folder(root, *cpu).join("topology/thread_siblings_list")).ok();
    Some(cpus.iter().filter_map(siblings).collect::<HashSet<_>>().len()).filter(|cores| *cores > 0)
}

fn data_cache_bytes(cpu_folder: &Path, level: &str) -> Option<usize> {
    fs::read_dir(cpu_folder.join("cache")).ok()?.flatten().find_map(|cache| {
        let read = |name| fs::read_to_string(cache.path().join(name)).ok();
        if read("level")?.trim() != level || read("type")?.trim() == "Instruction" {
            return None;
        }
        let kibibytes: usize = read("size")?.trim().strip_suffix('K')?.parse().ok()?;
        kibibytes.checked_mul(1024).filter(|bytes| *bytes > 0)
    })
}

fn cpu_folder(root: &Path, cpu: usize) -> PathBuf {
    root.join(format!("cpu{cpu}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn put(root: &Path, name: &str, text: &str) {
        fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
        fs::write(root.join(name), format!("{text}\n")).unwrap();
    }

    #[test]
    fn sibling_threads_count_as_one_core() {
        let root = tempfile::tempdir().unwrap();
        for (cpu, siblings) in ["0,2", "1,3", "0,2", "1,3"].into_iter().enumerate() {
            put(root.path(), &format!("cpu{cpu}/topology/thread_siblings_list"), siblings);
        }
        let cores = |list| count_cores(root.path(), &parse_cpu_list(list).unwrap());
        assert_eq!([cores("0-7"), cores("0,2"), cores("0-1"), cores("9")], [Some(2), Some(1), Some(2), None]);
    }

    #[test]
    fn the_instruction_cache_is_passed_over() {
        let root = tempfile::tempdir().unwrap();
        let caches = [["1", "Instruction", "32K"], ["1", "Data", "48K"], ["2", "Unified", "2048K"]];
        for (index, values) in caches.into_iter().enumerate() {
            for (name, value) in ["level", "type", "size"].into_iter().zip(values) {
                put(root.path(), &format!("cache/index{index}/{name}"), value);
            }
        }
        let sizes = ["1", "2", "3"].map(|level| data_cache_bytes(root.path(), level));
        assert_eq!(sizes, [Some(48 << 10), Some(2 << 20), None]);
    }
}
