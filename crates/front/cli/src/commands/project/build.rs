//! `project build`

use std::num::NonZeroUsize;
use std::path::{self, Path, PathBuf};
use std::thread;

use anyhow::Result;
use clap::Args;
use kernway_project::{Configuration, Kit, Plan, Progress, Project, Step, Target};
use kernway_toolchain::Toolchain;
use serde_json::{Value, json};

use super::hardware::{self, HardwareArgs};
use super::{ProjectArgs, install_kit, warn};
use crate::terminal;

#[derive(Args)]
pub struct BuildArgs {
    #[command(flatten)]
    pub options: BuildOptions,
    /// Print the steps as commands, and run none
    #[arg(long, short = 'n')]
    pub dry_run: bool,
}

#[derive(Args)]
pub struct BuildOptions {
    #[command(flatten)]
    pub project: ProjectArgs,
    /// Where each configuration gets its folder [default: kernway-build in the project's folder]
    #[arg(long, value_name = "DIR")]
    build_dir: Option<PathBuf>,
    /// How many steps run at once [default: the cores that this process may use]
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// The folder of ap_int.h [default: KERNWAY_HLS_INCLUDE, a Vitis installation, or the hls4ml package]
    #[arg(long, value_name = "DIR")]
    hls_include: Option<PathBuf>,
    #[command(flatten)]
    pub hardware: HardwareArgs,
}

pub struct Build<'a> {
    pub configuration: &'a Configuration,
    pub plan: Plan,
    pub kit: Kit,
    options: &'a BuildOptions,
}

pub fn build(args: &BuildArgs) -> Result<()> {
    if args.options.hardware.real_target().is_some() {
        return hardware::build(args, false);
    }
    let project = args.options.open()?;
    let build = Build::plan(&project, &args.options)?;
    let ran = if args.dry_run { Vec::new() } else { build.execute()? };
    let plan = &build.plan;
    if args.options.project.json {
        return terminal::print_json(&describe(build.configuration, plan, &ran));
    }
    if args.dry_run {
        return terminal::print(plan);
    }
    print_outputs(build.configuration, plan, &ran)
}

pub fn describe(configuration: &Configuration, plan: &Plan, ran: &[&Step]) -> Value {
    let text = |path: &Path| path.display().to_string();
    let step = |step: &Step| {
        let ran = ran.iter().any(|it| it.output == step.output);
        json!({ "title": step.title, "command": step.command_line(), "output": text(&step.output), "ran": ran })
    };
    json!({
        "configuration": configuration.name,
        "folder": text(&plan.folder),
        "program": plan.program.as_deref().map(text),
        "containers": plan.containers.iter().map(|it| text(it)).collect::<Vec<_>>(),
        "steps": plan.steps.iter().map(step).collect::<Vec<_>>(),
    })
}

pub fn print_outputs(configuration: &Configuration, plan: &Plan, ran: &[&Step]) -> Result<()> {
    if ran.is_empty() {
        terminal::note(format!("{} is up to date", configuration.name));
    }
    plan.containers.iter().chain(&plan.program).try_for_each(|output| terminal::print(output.display()))
}

pub fn absolute(path: &Option<PathBuf>) -> Result<Option<PathBuf>> {
    Ok(path.as_ref().map(path::absolute).transpose()?)
}

impl BuildOptions {
    /// The project, for emulation: `--platform` only names the device.
    pub fn open(&self) -> Result<Project> {
        let mut project = self.project.open()?;
        project.platform = self.hardware.board().unwrap_or(project.platform);
        Ok(project)
    }

    pub fn folder(&self, project: &Project, configuration: &Configuration) -> Result<PathBuf> {
        Ok(project.build_folder(configuration, absolute(&self.build_dir)?))
    }

    pub fn toolchain(&self) -> Result<Toolchain> {
        Ok(Toolchain { hls_include: absolute(&self.hls_include)? })
    }

    /// Gives the steps that were out of date.
    pub fn execute<'p>(&self, plan: &'p Plan) -> Result<Vec<&'p Step>> {
        let jobs = self.jobs.or(thread::available_parallelism().ok()).unwrap_or(NonZeroUsize::MIN);
        let mut ran = Vec::new();
        plan.execute(&self.toolchain()?, jobs, |progress| match progress {
            Progress::Started(step) => {
                terminal::log(&step.title);
                ran.push(step);
            }
            Progress::Messages(messages) => terminal::log(&messages),
        })?;
        Ok(ran)
    }
}

impl<'a> Build<'a> {
    pub fn plan(project: &'a Project, options: &'a BuildOptions) -> Result<Build<'a>> {
        let configuration = project.configuration(options.project.config.as_deref())?;
        let kit = install_kit(&options.toolchain()?)?;
        let plan = project.emulation_plan(configuration, &options.folder(project, configuration)?, &kit)?;
        warn(&plan.warnings);
        if configuration.target != Target::SoftwareEmulation {
            let (name, target) = (&configuration.name, configuration.target.name());
            terminal::note(format!(
                "configuration {name} asks for {target}, and is emulated; --target {target} uses the vendor's tools"
            ));
        }
        Ok(Build { configuration, plan, kit, options })
    }

    pub fn execute(&self) -> Result<Vec<&Step>> {
        self.options.execute(&self.plan)
    }
}
