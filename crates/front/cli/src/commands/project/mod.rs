//! `project`: SDx and Vitis projects, and makefiles that expect the vendor's tools.

mod build;
mod hardware;
mod run;
mod show;
mod stand_in;

use std::path::PathBuf;
use std::process::ExitCode;
use std::{env, fs};

use anyhow::{Context, Result, anyhow};
use clap::{Args, Subcommand};
use kernway_project::{Kit, KitParts, Project};
use kernway_toolchain::Toolchain;
use serde_json::json;

pub use stand_in::stand_in;

use crate::{launch, terminal};

#[derive(Subcommand)]
pub enum ProjectCommand {
    /// Print a project's settings, with what each does here
    Show(ProjectArgs),
    /// Build a project's containers and host program
    Build(build::BuildArgs),
    /// Build a project, and run its host program on an emulated board
    Run(run::RunArgs),
    /// Lay out the board's SD card, and list what it still lacks
    Package(build::BuildArgs),
    /// Write a kernway.toml that builds the same as the vendor's files
    Import(ProjectArgs),
    /// Make a small working project
    New {
        /// A new or empty folder
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// Run a command, such as make, with stand-ins for xocc, v++ and the rest, and an emulated board
    Env(run::EnvArgs),
}

#[derive(Args)]
pub struct ProjectArgs {
    /// A project's folder or its file [default: .]
    path: Option<PathBuf>,
    /// The configuration [default: all for show and import, else the first that suits emulation]
    #[arg(long, value_name = "NAME")]
    config: Option<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn project(command: ProjectCommand) -> Result<ExitCode> {
    if !matches!(command, ProjectCommand::Show(_) | ProjectCommand::Import(_) | ProjectCommand::New { .. }) {
        launch::require_linux("building or running a project")?;
    }
    match command {
        ProjectCommand::Show(args) => show::show(&args.open_chosen()?, args.json)?,
        ProjectCommand::Build(args) => build::build(&args)?,
        ProjectCommand::Package(args) => hardware::build(&args, true)?,
        ProjectCommand::Run(args) => return run::run(args),
        ProjectCommand::Env(args) => return run::env(args),
        ProjectCommand::Import(args) => match args.import()?.display() {
            file if args.json => terminal::print_json(&json!({ "file": file.to_string() }))?,
            file => terminal::print(file)?,
        },
        ProjectCommand::New { folder } => {
            kernway_project::create_project(&folder)?;
            terminal::note(format!("made a project; run it with `kernway project run {}`", folder.display()));
        }
    }
    Ok(ExitCode::SUCCESS)
}

impl ProjectArgs {
    fn open(&self) -> Result<Project> {
        let project = Project::open(self.path.as_deref().unwrap_or(".".as_ref()))?;
        warn(&project.warnings);
        Ok(project)
    }

    /// With only the configuration that was named, if one was.
    fn open_chosen(&self) -> Result<Project> {
        let mut project = self.open()?;
        if self.config.is_some() {
            project.configurations = vec![project.configuration(self.config.as_deref())?.clone()];
        }
        Ok(project)
    }

    fn import(&self) -> Result<PathBuf> {
        let mut project = self.open()?;
        if let Some(name) = &self.config {
            project.keep_only(name)?;
        }
        Ok(project.import()?)
    }
}

fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| terminal::warn(&anyhow!("{warning}")));
}

fn install_kit(toolchain: &Toolchain) -> Result<Kit> {
    Ok(Kit::install(KitParts {
        program: env::current_exe().and_then(fs::canonicalize).context("cannot tell where this program is")?,
        headers: kernway_board::HOST_HEADERS,
        hls_folders: toolchain.include_folders()?,
        // Building needs no driver where there is an ICD loader, and running says that it is missing.
        driver_folder: launch::library_folder().ok(),
    })?)
}
