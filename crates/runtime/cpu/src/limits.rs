//! How much memory this process can have before it is killed.

use std::fs;
use std::path::Path;
use std::sync::OnceLock;

#[cfg(target_os = "macos")]
use super::macos::physical_memory;

/// The smaller of the physical memory and the limits of the process's cgroups, in bytes, as first read.
pub fn memory_limit() -> u64 {
    static LIMIT: OnceLock<u64> = OnceLock::new();
    *LIMIT.get_or_init(|| {
        let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let cgroup = cgroup_limit(Path::new("/sys/fs/cgroup"), &memberships);
        physical_memory().into_iter().chain(cgroup).min().unwrap_or(isize::MAX as u64)
    })
}

#[cfg(not(target_os = "macos"))]
fn physical_memory() -> Option<u64> {
    super::topology::field("/proc/meminfo", "MemTotal")?.strip_suffix(" kB")?.parse::<u64>().ok()?.checked_mul(1024)
}

/// Every ancestor's limit binds too. Inside a container only the topmost folders exist, and they are the container's.
fn cgroup_limit(root: &Path, memberships: &str) -> Option<u64> {
    let limit_of = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (mount, file) = match controllers {
            "" => (root.to_path_buf(), "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => (root.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        let read = |group: &Path| fs::read_to_string(mount.join(group).join(file)).ok()?.trim().parse::<u64>().ok();
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(read).min()
    };
    memberships.lines().filter_map(limit_of).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_ancestor_binds_in_both_cgroup_versions() {
        let root = tempfile::tempdir().unwrap();
        for (name, limit) in [
            ("jobs/memory.max", "4096\n"),
            ("jobs/mine/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "8192\n"),
        ] {
            fs::create_dir_all(root.path().join(name).parent().unwrap()).unwrap();
            fs::write(root.path().join(name), limit).unwrap();
        }
        assert_eq!(cgroup_limit(root.path(), "0::/jobs/mine\n"), Some(4096));
        assert_eq!(cgroup_limit(root.path(), "5:cpu:/jobs\n4:memory:/docker/1f\n0::/\n"), Some(8192));
        assert_eq!(cgroup_limit(root.path(), "0::/other\n"), None);
    }
}
