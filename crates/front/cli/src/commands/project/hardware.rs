//! `project package`, and `project build` and `run` with `--target hw` or `hw_emu`.

use std::ffi::OsString;
use std::path::{self, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use kernway_project::{
    Card, Configuration, Contents, HardwareBuild, HardwareOptions, Processor, Project, Step, Target, board_name,
};
use serde_json::json;

use super::build::{BuildArgs, BuildOptions, absolute, describe, print_outputs};
use super::{install_kit, warn};
use crate::{launch, terminal};

#[derive(Args)]
pub struct HardwareArgs {
    /// hw and hw_emu use the vendor's tools [default: sw_emu, and hw for package]
    #[arg(long, short, value_name = "T")]
    target: Option<TargetName>,
    /// The board: a platform's name, its .xpfm file or that file's folder [default: the project's]
    #[arg(long, value_name = "P")]
    platform: Option<String>,
    /// The board's libraries and headers, to build the host against [default: the project's]
    #[arg(long, value_name = "DIR")]
    sysroot: Option<PathBuf>,
    /// A folder with the card's boot files, such as fsbl.elf, u-boot.elf and image.ub [default: the platform's]
    #[arg(long, value_name = "DIR")]
    boot_files: Option<PathBuf>,
    /// A container for the card that the vendor's tools have built elsewhere; may be repeated
    #[arg(long, value_name = "FILE")]
    container: Vec<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "snake_case")]
enum TargetName {
    SwEmu,
    HwEmu,
    Hw,
}

impl HardwareArgs {
    /// The target, if it is one that needs the vendor's tools.
    pub fn real_target(&self) -> Option<Target> {
        match self.target? {
            TargetName::SwEmu => None,
            TargetName::HwEmu => Some(Target::HardwareEmulation),
            TargetName::Hw => Some(Target::Hardware),
        }
    }

    pub fn board(&self) -> Option<String> {
        self.platform.as_deref().map(|platform| board_name(platform).to_owned())
    }

    fn options(&self, package: bool) -> Result<HardwareOptions> {
        if matches!(self.target, Some(TargetName::SwEmu)) {
            bail!("a card is for hw or hw_emu\nleave --target out, or emulate with `kernway project run`");
        }
        Ok(HardwareOptions {
            target: self.real_target().unwrap_or(Target::Hardware),
            platform: self.platform.clone(),
            sysroot: absolute(&self.sysroot)?,
            boot_files: absolute(&self.boot_files)?,
            containers: self.container.iter().map(path::absolute).collect::<Result<_, _>>()?,
            package,
        })
    }
}

pub fn build(args: &BuildArgs, package: bool) -> Result<()> {
    let project = args.options.project.open()?;
    let (configuration, build) = plan(&project, &args.options, package)?;
    let only_prints = args.dry_run || !build.missing.is_empty();
    let (ran, contents) = if only_prints { (Vec::new(), None) } else { execute(&build, &args.options)? };
    let card = build.card.as_ref().zip(contents.as_ref());

    if args.options.project.json {
        let mut object = describe(configuration, &build.plan, &ran);
        object["missing"] = json!(build.missing);
        object["card"] = json!(card.map(|(card, Contents { files, lacks })| {
            let files: Vec<_> = files.iter().map(|file| file.display().to_string()).collect();
            json!({ "folder": card.folder.display().to_string(), "files": files, "lacks": lacks })
        }));
        terminal::print_json(&object)?;
    } else if only_prints {
        terminal::print(build.script())?;
    } else {
        if !package {
            print_outputs(configuration, &build.plan, &ran)?;
        }
        card.map_or(Ok(()), |(card, contents)| print_card(card, contents))?;
    }
    if args.dry_run {
        warn(&build.missing);
        return Ok(());
    }
    if only_prints && !package && build.card.is_some() {
        terminal::note("`kernway project package` lays out as much of the card as can be made here");
    }
    Ok(build.check_tools()?)
}

/// The vendor's runtime runs the program, on a card in this machine or in its simulator.
pub fn run(options: &BuildOptions, arguments: &[OsString]) -> Result<ExitCode> {
    if !options.hardware.container.is_empty() {
        bail!(
            "--container is for a card\nuse it with `kernway project package`, or give the program its path after --"
        );
    }
    let project = options.project.open()?;
    let (configuration, build) = plan(&project, options, false)?;
    if !build.missing.is_empty() {
        terminal::print(build.script())?;
    }
    build.check_tools()?;
    if build.processor != Processor::X86_64 {
        bail!("the program is for the board's Arm processor\n`kernway project package` lays out the card that runs it");
    }
    execute(&build, options)?;
    let (mut program, _) = project.stage(configuration, &build.plan, arguments)?;
    match options.hardware.real_target() {
        Some(Target::HardwareEmulation) => program.env("XCL_EMULATION_MODE", "hw_emu"),
        _ => program.env_remove("XCL_EMULATION_MODE"),
    };
    launch::supervise(program).map(launch::pass_on)
}

fn plan<'a>(project: &'a Project, options: &BuildOptions, package: bool) -> Result<(&'a Configuration, HardwareBuild)> {
    let hardware = options.hardware.options(package)?;
    let configuration = project.configuration_for(options.project.config.as_deref(), hardware.target)?;
    // Apart from emulation's folder, whose containers have the same names.
    let mut folder = options.folder(project, configuration)?.into_os_string();
    folder.push(format!(".{}", hardware.target.name()));
    let kit = install_kit(&options.toolchain()?)?;
    let build = project.hardware_build(configuration, folder.as_ref(), &kit, &hardware)?;
    warn(&build.plan.warnings);
    Ok((configuration, build))
}

fn execute<'a>(build: &'a HardwareBuild, options: &BuildOptions) -> Result<(Vec<&'a Step>, Option<Contents>)> {
    let ran = options.execute(&build.plan)?;
    build.check_results()?;
    Ok((ran, build.card.as_ref().map(Card::lay_out).transpose()?))
}

fn print_card(card: &Card, contents: &Contents) -> Result<()> {
    terminal::print(card.folder.display())?;
    contents.files.iter().try_for_each(|file| terminal::print(format!("  {}", file.display())))?;
    if !contents.lacks.is_empty() {
        terminal::print(format!("the card still lacks\n  {}", contents.lacks.join("\n  ")))?;
    }
    Ok(())
}
