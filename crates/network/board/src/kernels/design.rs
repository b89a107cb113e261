//! A container, loaded onto the card.

use std::sync::{Arc, Mutex, Weak};

use kernway_calls::*;
use kernway_container::{Code, Container, Language};

use super::driver::DriverProgram;
use super::library::Library;
use super::{Shape, Value};
use crate::device::{Context, Device};
use crate::object::{Handle, Kind};
use crate::schedule::{Engines, Launch};
use crate::{Result, complain, lock};

pub struct Program {
    pub context: Handle<Context>,
    pub devices: Vec<Handle<Device>>,
    pub design: Arc<Design>,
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

static LOADED: Mutex<Weak<Design>> = Mutex::new(Weak::new());

impl Design {
    /// The one that was loaded last, while something still uses it.
    pub fn loaded() -> Option<Arc<Self>> {
        lock(&LOADED).upgrade()
    }

    /// A card is not programmed again with what it already holds, so its streams keep their contents.
    pub fn load(file: &[u8]) -> Result<Arc<Self>> {
        if let Some(design) = Self::loaded().filter(|design| design.file == file) {
            return Ok(design);
        }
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
        let design = Arc::new(Self {
            file: file.to_vec(),
            engines: container.kernels.iter().map(units).map(Arc::new).collect(),
            programs: code.sources.iter().map(DriverProgram::build).collect::<Result<_>>()?,
            library: code.library.map(|library| Library::open(&library.bytes)).transpose()?,
            container,
        });
        *lock(&LOADED) = Arc::downgrade(&design);
        Ok(design)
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
