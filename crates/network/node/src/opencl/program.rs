//! Native programs: loading, building, linking, and their binaries.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::path::Path;
use std::ptr::{null, null_mut};
use std::sync::{Arc, Mutex};

use kernway_calls::*;
use kernway_wire::opencl::Id;
use kernway_wire::opencl::objects::{Answer, Build, Fields, Origin, Outcome, PIECE_BYTES, sizes_in, until_nul};

use super::context::{Context, probing};
use super::device::{Device, Devices, handles};
use super::headers::Mirror;
use super::kernel::{self, Kernel};
use super::native::{Raw, Result, check, create, list, lock, query, query_each};

/// Added to every build, because the client must know each argument's kind.
const DESCRIBE_ARGUMENTS: &[u8] = b"-cl-kernel-arg-info ";

pub struct Program {
    pub context: Arc<Context>,
    /// As the client sent it.
    source: Option<Vec<u8>>,
    is_built_in: bool,
    current: Mutex<Arc<Text>>,
}

/// A native program. One whose source names the client's files is made anew when their copies move.
pub struct Text {
    cl: &'static Native,
    pub raw: Raw,
    source: Vec<u8>,
}

impl Text {
    fn from_source(context: &Context, source: Vec<u8>) -> Result<Text> {
        // Drivers take a length of zero to mean a C string.
        let (start, length) = (if source.is_empty() { c"".as_ptr() } else { source.as_ptr().cast() }, source.len());
        // SAFETY: one string of that length.
        let raw = create(|error| unsafe {
            context.cl.clCreateProgramWithSource(context.raw.0, 1, &mut { start }, &length, error)
        })?;
        Ok(Text { cl: context.cl, raw, source })
    }

    fn other(context: &Context, raw: Raw) -> Text {
        Text { cl: context.cl, raw, source: Vec::new() }
    }

    fn info(&self, name: cl_program_info) -> Result<Vec<u8>> {
        // SAFETY: the program is alive, and `query` passes the room that it states.
        query(|room, value, size| unsafe { self.cl.clGetProgramInfo(self.raw.0, name, room, value, size) })
    }
}

impl Drop for Text {
    fn drop(&mut self) {
        // SAFETY: this holds one reference.
        unsafe { self.cl.clReleaseProgram(self.raw.0) };
    }
}

impl Program {
    fn new(context: Arc<Context>, text: Text) -> Program {
        Program { context, source: None, is_built_in: false, current: Mutex::new(Arc::new(text)) }
    }

    pub fn text(&self) -> Arc<Text> {
        lock(&self.current).clone()
    }

    pub fn load(
        context: Arc<Context>,
        origin: Origin,
        blob: impl Fn(Id) -> Vec<u8>,
        all: &Devices,
    ) -> Result<(Option<Program>, Answer)> {
        let (cl, raw) = (context.cl, context.raw.0);
        let (mut statuses, mut devices, mut source) = (Vec::new(), Vec::new(), None);
        let is_built_in = matches!(origin, Origin::BuiltIn { .. });
        let other = |raw| Text::other(&context, raw);
        let text = match origin {
            Origin::Source(id) => Text::from_source(&context, source.insert(blob(id)).clone()),
            Origin::Il(id) => from_il(&context, &blob(id)).map(other),
            Origin::Binaries(binaries) => {
                let bytes: Vec<_> = binaries.iter().map(|&(_, id)| blob(id)).collect();
                devices = binaries.iter().map(|&(index, _)| all.get(index)).collect::<Result<_>>()?;
                statuses = vec![CL_SUCCESS; devices.len()];
                let (list, count) = (handles(&devices), devices.len() as cl_uint);
                let (mut starts, lengths): (Vec<_>, Vec<_>) = bytes.iter().map(|one| (one.as_ptr(), one.len())).unzip();
                let (starts, statuses) = (starts.as_mut_ptr(), statuses.as_mut_ptr());
                // SAFETY: each array has an entry for each device.
                create(|error| unsafe {
                    cl.clCreateProgramWithBinary(raw, count, list.as_ptr(), lengths.as_ptr(), starts, statuses, error)
                })
                .map(other)
            }
            Origin::BuiltIn { .. } if context.version < (1, 2) => Err(CL_INVALID_VALUE),
            Origin::BuiltIn { devices: indices, names } => {
                devices = indices.iter().map(|&index| all.get(index)).collect::<Result<_>>()?;
                let (list, names) = (handles(&devices), c_string(&names));
                // SAFETY: the devices are alive, and the names end.
                create(|error| unsafe {
                    cl.clCreateProgramWithBuiltInKernels(
                        raw,
                        list.len() as cl_uint,
                        list.as_ptr(),
                        names.as_ptr(),
                        error,
                    )
                })
                .map(other)
            }
        };
        Ok(match text {
            Ok(text) => {
                let program = Program { source, is_built_in, ..Program::new(context, text) };
                let outcome = program.outcome(&devices, is_built_in);
                (Some(program), Answer::Loaded { code: CL_SUCCESS, statuses, outcome })
            }
            Err(code) => (None, Answer::Loaded { code, statuses, outcome: Outcome::default() }),
        })
    }

    pub fn specialize(&self, constant: u32, value: &[u8]) -> Result<()> {
        if self.context.version < (2, 2) {
            return Err(CL_INVALID_OPERATION);
        }
        let (cl, text) = (self.context.cl, self.text());
        // SAFETY: the program is alive, and the value has that size.
        check(unsafe {
            cl.clSetProgramSpecializationConstant(text.raw.0, constant, value.len(), value.as_ptr().cast())
        })
    }

    pub fn build(&self, build: &Build, devices: &[Arc<Device>], header_folder: &Path) -> Result<Answer> {
        let mirror = Mirror::write(&build.files, header_folder).map_err(|error| {
            tracing::error!("cannot keep a client's headers in {}: {error}", header_folder.display());
            CL_OUT_OF_RESOURCES
        })?;
        let source = self.source.as_ref().map(|source| mirror.redirect(source));
        if let Some(source) = source.filter(|source| *source != self.text().source) {
            *lock(&self.current) = Arc::new(Text::from_source(&self.context, source)?);
        }
        let options = mirror.options(build.options.as_deref().unwrap_or_default());
        let describes = self.context.version >= (1, 2) && !self.is_built_in;
        // In front, where an option that lacks its value cannot swallow it.
        let ours = if describes { DESCRIBE_ARGUMENTS } else { &[] };
        let mut code = self.run_compiler(build, devices, &mirror, &[ours, &options].concat())?;
        // NVIDIA's compiler fails with our option if a kernel has no arguments. Their kinds can be found without it.
        if describes && [CL_BUILD_PROGRAM_FAILURE, CL_COMPILE_PROGRAM_FAILURE].contains(&code) {
            code = self.run_compiler(build, devices, &mirror, &options)?;
        }
        let mut outcome = self.outcome(devices, code == CL_SUCCESS && build.compile_with.is_none());
        for log in outcome.devices.iter_mut().filter_map(|info| info.get_mut(&CL_PROGRAM_BUILD_LOG)) {
            *log = mirror.as_the_user_wrote(log).into();
        }
        Ok(Answer::Built { code, outcome })
    }

    fn run_compiler(&self, build: &Build, devices: &[Arc<Device>], mirror: &Mirror, options: &[u8]) -> Result<cl_int> {
        let options = c_string(options);
        let options = if options.is_empty() { null() } else { options.as_ptr() };
        let (cl, text, list) = (self.context.cl, self.text(), handles(devices));
        let count = list.len() as cl_uint;
        Ok(match &build.compile_with {
            // SAFETY: the program and the devices are alive, and the options end.
            None => unsafe { cl.clBuildProgram(text.raw.0, count, list.as_ptr(), options, None, null_mut()) },
            Some(_) if self.context.version < (1, 2) => CL_COMPILER_NOT_AVAILABLE,
            Some(headers) => {
                let texts = headers.iter().map(|(_, source)| Text::from_source(&self.context, mirror.redirect(source)));
                let texts = texts.collect::<Result<Vec<_>>>()?;
                let names: Vec<_> = headers.iter().map(|(name, _)| c_string(name)).collect();
                let texts: Vec<_> = texts.iter().map(|text| text.raw.0).collect();
                let names: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
                let (how_many, texts, names) = (texts.len() as cl_uint, or_null(&texts), or_null(&names).cast_mut());
                // SAFETY: as above, and each header has a name.
                unsafe {
                    cl.clCompileProgram(
                        text.raw.0,
                        count,
                        list.as_ptr(),
                        options,
                        how_many,
                        texts,
                        names,
                        None,
                        null_mut(),
                    )
                }
            }
        })
    }

    /// A link that fails may still give a program, which holds the log.
    pub fn link(
        context: Arc<Context>,
        devices: &[Arc<Device>],
        options: Option<&[u8]>,
        inputs: &[Arc<Program>],
    ) -> Result<(Option<Program>, Answer)> {
        if context.version < (1, 2) {
            return Err(CL_LINKER_NOT_AVAILABLE);
        }
        let (list, options) = (handles(devices), options.map(c_string));
        let texts: Vec<_> = inputs.iter().map(|input| input.text()).collect();
        let inputs: Vec<_> = texts.iter().map(|text| text.raw.0).collect();
        let mut code = CL_SUCCESS;
        // SAFETY: the devices and the inputs are alive, and the options end.
        let raw = unsafe {
            context.cl.clLinkProgram(
                context.raw.0,
                list.len() as cl_uint,
                list.as_ptr(),
                options.as_deref().map_or(null(), |options| options.as_ptr()),
                inputs.len() as cl_uint,
                inputs.as_ptr(),
                None,
                null_mut(),
                &mut code,
            )
        };
        let program = (!raw.is_null()).then(|| Program::new(context.clone(), Text::other(&context, Raw(raw))));
        let outcome = program.as_ref().map(|program| program.outcome(devices, code == CL_SUCCESS));
        Ok((program, Answer::Built { code, outcome: outcome.unwrap_or_default() }))
    }

    /// Finds out with a small program, since our own option hides the answer in the client's.
    pub fn describes_arguments(context: Arc<Context>, device: &Device, with_options: bool) -> bool {
        let options = if with_options { c"-DUNUSED".as_ptr() } else { null() };
        let describes = || {
            let text = Text::from_source(&context, b"kernel void k(global int *p) {}".into())?;
            // SAFETY: the program and the device are alive.
            check(unsafe { text.cl.clBuildProgram(text.raw.0, 1, &device.raw.0, options, None, null_mut()) })?;
            let kernel = Kernel::new(Arc::new(Program::new(context.clone(), text)), b"k")?;
            Ok::<_, cl_int>(kernel.argument_info(0).contains_key(&CL_KERNEL_ARG_NAME))
        };
        probing(describes).unwrap_or(false)
    }

    pub fn binary(&self, device: &Device, offset: usize) -> Result<Answer> {
        let text = self.text();
        let numbers = |name| text.info(name).map(|bytes| sizes_in(&bytes));
        let (listed, sizes) = (numbers(CL_PROGRAM_DEVICES)?, numbers(CL_PROGRAM_BINARY_SIZES)?);
        // Some drivers list a sub-device's root in its place.
        let mut lineage = std::iter::successors(Some(device), |device| device.parent.as_deref());
        let place = lineage.find_map(|device| listed.iter().position(|&address| address == device.raw.0.addr()));
        let size = place.and_then(|place| sizes.get(place)).copied().unwrap_or(0);
        let Some(place) = place.filter(|_| offset < size) else {
            return Ok(Answer::Piece { size: size as u64, bytes: Default::default() });
        };
        let mut binaries: Vec<_> = sizes.iter().map(|&size| vec![0u8; size]).collect();
        let mut starts: Vec<_> = binaries.iter_mut().map(Vec::as_mut_ptr).collect();
        let (room, starts) = (size_of_val(&starts[..]), starts.as_mut_ptr().cast());
        // SAFETY: each start has the room that the driver asked for.
        check(unsafe { text.cl.clGetProgramInfo(text.raw.0, CL_PROGRAM_BINARIES, room, starts, null_mut()) })?;
        let piece = &binaries[place][offset..size.min(offset + PIECE_BYTES)];
        Ok(Answer::Piece { size: size as u64, bytes: piece.to_vec().into() })
    }

    fn outcome(&self, devices: &[Arc<Device>], may_have_kernels: bool) -> Outcome {
        let text = self.text();
        let last = match self.context.version {
            (2.., _) => CL_PROGRAM_BUILD_GLOBAL_VARIABLE_TOTAL_SIZE,
            (1, 2..) => CL_PROGRAM_BINARY_TYPE,
            _ => CL_PROGRAM_BUILD_LOG,
        };
        let state = |device: &Arc<Device>| {
            // SAFETY: the program and the device are alive, and `query_each` passes the room that it states.
            query_each(CL_PROGRAM_BUILD_STATUS..=last, |name, room, value, size| unsafe {
                text.cl.clGetProgramBuildInfo(text.raw.0, device.raw.0, name, room, value, size)
            })
        };
        probing(|| {
            let devices: Vec<_> = devices.iter().map(state).collect();
            let unlinked = [CL_PROGRAM_BINARY_TYPE_LIBRARY, CL_PROGRAM_BINARY_TYPE_COMPILED_OBJECT].map(u64::from);
            let is_library = devices.iter().any(|info| unlinked.contains(&info.number(CL_PROGRAM_BINARY_TYPE)));
            let kernels = (may_have_kernels && !is_library).then(|| self.kernel_names(&text).unwrap_or_default());
            Outcome { devices, kernels: kernels.map(|names| names.into_iter().map(Into::into).collect()) }
        })
    }

    fn kernel_names(&self, text: &Text) -> Result<Vec<Vec<u8>>> {
        if self.context.version >= (1, 2) {
            let names = text.info(CL_PROGRAM_KERNEL_NAMES)?;
            let names = until_nul(&names).split(|&byte| byte == b';').filter(|name| !name.is_empty());
            return Ok(names.map(<[u8]>::to_vec).collect());
        }
        // SAFETY: the program is alive, and `list` passes an array with the room that it states.
        let kernels = list(null_mut(), |room, kernels, count| unsafe {
            text.cl.clCreateKernelsInProgram(text.raw.0, room, kernels, count)
        })?;
        let kernels: Vec<_> = kernels.into_iter().map(|raw| kernel::Instance { cl: text.cl, raw: Raw(raw) }).collect();
        kernels.iter().map(|kernel| Ok(until_nul(&kernel.info(CL_KERNEL_FUNCTION_NAME)?).to_vec())).collect()
    }
}

fn from_il(context: &Context, il: &[u8]) -> Result<Raw> {
    type FromIl = unsafe extern "C" fn(cl_context, *const c_void, usize, *mut cl_int) -> cl_program;
    let (cl, raw, start) = (context.cl, context.raw.0, il.as_ptr().cast());
    // SAFETY: the context is alive, the bytes have that length, and the extension gives its function that signature.
    unsafe {
        if context.version >= (2, 1) {
            return create(|error| cl.clCreateProgramWithIL(raw, start, il.len(), error));
        }
        if context.version < (1, 2) {
            return Err(CL_INVALID_OPERATION);
        }
        let platform = context.devices[0].platform.0;
        let function = cl.clGetExtensionFunctionAddressForPlatform(platform, c"clCreateProgramWithILKHR".as_ptr());
        let function = std::mem::transmute::<*mut c_void, Option<FromIl>>(function).ok_or(CL_INVALID_OPERATION)?;
        create(|error| function(raw, start, il.len(), error))
    }
}

pub fn c_string(bytes: &[u8]) -> CString {
    CString::new(until_nul(bytes)).unwrap_or_default()
}

/// OpenCL wants no array where there are no entries.
fn or_null<T>(items: &[T]) -> *const T {
    if items.is_empty() { null() } else { items.as_ptr() }
}
