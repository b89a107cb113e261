//! One client's devices, contexts, samplers, programs and kernels on this node. Errors are OpenCL's codes.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use kernway_calls::*;
use kernway_wire::opencl::Id;
use kernway_wire::opencl::objects::{Answer, DeviceIndex, Notice, Question};

use super::context::{Context, ErrorSink, Sampler};
use super::device::{Device, Devices};
use super::kernel::Kernel;
use super::native::{Result, lock};
use super::program::Program;
use super::table::Table;

pub struct Objects {
    cl: &'static Native,
    platform_filter: Option<String>,
    /// Where copies of clients' headers are kept.
    header_folder: PathBuf,
    on_error: ErrorSink,
    devices: OnceLock<Devices>,
    contexts: Table<Context>,
    samplers: Table<Sampler>,
    programs: Table<Program>,
    kernels: Table<Kernel>,
    blobs: Mutex<HashMap<Id, Vec<u8>>>,
}

impl Objects {
    /// `on_error` hears what the driver tells a context's callback, on any thread.
    pub fn new(
        cl: &'static Native,
        platform_filter: Option<String>,
        cache_folder: PathBuf,
        on_error: impl Fn(Id, String) + Send + Sync + 'static,
    ) -> Objects {
        Objects {
            cl,
            platform_filter,
            header_folder: std::path::absolute(&cache_folder).unwrap_or(cache_folder).join("headers"),
            on_error: Arc::new(on_error),
            devices: OnceLock::new(),
            contexts: Table::new(CL_INVALID_CONTEXT),
            samplers: Table::new(CL_INVALID_SAMPLER),
            programs: Table::new(CL_INVALID_PROGRAM),
            kernels: Table::new(CL_INVALID_KERNEL),
            blobs: Mutex::default(),
        }
    }

    pub fn device(&self, index: DeviceIndex) -> Result<Arc<Device>> {
        self.all_devices().get(index)
    }

    pub fn context(&self, id: Id) -> Result<Arc<Context>> {
        self.contexts.get(id)
    }

    pub fn sampler(&self, id: Id) -> Result<Arc<Sampler>> {
        self.samplers.get(id)
    }

    pub fn kernel(&self, id: Id) -> Result<Arc<Kernel>> {
        self.kernels.get(id)
    }

    pub fn notice(&self, notice: Notice) {
        match notice {
            Notice::CreateSampler { id, context, settings } => {
                // If this fails, so does each launch that uses the sampler.
                if let Ok(sampler) = self.context(context).and_then(|context| context.sampler(settings)) {
                    self.samplers.add(id, sampler);
                }
            }
            Notice::Append { blob, bytes } => lock(&self.blobs).entry(blob).or_default().extend_from_slice(&bytes),
            Notice::Release(id) => {
                self.kernels.remove(id);
                self.programs.remove(id);
                self.samplers.remove(id);
                self.contexts.remove(id);
            }
            Notice::ReleaseDevice(index) => self.all_devices().release(index),
        }
    }

    pub fn answer(&self, question: Question) -> Result<Answer> {
        Ok(match question {
            Question::Platforms => Answer::Platforms(self.all_devices().describe()),
            Question::Partition { device, properties, room } => {
                self.all_devices().partition(device, &properties, room)?
            }
            Question::CreateContext { id, devices } => {
                self.contexts.add(id, Context::new(self.cl, id, self.listed(&devices)?, self.on_error.clone())?);
                Answer::Done
            }
            Question::ImageFormats { context, flags, image_type } => {
                Answer::ImageFormats(self.context(context)?.image_formats(flags, image_type)?)
            }
            Question::CreateProgram { id, context, origin } => {
                let blob = |id| lock(&self.blobs).remove(&id).unwrap_or_default();
                let (program, answer) = Program::load(self.context(context)?, origin, blob, self.all_devices())?;
                program.into_iter().for_each(|program| self.programs.add(id, program));
                answer
            }
            Question::Specialize { program, constant, value } => {
                self.programs.get(program)?.specialize(constant, &value)?;
                Answer::Done
            }
            Question::Build(build) => {
                self.programs.get(build.program)?.build(&build, &self.listed(&build.devices)?, &self.header_folder)?
            }
            Question::Link { id, context, devices, options, inputs } => {
                let inputs = inputs.into_iter().map(|id| self.programs.get(id)).collect::<Result<Vec<_>>>()?;
                let options = options.as_deref().map(Vec::as_slice);
                let (program, answer) =
                    Program::link(self.context(context)?, &self.listed(&devices)?, options, &inputs)?;
                program.into_iter().for_each(|program| self.programs.add(id, program));
                answer
            }
            Question::Binary { program, device, offset } => {
                self.programs.get(program)?.binary(&*self.device(device)?, offset as usize)?
            }
            Question::CreateKernel { id, program, name, devices } => {
                let kernel = Kernel::new(self.programs.get(program)?, &name)?;
                let description = kernel.describe(&self.listed(&devices)?)?;
                self.kernels.add(id, kernel);
                Answer::Kernel(description)
            }
            Question::LocalMemory { kernel, device, sizes } => {
                Answer::Bytes(self.kernel(kernel)?.local_memory(&*self.device(device)?, &sizes)?.into())
            }
            Question::SubGroupInfo { kernel, device, name, input, room } => {
                let (input, room) = (input.as_deref().map(Vec::as_slice), room.map(|room| room as usize));
                Answer::Bytes(self.kernel(kernel)?.sub_group_info(&*self.device(device)?, name, input, room)?.into())
            }
            Question::DescribesArguments { context, device, with_options } => {
                Answer::Flag(Program::describes_arguments(self.context(context)?, &*self.device(device)?, with_options))
            }
        })
    }

    fn all_devices(&self) -> &Devices {
        self.devices.get_or_init(|| {
            let devices = Devices::find(self.cl, self.platform_filter.as_deref());
            // Compilers look first in the working folder, where a header of the node's could hide the client's.
            if let Err(error) = std::env::set_current_dir("/") {
                tracing::warn!("cannot leave the working folder: {error}");
            }
            devices
        })
    }

    fn listed(&self, indices: &[DeviceIndex]) -> Result<Vec<Arc<Device>>> {
        indices.iter().map(|&index| self.device(index)).collect()
    }
}
