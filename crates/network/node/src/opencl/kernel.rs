//! Native kernels: what kinds of arguments they take, and setting these for a launch.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::ptr::{null, null_mut};
use std::sync::{Arc, Mutex};

use kernway_calls::*;
use kernway_wire::opencl::Id;
use kernway_wire::opencl::objects::{Argument, Fields, Info, KernelDescription, Parameter, ParameterKind};

use super::context::probing;
use super::device::Device;
use super::native::{Raw, Result, check, create, lock, query, query_each};
use super::objects::Objects;
use super::program::{Program, c_string};

const HANDLE: usize = size_of::<cl_mem>();
/// The size of `long16`. Only a structure is larger.
const LARGEST_VECTOR: usize = 128;
/// More than any device's `CL_DEVICE_MAX_PARAMETER_SIZE` that a structure could fill.
const LARGEST_STRUCTURE: usize = 64 << 10;

/// Stands for all the client's kernels of one name in one program, since each launch brings its arguments.
pub struct Kernel {
    instance: Instance,
    /// Held from setting the arguments until the driver has copied them.
    launching: Mutex<()>,
    name: CString,
    program: Arc<Program>,
}

pub struct Instance {
    pub cl: &'static Native,
    pub raw: Raw,
}

impl Kernel {
    pub fn new(program: Arc<Program>, name: &[u8]) -> Result<Kernel> {
        let name = c_string(name);
        Ok(Kernel { instance: Instance::new(&program, &name)?, launching: Mutex::new(()), name, program })
    }

    /// Sets the arguments, and calls `enqueue` while no other launch can change them.
    pub fn launch<T>(
        &self,
        arguments: &[Argument],
        objects: &Objects,
        mut memory: impl FnMut(Id) -> Result<cl_mem>,
        enqueue: impl FnOnce(cl_kernel) -> T,
    ) -> Result<T> {
        let _launching = lock(&self.launching);
        let instance = &self.instance;
        for (index, argument) in (0..).zip(arguments) {
            let set_handle = |handle: *mut c_void| instance.set(index, &handle.expose_provenance().to_ne_bytes());
            check(match argument {
                Argument::Value(bytes) => instance.set(index, bytes),
                Argument::Local(size) => instance.set_null(index, *size as usize),
                Argument::NullBuffer => instance.set_null(index, HANDLE),
                Argument::Memory(id) => set_handle(memory(*id)?),
                Argument::Sampler(id) => set_handle(objects.sampler(*id)?.raw.0),
            })?;
        }
        Ok(enqueue(instance.raw.0))
    }

    pub fn describe(&self, devices: &[Arc<Device>]) -> Result<KernelDescription> {
        let count = self.instance.info(CL_KERNEL_NUM_ARGS)?;
        let count = count.first_chunk().map_or(0, |bytes| cl_uint::from_ne_bytes(*bytes));
        let scratch = Instance::new(&self.program, &self.name)?;
        let parameter = |index| {
            let info = self.argument_info(index);
            Parameter { kind: scratch.kind_of(index, &info), info }
        };
        let group_info = |device: &Arc<Device>| {
            query_each(CL_KERNEL_WORK_GROUP_SIZE..=CL_KERNEL_GLOBAL_WORK_SIZE, self.instance.group_query(device))
        };
        Ok(probing(|| KernelDescription {
            attributes: self.instance.info(CL_KERNEL_ATTRIBUTES).unwrap_or_default().into(),
            parameters: (0..count).map(parameter).collect(),
            devices: devices.iter().map(group_info).collect(),
        }))
    }

    pub fn argument_info(&self, index: cl_uint) -> Info {
        if self.program.context.version < (1, 2) {
            return Info::new();
        }
        let Instance { cl, raw } = self.instance;
        // SAFETY: the kernel is alive, and `query_each` passes the room that it states.
        query_each(CL_KERNEL_ARG_ADDRESS_QUALIFIER..=CL_KERNEL_ARG_NAME, |name, room, value, size| unsafe {
            cl.clGetKernelArgInfo(raw.0, index, name, room, value, size)
        })
    }

    pub fn local_memory(&self, device: &Device, sizes: &[(u32, u64)]) -> Result<Vec<u8>> {
        let scratch = Instance::new(&self.program, &self.name)?;
        sizes.iter().try_for_each(|&(index, size)| check(scratch.set_null(index, size as usize)))?;
        let ask = scratch.group_query(device);
        query(|room, value, size| ask(CL_KERNEL_LOCAL_MEM_SIZE, room, value, size))
    }

    /// The size of some answers depends on the room for them, so the client's is passed on.
    pub fn sub_group_info(
        &self,
        device: &Device,
        name: u32,
        input: Option<&[u8]>,
        room: Option<usize>,
    ) -> Result<Vec<u8>> {
        const MOST: usize = 3 * size_of::<usize>();
        let Instance { cl, raw } = self.instance;
        let (input_size, input) = input.map_or((0, null()), |input| (input.len(), input.as_ptr().cast()));
        let (mut answer, mut size) = (vec![0u8; room.unwrap_or(MOST).min(MOST)], 0);
        let (room, value, device_id) = (answer.len(), answer.as_mut_ptr().cast(), device.raw.0);
        // SAFETY: the kernel and the device are alive, the sizes are the slices', and the driver has the call.
        check(unsafe {
            if device.version >= (2, 1) {
                cl.clGetKernelSubGroupInfo(raw.0, device_id, name, input_size, input, room, value, &mut size)
            } else if device.version >= (1, 2) {
                let name_of_call = c"clGetKernelSubGroupInfoKHR".as_ptr();
                let call = cl.clGetExtensionFunctionAddressForPlatform(device.platform.0, name_of_call);
                let call =
                    std::mem::transmute::<*mut c_void, Option<SubGroupInfo>>(call).ok_or(CL_INVALID_OPERATION)?;
                call(raw.0, device_id, name, input_size, input, room, value, &mut size)
            } else {
                CL_INVALID_OPERATION
            }
        })?;
        answer.truncate(size);
        Ok(answer)
    }
}

type SubGroupInfo =
    unsafe extern "C" fn(cl_kernel, cl_device_id, u32, usize, *const c_void, usize, *mut c_void, *mut usize) -> cl_int;

impl Instance {
    fn new(program: &Program, name: &CString) -> Result<Instance> {
        let (cl, text) = (program.context.cl, program.text());
        // SAFETY: the program is alive, and the name ends.
        Ok(Instance { cl, raw: create(|error| unsafe { cl.clCreateKernel(text.raw.0, name.as_ptr(), error) })? })
    }

    pub fn info(&self, name: cl_kernel_info) -> Result<Vec<u8>> {
        // SAFETY: the kernel is alive, and `query` passes the room that it states.
        query(|room, value, size| unsafe { self.cl.clGetKernelInfo(self.raw.0, name, room, value, size) })
    }

    fn group_query(&self, device: &Device) -> impl Fn(u32, usize, *mut c_void, *mut usize) -> cl_int {
        // SAFETY: the kernel and the device are alive, and the callers pass the room that they state.
        move |name, room, value, size| unsafe {
            self.cl.clGetKernelWorkGroupInfo(self.raw.0, device.raw.0, name, room, value, size)
        }
    }

    fn set(&self, index: cl_uint, value: &[u8]) -> cl_int {
        // SAFETY: the kernel is alive, and the value has that size.
        unsafe { self.cl.clSetKernelArg(self.raw.0, index, value.len(), value.as_ptr().cast()) }
    }

    fn set_null(&self, index: cl_uint, size: usize) -> cl_int {
        // SAFETY: the kernel is alive.
        unsafe { self.cl.clSetKernelArg(self.raw.0, index, size, null_mut()) }
    }

    /// By the driver's description if there is one, and otherwise by what it lets the argument be set to.
    fn kind_of(&self, index: cl_uint, info: &Info) -> ParameterKind {
        let type_name = info.text(CL_KERNEL_ARG_TYPE_NAME);
        let has_access = (CL_KERNEL_ARG_ACCESS_READ_ONLY..=CL_KERNEL_ARG_ACCESS_READ_WRITE)
            .contains(&(info.number(CL_KERNEL_ARG_ACCESS_QUALIFIER) as u32));
        let is_image = type_name.starts_with("image") && type_name.ends_with("_t");
        let takes_null = |size| self.set_null(index, size) == CL_SUCCESS;
        let space = info.number(CL_KERNEL_ARG_ADDRESS_QUALIFIER) as u32;
        match space {
            _ if type_name == "sampler_t" => return ParameterKind::Sampler,
            _ if has_access && is_image => return ParameterKind::Image,
            CL_KERNEL_ARG_ADDRESS_GLOBAL if has_access && !type_name.contains('*') => return ParameterKind::Image,
            CL_KERNEL_ARG_ADDRESS_GLOBAL | CL_KERNEL_ARG_ADDRESS_CONSTANT => return ParameterKind::Buffer,
            CL_KERNEL_ARG_ADDRESS_LOCAL => return ParameterKind::Local,
            CL_KERNEL_ARG_ADDRESS_PRIVATE => {}
            _ if takes_null(2 * HANDLE) => return ParameterKind::Local,
            _ if takes_null(HANDLE) => return ParameterKind::Buffer,
            _ => {}
        }
        let zero_gives = self.set(index, &[0; HANDLE]);
        if zero_gives == CL_INVALID_SAMPLER {
            return ParameterKind::Sampler;
        }
        let sizes = self.sizes_taken(index);
        let is_doubtful = match zero_gives {
            // PoCL takes a sampler under another name for a pointer.
            CL_SUCCESS => sizes == [HANDLE as u32] && (info.is_empty() || takes_null(HANDLE)),
            CL_INVALID_ARG_SIZE => false,
            _ => true,
        };
        if is_doubtful { ParameterKind::Unknown(sizes) } else { ParameterKind::Value(sizes) }
    }

    fn sizes_taken(&self, index: cl_uint) -> Vec<u32> {
        static ZEROS: [u8; LARGEST_STRUCTURE] = [0; LARGEST_STRUCTURE];
        let takes = |size: &usize| self.set(index, &ZEROS[..*size]) == CL_SUCCESS;
        if takes(&1) && takes(&2) {
            return Vec::new();
        }
        let mut sizes: Vec<_> = (1..=LARGEST_VECTOR).filter(takes).collect();
        if sizes.is_empty() {
            sizes.extend((LARGEST_VECTOR..=LARGEST_STRUCTURE).find(takes));
        } else if takes(&(LARGEST_VECTOR + 1)) {
            // The driver only wants enough bytes.
            sizes.clear();
        }
        sizes.into_iter().map(|size| size as u32).collect()
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        // SAFETY: this holds one reference.
        unsafe { self.cl.clReleaseKernel(self.raw.0) };
    }
}
