//! A container, loaded onto a card.

use std::sync::Arc;

use kernway_calls::*;
use kernway_container::{Code, Container, Language};

use super::driver::DriverProgram;
use super::library::Library;
use super::{Shape, Value};
use crate::device::{Context, Device};
use crate::object::{Handle, Kind};
use crate::schedule::{Engines, Launch};
use crate::{Result, complain};

pub struct Program {
    pub context: Handle<Context>,
    pub devices: Vec<Handle<Device>>,
    /// One container, as loaded for each of the devices.
    pub designs: Vec<Arc<Design>>,
}

impl Program {
    pub fn file(&self) -> &[u8] {
        &self.designs[0].file
    }

    pub fn container(&self) -> &Container {
        &self.designs[0].container
    }

    pub fn design_on(&self, device: &Device) -> Option<Arc<Design>> {
        self.devices.iter().position(|ours| ours.card == device.card).map(|index| self.designs[index].clone())
    }
}

impl Kind for Program {
    const INVALID: cl_int = CL_INVALID_PROGRAM;
}

pub struct Design {
    pub file: Vec<u8>,
    pub container: Container,
    /// For each kernel, its compute units.
    pub engines: Vec<Arc<Engines>>,
    programs: Vec<DriverProgram>,
    library: Option<Library>,
}

impl Design {
    pub fn load(file: &[u8]) -> Result<Self> {
        let mut container = Container::read(file).map_err(|error| complain(CL_INVALID_BINARY, error))?;
        let Some(code) = container.emulation.take() else {
            let message = format!(
                "this container holds only the vendor's code (target {}), which Kernway cannot run\n  \
                 rebuild it from its sources with `kernway project build`, or under `kernway project env`",
                container.target.name()
            );
            return Err(complain(CL_INVALID_BINARY, message));
        };
        let units = |kernel: &kernway_container::Kernel| Engines::new(&kernel.name, kernel.compute_units.len());
        Ok(Self {
            file: file.to_vec(),
            engines: container.kernels.iter().map(units).map(Arc::new).collect(),
            programs: code.sources.iter().map(DriverProgram::build).collect::<Result<_>>()?,
            library: code.library.map(|library| Library::open(&library.bytes)).transpose()?,
            container,
        })
    }

    /// Runs a launch to its end.
    pub fn run(&self, kernel: usize, unit: usize, values: &[Value], shape: &Shape) -> Result<Launch> {
        let kernel = &self.container.kernels[kernel];
        let unit = &kernel.compute_units[unit].name;
        let duration = match (kernel.code, &self.library) {
            (Code::Source(index), _) => self.programs[index].run(&kernel.name, values, shape),
            // A C++ kernel is one work-item, which the vendor's runtime starts once for each work-group.
            (Code::Library, Some(library)) if kernel.language == Language::Hls => {
                (0..shape.groups()).map(|_| library.run(&kernel.name, unit, values, &Shape::TASK)).sum()
            }
            (Code::Library, Some(library)) => library.run(&kernel.name, unit, values, shape),
            _ => Err(complain(CL_INVALID_PROGRAM_EXECUTABLE, format!("kernel {} has no code to emulate", kernel.name))),
        }?;
        Ok(Launch { compute_unit: unit.clone(), duration })
    }
}
