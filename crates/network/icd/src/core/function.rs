//! A kernel function of a built program: what its drivers say of it. All kernels of that name share it.

use std::sync::{Arc, OnceLock};

use kernway_calls::*;
use kernway_wire::opencl::Id;
use kernway_wire::opencl::objects::{Answer, Fields, Info, Notice, Parameter, ParameterKind, Question};

use super::Result;
use super::context::Context;
use super::memory::Memory;
use super::node::{LOST, new_id};
use super::platform::in_parallel;
use super::program::{Origin, Program};

pub struct Function {
    context: Arc<Context>,
    pub name: Vec<u8>,
    pub attributes: Vec<u8>,
    pub parameters: Vec<Parameter>,
    /// One for each site of the context.
    pub ids: Vec<Id>,
    /// One for each device of the program that it was built for.
    pub groups: Vec<Option<Groups>>,
    keeps_const: bool,
    is_described: OnceLock<bool>,
}

/// The work-groups that a function allows on a device.
pub struct Groups {
    /// The node's answers to `clGetKernelWorkGroupInfo`.
    pub info: Info,
    pub largest: usize,
    pub required: Option<[usize; 3]>,
    /// Without the `local` arguments.
    pub local_memory: u64,
    pub must_be_uniform: bool,
}

impl Function {
    pub(super) fn new(
        program: &Program,
        name: &[u8],
        is_built: impl Fn(usize) -> bool + Sync,
        keeps_const: bool,
    ) -> Result<Function> {
        let mut function = Function {
            context: program.context.clone(),
            name: name.to_vec(),
            attributes: Vec::new(),
            parameters: Vec::new(),
            ids: program.context.sites.iter().map(|_| new_id()).collect(),
            groups: program.devices.iter().map(|_| None).collect(),
            keeps_const,
            is_described: OnceLock::new(),
        };
        let answers = in_parallel(&program.shares, |share| {
            let places: Vec<_> = share.devices.iter().copied().filter(|&place| is_built(place)).collect();
            let (id, devices) = (function.ids[share.site], program.indices(&places));
            let question = Question::CreateKernel { id, program: share.id, name: name.to_vec().into(), devices };
            let answer = (!places.is_empty()).then(|| share.node.ask(question).wait())?;
            (!share.node.is_lost()).then_some((places, answer))
        });
        let mut parameters: Option<Vec<Parameter>> = None;
        for (places, answer) in answers.into_iter().flatten() {
            let Answer::Kernel(described) = answer? else { return Err(LOST) };
            for (place, info) in places.into_iter().zip(described.devices) {
                function.groups[place] = Some(Groups::new(program, place, info));
            }
            match &mut parameters {
                None => {
                    (parameters, function.attributes) = (Some(described.parameters), described.attributes.into_vec())
                }
                Some(known) if known.len() != described.parameters.len() => return Err(CL_INVALID_KERNEL_DEFINITION),
                // One driver may know what another does not.
                Some(known) => (known.iter_mut().zip(described.parameters))
                    .filter(|(known, other)| match known.kind {
                        ParameterKind::Unknown(_) => true,
                        _ => known.info.is_empty() && !other.info.is_empty(),
                    })
                    .for_each(|(known, other)| *known = other),
            }
        }
        function.parameters = parameters.ok_or(LOST)?;
        Ok(function)
    }

    pub fn may_write(&self, parameter: usize, memory: &Memory) -> bool {
        let says = |name, value: u32| self.parameters[parameter].info.number(name) == u64::from(value);
        if says(CL_KERNEL_ARG_ADDRESS_QUALIFIER, CL_KERNEL_ARG_ADDRESS_CONSTANT)
            || memory.image.is_some() && says(CL_KERNEL_ARG_ACCESS_QUALIFIER, CL_KERNEL_ARG_ACCESS_READ_ONLY)
        {
            return false;
        }
        // Programs do break these two promises, so they count only where they save a move between nodes.
        let is_const = self.parameters[parameter].info.number(CL_KERNEL_ARG_TYPE_QUALIFIER)
            & u64::from(CL_KERNEL_ARG_TYPE_CONST)
            != 0;
        self.context.sites.len() == 1 || !(is_const && self.keeps_const || memory.flags & CL_MEM_READ_ONLY != 0)
    }

    /// Whether the driver would describe the arguments if the node had not asked it to.
    pub fn is_described(&self, program: &Program) -> bool {
        *self.is_described.get_or_init(|| {
            let Some(place) = self.groups.iter().position(Option::is_some) else { return false };
            let (build, device) = (program.build_on(place), &program.devices[place]);
            let was_asked = build.options.split(u8::is_ascii_whitespace).any(|word| word == b"-cl-kernel-arg-info");
            let ask = |site: usize| {
                let (context, with_options) = (self.context.sites[site].id, build.has_options);
                device.node.ask(Question::DescribesArguments { context, device: device.index, with_options }).wait()
            };
            was_asked
                || matches!(program.origin, Origin::Linked | Origin::BuiltIn(_))
                || matches!(self.context.site_of(device).and_then(ask), Ok(Answer::Flag(true)))
        })
    }
}

impl Drop for Function {
    fn drop(&mut self) {
        for (site, &id) in self.context.sites.iter().zip(&self.ids) {
            site.node.notify(Notice::Release(id));
        }
    }
}

impl Groups {
    fn new(program: &Program, place: usize, info: Info) -> Groups {
        const NVIDIA: u64 = 0x10DE;
        let (device, options) = (&program.devices[place], program.build_on(place).options);
        let has_option = |start: &[u8]| options.split(u8::is_ascii_whitespace).any(|word| word.starts_with(start));
        let is_old_language = matches!(program.origin, Origin::Source(_))
            && !has_option(b"-cl-std=CL2")
            && !has_option(b"-cl-std=CL3")
            && !has_option(b"-cl-std=CLC++");
        // NVIDIA's driver states 256 for kernels that it runs with 1024.
        let largest = match device.info.number(CL_DEVICE_VENDOR_ID) {
            NVIDIA => 0,
            _ => info.number(CL_KERNEL_WORK_GROUP_SIZE),
        };
        Groups {
            largest: if largest == 0 { device.info.number(CL_DEVICE_MAX_WORK_GROUP_SIZE) } else { largest } as usize,
            required: info.sizes(CL_KERNEL_COMPILE_WORK_GROUP_SIZE).try_into().ok().filter(|sizes| *sizes != [0; 3]),
            local_memory: info.number(CL_KERNEL_LOCAL_MEM_SIZE),
            must_be_uniform: !device.limits.non_uniform_groups
                || is_old_language
                || has_option(b"-cl-uniform-work-group-size"),
            info,
        }
    }
}

/// Whether the text has a cast such as `(global float *)`, through which a `const` argument could be written.
pub(super) fn casts_const_away(text: &[u8]) -> bool {
    let is_such_a_cast = |inside: &[u8]| {
        let words = || inside.split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_');
        inside.trim_ascii().ends_with(b"*")
            && words().any(|word| word == b"global" || word == b"__global")
            && !words().any(|word| word == b"const")
    };
    text.split(|&byte| byte == b'(')
        .skip(1)
        .filter_map(|rest| rest.split(|&byte| byte == b')').next())
        .any(is_such_a_cast)
}
