//! Running any program under Kernway's OpenCL driver, as `exec`, `project run` and `project env` do.

mod device;
mod driver;
mod loader;
mod private_node;
mod process;

use std::process::{Command, ExitStatus};

use anyhow::Result;
use clap::Args;

pub use device::OpenClDevice;
pub use driver::{find_driver, library_folder};
pub use process::{pass_on, private_folder};

use crate::trace::{Recording, TraceOutputs};
use private_node::PrivateNode;

/// Which nodes to use, and how to reach them.
#[derive(Args, Clone, Default)]
pub struct NodeArgs {
    /// The nodes whose devices the program sees [default: KERNWAY_NODES, or else a private node on this machine]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub nodes: Vec<String>,
}

#[derive(Default)]
pub struct Options {
    pub nodes: NodeArgs,
    /// The device behind the board. It takes the place of `nodes`.
    pub device: Option<OpenClDevice>,
    /// The program is traced if any file is named here.
    pub trace: TraceOutputs,
}

/// Runs `program`, with the arguments, variables and working folder that it was given, until it ends.
///
/// Call it from the main thread: the program and a private node die with the thread that started them.
pub fn run(mut program: Command, options: &Options) -> Result<ExitStatus> {
    driver::make_the_only_platform(&mut program)?;
    let recording = Recording::start(&options.trace, &mut program)?;
    let nodes = match &options.device {
        Some(device) => {
            program.env("KERNWAY_BOARD_DEVICE", device.index.to_string());
            device.node.iter().cloned().collect()
        }
        None => options.nodes.nodes.clone(),
    };
    let private_node = nodes.is_empty().then(PrivateNode::start).transpose()?;
    match &private_node {
        Some(node) => node.introduce_to(&mut program),
        None => _ = program.env("KERNWAY_NODES", nodes.join(",")),
    }
    let status = process::supervise(program)?;
    drop(private_node);
    recording.map(Recording::finish).transpose()?;
    Ok(status)
}
