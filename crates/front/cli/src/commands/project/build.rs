//! `project build`

use std::num::NonZeroUsize;
use std::path::{self, Path, PathBuf};
use std::thread;

use anyhow::Result;
use clap::Args;
use kernway_project::{Configuration, Kit, Plan, Progress, Project, Step, Target};
use kernway_toolchain::Toolchain;
use serde_json::json;

use super::{ProjectArgs, install_kit, warn};
use crate::terminal;

#[derive(Args)]
pub struct BuildArgs {
    #[command(flatten)]
    options: BuildOptions,
    /// Print the steps as commands, and run none
    #[arg(long, short = 'n')]
    dry_run: bool,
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
}

pub struct Build<'a> {
    pub configuration: &'a Configuration,
    pub plan: Plan,
    pub kit: Kit,
    toolchain: Toolchain,
    jobs: NonZeroUsize,
}

pub fn build(args: &BuildArgs) -> Result<()> {
    let project = args.options.project.open()?;
    let build = Build::plan(&project, &args.options)?;
    let ran = if args.dry_run { Vec::new() } else { build.execute()? };
    let plan = &build.plan;
    let text = |path: &Path| path.display().to_string();
    if args.options.project.json {
        let step = |step: &Step| {
            let ran = ran.iter().any(|it| it.output == step.output);
            json!({ "title": step.title, "command": step.command_line(), "output": text(&step.output), "ran": ran })
        };
        return terminal::print_json(&json!({
            "configuration": build.configuration.name,
            "folder": text(&plan.folder),
            "program": plan.program.as_deref().map(text),
            "containers": plan.containers.iter().map(|it| text(it)).collect::<Vec<_>>(),
            "steps": plan.steps.iter().map(step).collect::<Vec<_>>(),
        }));
    }
    if args.dry_run {
        return terminal::print(plan);
    }
    if ran.is_empty() {
        terminal::note(format!("{} is up to date", build.configuration.name));
    }
    plan.containers.iter().chain(&plan.program).try_for_each(|output| terminal::print(output.display()))
}

impl<'a> Build<'a> {
    pub fn plan(project: &'a Project, options: &BuildOptions) -> Result<Build<'a>> {
        let absolute = |folder: &Option<PathBuf>| folder.as_ref().map(path::absolute).transpose();
        let configuration = project.configuration(options.project.config.as_deref())?;
        let toolchain = Toolchain { hls_include: absolute(&options.hls_include)? };
        let kit = install_kit(&toolchain)?;
        let folder = project.build_folder(configuration, absolute(&options.build_dir)?);
        let plan = project.emulation_plan(configuration, &folder, &kit)?;
        warn(&plan.warnings);
        if configuration.target != Target::SoftwareEmulation {
            let (name, target) = (&configuration.name, configuration.target.name());
            terminal::note(format!(
                "configuration {name} asks for {target}, and is emulated; --target {target} uses the vendor's tools"
            ));
        }
        let jobs = options.jobs.or(thread::available_parallelism().ok()).unwrap_or(NonZeroUsize::MIN);
        Ok(Build { configuration, plan, kit, toolchain, jobs })
    }

    /// Gives the steps that were out of date.
    pub fn execute(&self) -> Result<Vec<&Step>> {
        let mut ran = Vec::new();
        self.plan.execute(&self.toolchain, self.jobs, |progress| match progress {
            Progress::Started(step) => {
                terminal::log(&step.title);
                ran.push(step);
            }
            Progress::Messages(messages) => terminal::log(&messages),
        })?;
        Ok(ran)
    }
}
