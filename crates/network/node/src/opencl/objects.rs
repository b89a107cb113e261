//! One client's devices, contexts, samplers, programs and kernels on this node.
//!
//! What the service loop uses (`Objects` is `Sync`; errors are OpenCL's codes):
//!   Objects::new(cl: &'static Native /* opencl::library() */, platform filter, cache folder, on_error(context: Id, text))
//!   notice(Notice)                      on the reading thread, in order
//!   answer(Question) -> Result<Answer>  on another thread, one for each question
//!   device(DeviceIndex) -> Result<Device { raw, version }>;  context(Id) -> Result<Arc<Context { raw, version, devices }>>
//!   kernel(Id) -> Result<Arc<Kernel>>;  kernel.launch(&[Argument], &objects, |Id| -> Result<cl_mem>, |cl_kernel| enqueue)
