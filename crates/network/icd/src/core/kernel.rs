//! A kernel with its arguments. These stay on the client until a launch carries them.

use std::sync::{Arc, Mutex, Weak};

use kernway_calls::*;
use kernway_wire::opencl::{Id, objects as wire};

use super::function::Function;
use super::handle::{Handle, Object};
use super::memory::Memory;
use super::program::Program;
use super::sampler::Sampler;
use super::{Result, lock};

pub struct Kernel {
    handle: Handle,
    pub program: Arc<Program>,
    pub function: Arc<Function>,
    arguments: Mutex<Vec<Option<Setting>>>,
}

/// What an argument was set to.
#[derive(Clone)]
pub enum Setting {
    /// A kernel does not keep a memory object alive.
    Memory {
        memory: Weak<Memory>,
        writes: bool,
    },
    Other(Argument),
    /// The place of a reduction's running result (1) or of its next source (2).
    Operand(usize),
}

/// A kernel and its arguments as they were at the moment of enqueueing.
#[derive(Clone)]
pub struct Launch {
    pub kernel: Arc<Kernel>,
    pub arguments: Vec<Argument>,
}

#[derive(Clone)]
pub enum Argument {
    Value(Vec<u8>),
    Local(usize),
    NullBuffer,
    /// `writes` is false only if the kernel cannot change it.
    Memory {
        memory: Arc<Memory>,
        writes: bool,
    },
    Sampler(Arc<Sampler>),
}

impl Object for Kernel {
    const INVALID: cl_int = CL_INVALID_KERNEL;

    fn handle(&self) -> &Handle {
        &self.handle
    }
}

impl Kernel {
    pub fn new(program: Arc<Program>, function: Arc<Function>) -> Arc<Kernel> {
        let arguments = Mutex::new(vec![None; function.parameters.len()]);
        Arc::new(Kernel { handle: Handle::default(), program, function, arguments })
    }

    pub fn duplicate(&self) -> Arc<Kernel> {
        let copy = Kernel::new(self.program.clone(), self.function.clone());
        lock(&copy.arguments).clone_from(&lock(&self.arguments));
        copy
    }

    pub fn set(&self, index: usize, setting: Setting) {
        lock(&self.arguments)[index] = Some(setting);
    }

    /// The index and size of each `local` argument that is set.
    pub fn local_sizes(&self) -> Vec<(u32, u64)> {
        let size = |(index, setting): (u32, &Option<Setting>)| match setting {
            Some(Setting::Other(Argument::Local(size))) => Some((index, *size as u64)),
            _ => None,
        };
        (0..).zip(lock(&self.arguments).iter()).filter_map(size).collect()
    }

    /// The indices of a reduction's two buffers: those that are marked, or 0 and 1 if neither is.
    pub fn operands(&self) -> Option<[u32; 2]> {
        let arguments = lock(&self.arguments);
        let marked =
            |operand| arguments.iter().position(|set| matches!(set, Some(Setting::Operand(mark)) if *mark == operand));
        match [1, 2].map(marked) {
            [None, None] => (arguments.len() >= 2).then_some([0, 1]),
            [result, next] => Some([result? as u32, next? as u32]),
        }
    }

    pub fn launch(self: Arc<Self>) -> Result<Launch> {
        let argument = |setting: &Option<Setting>| match setting.as_ref()? {
            Setting::Memory { memory, writes } => Some(Argument::Memory { memory: memory.upgrade()?, writes: *writes }),
            Setting::Other(argument) => Some(argument.clone()),
            Setting::Operand(_) => None,
        };
        let arguments = lock(&self.arguments).iter().map(argument).collect::<Option<_>>();
        Ok(Launch { arguments: arguments.ok_or(CL_INVALID_KERNEL_ARGS)?, kernel: self })
    }
}

impl Launch {
    /// The kernel's id at this place in its context's sites.
    pub fn kernel_id(&self, site: usize) -> Id {
        self.kernel.function.ids[site]
    }

    /// Each memory object among the arguments, and whether the kernel may write it.
    pub fn memories(&self) -> impl Iterator<Item = (&Arc<Memory>, bool)> {
        self.arguments.iter().filter_map(|argument| match argument {
            Argument::Memory { memory, writes } => Some((memory, *writes)),
            _ => None,
        })
    }

    pub fn wire_arguments(&self, site: usize, mut id_of: impl FnMut(&Arc<Memory>) -> Id) -> Vec<wire::Argument> {
        let convert = |argument: &Argument| match argument {
            Argument::Value(bytes) => wire::Argument::Value(bytes.clone().into()),
            Argument::Local(size) => wire::Argument::Local(*size as u64),
            Argument::NullBuffer => wire::Argument::NullBuffer,
            Argument::Memory { memory, .. } => wire::Argument::Memory(id_of(memory)),
            Argument::Sampler(sampler) => wire::Argument::Sampler(sampler.ids[site]),
        };
        self.arguments.iter().map(convert).collect()
    }
}
