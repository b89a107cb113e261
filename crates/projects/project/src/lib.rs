//! SDx and Vitis projects: one model of their files, plans that build it, and stand-ins for the vendor's tools.
//!
//! It must not know how kernels are compiled, how a program reaches an OpenCL device, or how anything is printed.

mod card;
mod error;
mod flags;
mod hardware;
mod kit;
mod manifest;
mod model;
mod path_options;
mod paths;
mod plan;
mod read;
mod scan;
mod settings;
mod sources;
mod stage;
mod template;
mod text;

pub use card::{Card, Contents};
pub use error::{Error, Place, Result};
pub use hardware::{HardwareBuild, HardwareOptions};
pub use kit::{Kit, KitParts, Outcome, Tool, board_of};
pub use model::{
    Accelerator, Board, ComputeUnit, Configuration, Container, Host, Kernel, Kind, Processor, Project, Target,
    board_name,
};
pub use paths::BUILD_FOLDER;
pub use plan::{Action, Plan, Progress, Step};
pub use settings::{Section, Setting};
pub use stage::{Results, Stage, trace_file};
pub use template::create_project;
