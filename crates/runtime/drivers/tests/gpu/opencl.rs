//! Building from source, which only OpenCL does.

use kernway_device::Argument::{Input, Output};
use kernway_device::Schedule;
use kernway_drivers::opencl::{self, OpenCl};

use crate::support::{Gpu, Host, assert_fails, launch};

fn adding(name: &str, amount: &str) -> String {
    format!(
        "int amount(void) {{ return {amount}; }}
        KERNEL {name}(BUFFER(int, in), BUFFER(int, out) SCRATCH_PARAMETER) {{
    OPEN(in) OPEN(out) if (THREAD == 0) *out = *in + amount(); }}"
    )
}

fn assert_adds_eleven(gpu: &Gpu, one: &str, ten: &str) {
    let kernels = [("one", gpu.compile(one)), ("ten", gpu.compile(ten))];
    let mut queue = gpu.queue(&kernels, &[]);
    let launches = vec![launch(0, &[Input(0), Output(0)], 1, 0), launch(1, &[Output(0), Output(0)], 1, 0)];
    queue
        .record(0, &Schedule { launches, input_bytes: vec![4], output_bytes: vec![4], ..Schedule::default() })
        .unwrap();
    assert_eq!(Host::new(&[100], 1, 0).replay(&mut *queue, 0).unwrap(), [111]);
}

#[test]
fn the_list_numbers_the_devices_as_open_does() {
    for (index, gpu) in Gpu::opencl().iter().enumerate() {
        let devices = opencl::list().unwrap();
        assert_eq!(devices[index].name, gpu.info.name);
        assert_eq!(gpu.device.targets(), ["opencl"]);
        assert_fails(OpenCl::open(devices.len()), &["there is no device opencl:", "opencl:0"]);
    }
}

#[test]
fn sources_that_define_the_same_name_keep_their_own() {
    for gpu in Gpu::opencl() {
        assert_adds_eleven(&gpu, &adding("one", "1"), &adding("ten", "10"));
    }
}

#[test]
fn sources_are_built_as_one_program_even_if_their_static_functions_share_names() {
    for gpu in Gpu::opencl() {
        // The second builds only after the first.
        let one = format!("#define TEN 10\nstatic inline {}", adding("one", "1"));
        let ten = format!("static inline {}", adding("ten", "TEN"));
        assert_adds_eleven(&gpu, &one, &ten);
    }
}

#[test]
fn a_build_error_has_the_kernel_and_the_log() {
    for gpu in Gpu::opencl() {
        let kernels = [("good", gpu.compile(&adding("good", "1"))), ("bad", gpu.compile(&adding("bad", "misspelt")))];
        assert_fails(gpu.load(&kernels, &[]), &["cannot build kernel \"bad\" for opencl:", "misspelt"]);
    }
}
