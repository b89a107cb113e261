//! Runs a container's OpenCL C on the system's own driver.

use std::process::Command;

use kernway_container::{Code, Container};

use crate::skip::skip;
use crate::workshop::Workshop;

/// See `fixtures/run_on_device.c`. `None`, with the skip noted, if there is no OpenCL.
pub fn run(container: &Container, kernel: &str, sizes: [usize; 3], scalars: &[&str]) -> Option<Vec<i32>> {
    let Code::Source(index) = container.kernel(kernel).unwrap().code else { panic!("{kernel} is not for a device") };
    let workshop = Workshop::new();
    let (source, host) = (workshop.write("host.c", include_str!("fixtures/run_on_device.c")), workshop.path("host"));
    if !Command::new("cc").arg(source).args(["-lOpenCL", "-o"]).arg(&host).output().unwrap().status.success() {
        skip("OpenCL's headers are not installed (apt install ocl-icd-opencl-dev)");
        return None;
    }
    let text = &container.emulation.as_ref().unwrap().sources[index].text;
    let mut command = Command::new(host);
    let output = command.args([text, kernel]).args(sizes.map(|size| size.to_string())).args(scalars).output().unwrap();
    if output.status.code() == Some(77) {
        skip("there is no OpenCL device");
        return None;
    }
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Some(String::from_utf8(output.stdout).unwrap().lines().map(|line| line.parse().unwrap()).collect())
}
