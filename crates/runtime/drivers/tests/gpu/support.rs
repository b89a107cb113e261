//! Opens the devices, builds test kernels for them, and replays schedules on `i32` arrays.

use crate::skip::skip;
use std::fs;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use kernway_base::{GpuKernel, GpuLevel, GpuRecord};
use kernway_device::{
    Argument, Device, EntryPoint, Executable, HostBuffers, Image, Launch, Queue, Result, SharedBytes,
};
use kernway_drivers::cuda::{Cuda, Info};
use kernway_drivers::opencl::{self, OpenCl};

pub const THREADS: u32 = 64;

const CUDA_WORDS: &str = r#"
typedef long long i64;
#define KERNEL extern "C" __global__ void
#define GLOBAL
#define BUFFER(type, name) type* name
#define OPEN(name)
#define SCRATCH_PARAMETER
#define SCRATCH extern __shared__ int scratch[];
#define BARRIER __syncthreads();
#define THREAD ((int)threadIdx.x)
#define BLOCK ((int)blockIdx.x)
#if __CUDA_ARCH__ >= 900
#define WAIT asm volatile("griddepcontrol.launch_dependents; griddepcontrol.wait;" ::: "memory");
#else
#define WAIT
#endif
"#;

const OPENCL_WORDS: &str = "
typedef long i64;
#define KERNEL __kernel void
#define GLOBAL __global
#define BUFFER(type, name) __global type* name, long name##_offset
#define OPEN(name) name += name##_offset / (long)sizeof(*name);
#define SCRATCH_PARAMETER , __local int* scratch
#define SCRATCH
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE);
#define THREAD ((int)get_local_id(0))
#define BLOCK ((int)get_group_id(0))
#define WAIT
";

pub struct Gpu {
    pub device: Box<dyn Device>,
    pub info: Info,
}

impl Gpu {
    pub fn cuda() -> Option<Gpu> {
        let cuda = Cuda::open(0).map_err(|error| skip(&error.to_string())).ok()?;
        Command::new("nvcc").arg("--version").output().map_err(|_| skip("nvcc is not on the PATH")).ok()?;
        Some(Gpu { info: cuda.info().clone(), device: Box::new(cuda) })
    }

    /// Every device, since OpenCL's drivers differ so much.
    pub fn opencl() -> Vec<Gpu> {
        let Ok(first) = OpenCl::open(0).map_err(|error| skip(&error.to_string())) else { return Vec::new() };
        let others = (1..opencl::list().unwrap().len()).map(|index| OpenCl::open(index).unwrap());
        let gpu = |device: OpenCl| Gpu { info: device.info().clone(), device: Box::new(device) };
        [first].into_iter().chain(others).map(gpu).inspect(|gpu| println!("{}", gpu.device.description())).collect()
    }

    /// A record of `source`, which may use the words above.
    pub fn compile(&self, source: &str) -> GpuKernel {
        let image = match self.info.level {
            GpuLevel::OpenCl => [OPENCL_WORDS, source].concat().into_bytes(),
            GpuLevel::Wgpu | GpuLevel::Hip(_) => unreachable!("these kernels are written in C"),
            GpuLevel::Cuda(capability) => {
                let folder = tempfile::tempdir().unwrap();
                fs::write(folder.path().join("kernel.cu"), [CUDA_WORDS, source].concat()).unwrap();
                let arguments = ["-cubin", &format!("-arch=sm_{capability}"), "kernel.cu"];
                let built = Command::new("nvcc").args(arguments).current_dir(&folder).output().unwrap();
                assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
                fs::read(folder.path().join("kernel.cubin")).unwrap()
            }
        };
        GpuKernel { threads: THREADS, starts_early: false, tensor_maps: Vec::new(), grid: None, image }
    }

    pub fn load(&self, kernels: &[(&str, GpuKernel)], weights: &[&[i32]]) -> Result<Box<dyn Executable>> {
        let (mut code, mut entries) = (Vec::new(), Vec::new());
        for (name, kernel) in kernels {
            entries.push(EntryPoint { name, offset: code.len() as u64 });
            code.extend(postcard::to_stdvec(&GpuRecord::Kernel(kernel.clone())).unwrap());
        }
        let weights = weights.iter().map(|weight| Arc::new(bytes(weight)) as SharedBytes).collect();
        self.device.load(Image { code: &code, kernels: entries, weights })
    }

    /// A queue that outlives its executable.
    pub fn queue(&self, kernels: &[(&str, GpuKernel)], weights: &[&[i32]]) -> Box<dyn Queue> {
        self.load(kernels, weights).unwrap().open_queue().unwrap()
    }
}

pub fn launch(kernel: usize, arguments: &[Argument], tasks: usize, scratch_bytes: usize) -> Launch {
    Launch { kernel, arguments: arguments.to_vec(), tasks, scratch_bytes }
}

pub fn bytes(values: &[i32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_ne_bytes()).collect()
}

/// The host's side of a schedule with one input and one output.
pub struct Host {
    input: Vec<u8>,
    output: Vec<u8>,
    pub checks: Vec<[i64; 2]>,
    pub times: Option<Vec<Duration>>,
}

impl Host {
    /// What is to be written starts as rubbish.
    pub fn new(input: &[i32], output_length: usize, checks: usize) -> Host {
        Host { input: bytes(input), output: vec![0xab; 4 * output_length], checks: vec![[7; 2]; checks], times: None }
    }

    pub fn replay(&mut self, queue: &mut dyn Queue, slot: usize) -> Result<Vec<i32>> {
        self.with_buffers(|buffers| queue.replay(slot, buffers))
    }

    /// The output, after `run`.
    pub fn with_buffers(&mut self, run: impl FnOnce(HostBuffers<'_, '_>) -> Result<()>) -> Result<Vec<i32>> {
        run(HostBuffers {
            inputs: &mut [&self.input[..]].into_iter(),
            outputs: &mut [&mut self.output[..]].into_iter(),
            checks: &mut self.checks,
            times: self.times.as_deref_mut(),
        })?;
        Ok(self.output.as_chunks().0.iter().map(|bytes| i32::from_ne_bytes(*bytes)).collect())
    }
}

#[track_caller]
pub fn assert_fails<T>(result: Result<T>, expected: &[&str]) {
    let message = result.err().expect("it should fail").to_string();
    assert!(expected.iter().all(|words| message.contains(words)), "{message}");
}
