//! A kernel object: the compute units that its name chose, and its arguments.

use std::sync::Mutex;

use kernway_calls::*;
use kernway_container::{Argument, ArgumentKind, ComputeUnit};

use super::{Program, Shape};
use crate::buffer::Buffer;
use crate::device::Device;
use crate::object::{Handle, Kind};
use crate::schedule::Work;
use crate::{Result, complain, lock, require};

#[derive(Clone)]
pub enum Value {
    Scalar(Vec<u8>),
    Buffer(Option<Handle<Buffer>>),
    Local(usize),
    Stream,
}

impl Value {
    pub fn buffer(&self) -> Option<&Buffer> {
        match self {
            Self::Buffer(Some(buffer)) => Some(buffer),
            _ => None,
        }
    }
}

pub struct Kernel {
    pub program: Handle<Program>,
    index: usize,
    /// Among the kernel's own.
    units: Vec<usize>,
    values: Mutex<Vec<Option<Value>>>,
}

impl Kind for Kernel {
    const INVALID: cl_int = CL_INVALID_KERNEL;
}

impl Kernel {
    /// `name` is `KERNEL`, or `KERNEL:{UNIT,UNIT}` to choose compute units.
    pub fn new(program: Handle<Program>, name: &str) -> Result<Self> {
        let (name, chosen) = name.split_once(':').map_or((name, None), |(name, units)| (name, Some(units)));
        let kernels = &program.container().kernels;
        let index = place_of("kernel", name, kernels.iter().map(|kernel| &kernel.name))?;
        let kernel = &kernels[index];
        let unit =
            |name: &str| place_of("compute unit", name.trim(), kernel.compute_units.iter().map(|unit| &unit.name));
        let units = match chosen {
            Some(chosen) => chosen.trim_matches(['{', '}']).split(',').map(unit).collect::<Result<_>>()?,
            None => (0..kernel.compute_units.len()).collect(),
        };
        let preset = |argument: &Argument| (argument.kind == ArgumentKind::Stream).then_some(Value::Stream);
        let values = Mutex::new(kernel.arguments.iter().map(preset).collect());
        Ok(Self { program, index, units, values })
    }

    pub fn duplicate(&self) -> Self {
        let values = Mutex::new(lock(&self.values).clone());
        Self { program: self.program.clone(), index: self.index, units: self.units.clone(), values }
    }

    pub fn description(&self) -> &kernway_container::Kernel {
        &self.program.container().kernels[self.index]
    }

    pub fn argument(&self, index: usize) -> Result<&Argument> {
        self.description().arguments.get(index).ok_or(CL_INVALID_ARG_INDEX)
    }

    /// Each with its number in the container.
    pub fn units(&self) -> impl Iterator<Item = (usize, &ComputeUnit)> {
        let before = &self.program.container().kernels[..self.index];
        let first: usize = before.iter().map(|kernel| kernel.compute_units.len()).sum();
        self.units.iter().map(move |&unit| (first + unit, &self.description().compute_units[unit]))
    }

    /// The first bank that an argument of `unit` reaches.
    pub fn bank(&self, unit: &ComputeUnit, argument: &Argument) -> usize {
        let name = unit.banks.get(&argument.name).and_then(|banks| banks.first());
        name.and_then(|name| self.program.container().bank_index(name)).unwrap_or(0)
    }

    /// Gives a buffer that has no bank yet the one that this argument reaches.
    pub fn place(&self, index: usize, buffer: &Buffer) -> Result {
        let argument = self.argument(index)?;
        if let Some((_, unit)) = self.units().next() {
            buffer.bank.get_or_init(|| self.bank(unit, argument));
        }
        Ok(())
    }

    pub fn set(&self, index: usize, size: usize, bytes: Option<&[u8]>) -> Result {
        let argument = self.argument(index)?;
        let value = match argument.kind {
            ArgumentKind::Scalar => Value::Scalar(self.convert(argument, bytes.ok_or(CL_INVALID_ARG_VALUE)?)?),
            ArgumentKind::Global | ArgumentKind::Constant => {
                require(size == size_of::<cl_mem>() || bytes.is_none(), CL_INVALID_ARG_SIZE)?;
                let handle = bytes.map(bytemuck::pod_read_unaligned::<usize>).filter(|&handle| handle != 0);
                let buffer = handle.map(|handle| Buffer::find(handle as cl_mem)).transpose()?;
                buffer.iter().try_for_each(|buffer| self.place(index, buffer))?;
                Value::Buffer(buffer)
            }
            ArgumentKind::Local => {
                require(bytes.is_none(), CL_INVALID_ARG_VALUE)?;
                require(size > 0, CL_INVALID_ARG_SIZE)?;
                Value::Local(size)
            }
            ArgumentKind::Stream => Value::Stream,
        };
        // The old value is dropped after the lock: it may run a buffer's destructor callback.
        let _old = lock(&self.values)[index].replace(value);
        Ok(())
    }

    /// The vendor's runtime copies an integer of any width into the registers, and programs pass `size_t` for `int`.
    fn convert(&self, Argument { name, type_name, size, is_integer, .. }: &Argument, given: &[u8]) -> Result<Vec<u8>> {
        let wanted = if *size == 0 { given.len() } else { *size };
        let may_resize = *is_integer && (1..=wanted.max(8)).contains(&given.len());
        if given.is_empty() || given.len() != wanted && !may_resize {
            let (kernel, given) = (&self.description().name, given.len());
            let message = format!("argument {name} of kernel {kernel} is a {type_name} of {wanted} bytes, not {given}");
            return Err(complain(CL_INVALID_ARG_SIZE, message));
        }
        let mut bytes = given.to_vec();
        bytes.resize(wanted, 0);
        Ok(bytes)
    }

    /// A launch with the arguments as they are now.
    pub fn launch(&self, device: &Device, shape: Shape) -> Result<Work> {
        let description = self.description();
        let refuse = |code, why: &str| complain(code, format!("cannot launch kernel {}: {why}", description.name));
        if description.free_running {
            return Err(refuse(CL_INVALID_OPERATION, "it is free-running, and started with its container"));
        }
        let on_device = self.units.iter().zip(self.units()).filter(|(_, (number, _))| device.has_unit(*number));
        let allowed: Vec<_> = on_device.map(|(&unit, _)| unit).collect();
        let Some(design) = self.program.design_on(device).filter(|_| !allowed.is_empty()) else {
            return Err(refuse(CL_INVALID_PROGRAM_EXECUTABLE, "the queue's device has none of its compute units"));
        };
        let value = |(value, argument): (&Option<Value>, &Argument)| {
            value
                .clone()
                .ok_or_else(|| refuse(CL_INVALID_KERNEL_ARGS, &format!("argument {} is not set", argument.name)))
        };
        let values = lock(&self.values).iter().zip(&description.arguments).map(value).collect::<Result<Vec<_>>>()?;
        let (index, shape) = (self.index, shape.fitted_to(description)?);
        let engines = design.engines[index].clone();
        Ok(Work { engines, allowed, run: Box::new(move |unit| design.run(index, unit, &values, &shape).map(Some)) })
    }
}

fn place_of<'a>(what: &str, name: &str, names: impl Iterator<Item = &'a String>) -> Result<usize> {
    let names: Vec<_> = names.map(String::as_str).collect();
    names.iter().position(|&known| known == name).ok_or_else(|| {
        complain(CL_INVALID_KERNEL_NAME, format!("the container has no {what} {name:?}; it has: {}", names.join(", ")))
    })
}
