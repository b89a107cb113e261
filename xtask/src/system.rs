//! The Debian packages that tests use, beyond Python's and PoCL.

use std::path::Path;

use crate::shell::{apt_install, is_root, succeeds};

/// Each package, with a file that shows it to be installed.
const PACKAGES: &[(&str, &str)] = &[
    ("clinfo", "/usr/bin/clinfo"),
    ("dpkg-dev", "/usr/bin/dpkg-shlibdeps"),
    ("g++", "/usr/bin/g++"),
    ("g++-aarch64-linux-gnu", "/usr/bin/aarch64-linux-gnu-g++"),
    ("g++-arm-linux-gnueabihf", "/usr/bin/arm-linux-gnueabihf-g++"),
    ("iproute2", "/sbin/tc"),
    ("libatlas3-base", "/usr/share/doc/libatlas3-base"),
    ("libblas3", "/usr/share/doc/libblas3"),
    ("libopenblas0-pthread", "/usr/share/doc/libopenblas0-pthread"),
    ("libvulkan1", "/usr/share/doc/libvulkan1"),
    ("libxnnpack0", "/usr/share/doc/libxnnpack0"),
    ("llvm", "/usr/bin/llvm-objdump"),
    ("make", "/usr/bin/make"),
    ("mesa-vulkan-drivers", "/usr/share/doc/mesa-vulkan-drivers"),
    ("nftables", "/usr/sbin/nft"),
    ("ocl-icd-opencl-dev", "/usr/share/doc/ocl-icd-opencl-dev"),
    ("opencl-clhpp-headers", "/usr/include/CL/cl2.hpp"),
    ("piglit", "/usr/bin/piglit"),
    ("pkgconf", "/usr/bin/pkg-config"),
    ("qemu-user", "/usr/bin/qemu-aarch64"),
    ("slurm-client", "/usr/bin/srun"),
    ("slurmctld", "/usr/sbin/slurmctld"),
    ("slurmd", "/usr/sbin/slurmd"),
    ("xilinx-bootgen", "/usr/bin/bootgen"),
];

/// Debian starts these as it installs them, but the tests run daemons of their own.
const SERVICES: &[(&str, &str)] =
    &[("munge", "/usr/sbin/munged"), ("slurmctld", "/usr/sbin/slurmctld"), ("slurmd", "/usr/sbin/slurmd")];

/// A failure is only a warning: the tests that need a package then skip, and are counted.
pub fn install() {
    let missing = PACKAGES.iter().filter(|(_, file)| !Path::new(file).exists());
    let missing: Vec<_> = missing.map(|(package, _)| *package).collect();
    let can_install = is_root() && succeeds("apt-get", &["--version"]);
    let new_services: Vec<_> = SERVICES.iter().filter(|(_, daemon)| !Path::new(daemon).exists()).collect();
    let is_ready = missing.is_empty() || (can_install && apt_install(&missing).is_ok());
    for (service, _) in new_services.iter().filter(|_| can_install) {
        succeeds("systemctl", &["disable", "--now", service]);
    }
    if !is_ready {
        eprintln!("warning: some tests will be skipped without these packages: {}", missing.join(" "));
    }
}
