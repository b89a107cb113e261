//! Running any program under Kernway's OpenCL driver, as `exec`, `project run` and `project env` do.

mod device;
mod driver;
mod loader;
mod private_node;
mod process;

use std::process::{Command, ExitStatus};

use anyhow::Result;

pub use device::OpenClDevice;
pub use driver::{DRIVER, ICD_FILE, find_driver, library_folder, write_icd_file};
pub use process::{pass_on, private_folder, require_linux, supervise};

use crate::link_args::{LinkArgs, NodeArgs};
use crate::slurm::JobNodes;
use crate::trace::{Recording, TraceOutputs};
use private_node::PrivateNode;

#[derive(Default)]
pub struct Options {
    /// With none named here or in the environment, the program gets a private node on this machine.
    pub nodes: NodeArgs,
    pub link: LinkArgs,
    /// The device behind the board. It takes the place of `nodes`.
    pub device: Option<OpenClDevice>,
    /// The program is traced if any file is named here.
    pub trace: TraceOutputs,
}

/// Runs `program`, with the arguments, variables and working folder that it was given, until it ends.
///
/// Call it from the main thread: the program and a private node die with the thread that started them.
pub fn run(mut program: Command, options: &Options) -> Result<ExitStatus> {
    let mut link = options.link.options()?;
    let mut nodes = match &options.device {
        Some(device) => {
            program
                .env("KERNWAY_BOARD_DEVICE", device.index.map_or("cpu".to_owned(), |index| format!("opencl:{index}")));
            device.node.iter().cloned().collect()
        }
        None if options.nodes.are_slurms() => Vec::new(),
        None => options.nodes.addresses()?,
    };
    driver::make_the_only_platform(&mut program)?;
    let recording = Recording::start(&options.trace, &mut program)?;
    let may_use_job = options.device.is_none() || nodes.iter().any(JobNodes::may_hold);
    let job = (may_use_job && options.nodes.are_slurms()).then(JobNodes::start).transpose()?;
    if let Some(job) = &job
        && let Some(own) = nodes.first().map_or(Some(job.addresses()), |named| Some(vec![job.find(named)?]))
    {
        (nodes, link.key_file) = (own, Some(job.key_file.clone()));
    }
    let private_node = nodes.is_empty().then(|| PrivateNode::start(link.key_file.as_deref())).transpose()?;
    if let Some(node) = &private_node {
        // So that the board, if it finds no device, blames this machine and not a node that the user named.
        program.env("KERNWAY_NODE_IS_PRIVATE", "1");
        nodes.push(node.address.parse()?);
        link.key_file = Some(node.key_file.clone());
    }
    let nodes: Vec<_> = nodes.iter().map(ToString::to_string).collect();
    program.env("KERNWAY_NODES", nodes.join(",")).envs(link.variables());

    let status = process::supervise(program)?;
    drop((private_node, job));
    recording.map(Recording::finish).transpose()?;
    Ok(status)
}
