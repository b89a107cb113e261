//! Builds for a real board: the vendor's tools make the containers, and a cross compiler makes the host.

mod host;
mod kernels;
mod options;
mod platform;
mod sdsoc;
mod tools;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, mem};

pub(crate) use tools::find_program;

use crate::card::Card;
use crate::error::{Error, Place, Result};
use crate::kit::Kit;
use crate::model::{Configuration, Kind, Processor, Project, Target};
use crate::plan::{Action, Plan, Step, shell_line};
use crate::sources::HostSources;
use platform::Platform;
use tools::VendorTool;

/// What the user adds to the project's file. Paths are absolute.
#[derive(Clone, Debug, Default)]
pub struct HardwareOptions {
    pub target: Target,
    /// A platform's name, its `.xpfm` file, or that file's folder.
    pub platform: Option<String>,
    pub sysroot: Option<PathBuf>,
    /// A folder that takes the place of the platform's boot files.
    pub boot_files: Option<PathBuf>,
    /// Containers that were built elsewhere.
    pub containers: Vec<PathBuf>,
    /// Asks for a card whatever the file says, with as much as can be made here.
    pub package: bool,
}

pub struct HardwareBuild {
    pub plan: Plan,
    /// Why the plan cannot be carried out on this machine, each with its remedy.
    pub missing: Vec<String>,
    pub processor: Processor,
    /// To be laid out once the plan has been carried out.
    pub card: Option<Card>,
}

/// What all the parts of one build's plan are decided from.
pub(crate) struct Context<'a> {
    pub project: &'a Project,
    pub configuration: &'a Configuration,
    pub options: &'a HardwareOptions,
    pub sources: HostSources,
    pub platform: Platform,
    pub processor: Processor,
    pub wants_card: bool,
    /// `None` where no step needs one, or a card has to do without.
    pub tool: Option<VendorTool>,
}

impl Project {
    /// The configuration with this name. Without a name, the first with something to build for `target`.
    pub fn configuration_for(&self, name: Option<&str>, target: Target) -> Result<&Configuration> {
        let unfitness = |it: &&Configuration| {
            let has_kernels = it.containers.iter().any(|container| !container.kernels.is_empty());
            (!has_kernels && it.accelerators.is_empty(), it.target != target)
        };
        let fittest = self.configurations.iter().min_by_key(unfitness).filter(|_| name.is_none());
        fittest.map_or_else(|| self.configuration(name), Ok)
    }

    /// Builds `configuration` in `folder`, an absolute path, for the board.
    pub fn hardware_build(
        &self,
        configuration: &Configuration,
        folder: &Path,
        kit: &Kit,
        options: &HardwareOptions,
    ) -> Result<HardwareBuild> {
        self.check_containers(configuration)?;
        let context = Context::new(self, configuration, options)?;
        let mut build =
            HardwareBuild { plan: Plan::new(folder), missing: Vec::new(), processor: context.processor, card: None };
        context.note_absences(&mut build);
        // The host comes first: its mistakes show in seconds, and a bitstream takes hours.
        match &context.tool {
            Some(tool) if self.kind == Kind::Sdsoc => sdsoc::add_program(&context, tool, &mut build.plan),
            _ if context.sources.files.is_empty() => {}
            None if self.kind == Kind::Sdsoc => {
                build.plan.within("software", |plan| host::add_program(&context, kit, plan, &mut build.missing))?;
            }
            _ => host::add_program(&context, kit, &mut build.plan, &mut build.missing)?,
        }
        if let Some(tool) = context.tool.as_ref().filter(|_| self.kind.has_containers()) {
            kernels::add_containers(&context, tool, &mut build.plan)?;
        }
        if context.wants_card {
            build.card = Some(Card::plan(&context, &mut build.plan)?);
        }
        Ok(build)
    }
}

impl<'a> Context<'a> {
    fn new(project: &'a Project, configuration: &'a Configuration, options: &'a HardwareOptions) -> Result<Self> {
        let sources = HostSources::find(project, configuration)?;
        if sources.files.is_empty() && configuration.containers.is_empty() {
            return Err(configuration
                .place
                .error(format!("there is no C or C++ source in {}", sources.folder.display())));
        }
        let tool = VendorTool::for_kind(project.kind);
        let platform = Platform::find(project, options.platform.as_deref())?;
        let processor = platform.processor(project, configuration);
        // SDSoC makes a card unless told not to, and so does Vitis for a board that boots from one.
        let usually = project.kind != Kind::Software && processor != Processor::X86_64 && !sources.files.is_empty();
        let wants_card = options.package || !options.containers.is_empty() || configuration.sd_card.unwrap_or(usually);
        let mut context = Context { project, configuration, options, sources, platform, processor, wants_card, tool };
        let has_containers = project.kind.has_containers()
            && configuration.containers.iter().all(|container| context.given_container(&container.name).is_some());
        context.tool.take_if(|tool| has_containers || options.package && tool.program.is_none());
        Ok(context)
    }

    fn note_absences(&self, build: &mut HardwareBuild) {
        let absence = self.platform.absence();
        let Some(tool) = &self.tool else {
            // The build can do without, but the user may have mistyped the name.
            build.plan.warnings.extend(absence.filter(|_| self.options.platform.is_some()));
            return;
        };
        if tool.program.is_some() {
            // The tool has places of its own to look in.
            build.plan.warnings.extend(absence);
        } else {
            build.missing.extend([tool.absence()].into_iter().chain(absence));
        }
    }

    /// The container that the user gave under this name; for a project with one, under any name.
    pub fn given_container(&self, name: &str) -> Option<&'a PathBuf> {
        match &self.options.containers[..] {
            [only] if self.configuration.containers.len() == 1 => Some(only),
            given => given.iter().find(|file| file.file_stem().is_some_and(|stem| stem == name)),
        }
    }

    pub fn is_bare_metal(&self) -> bool {
        let os = self.project.board.os.as_ref().or(self.platform.system.os.as_ref());
        os.is_some_and(|os| !os.to_ascii_lowercase().contains("linux"))
    }

    /// A path of the project's board, if it is on this machine.
    pub fn existing(&self, path: &Option<String>) -> Option<PathBuf> {
        path.as_ref().map(|path| self.project.resolve(path)).filter(|path| path.exists())
    }
}

impl HardwareBuild {
    /// The plan as a script for a shell on a machine that has the tools.
    pub fn script(&self) -> String {
        let folders: BTreeSet<_> = self.plan.steps.iter().filter_map(|step| step.output.parent()).collect();
        let make: Vec<OsString> = words(["mkdir", "-p"]).into_iter().chain(folders.iter().map(Into::into)).collect();
        let enter = shell_line(&["cd".into(), self.plan.folder.clone().into()]);
        format!("{}\n{enter}\n{}", shell_line(&make), self.plan)
    }

    /// After the plan: a tool can end well with no result, or be a script around Kernway's stand-in.
    pub fn check_results(&self) -> Result<()> {
        for file in &self.plan.containers {
            let refusal = |cause: &str| Place::whole(file).error(cause);
            let bytes = fs::read(file).map_err(|_| refusal("the vendor's tool ended without making this container"))?;
            if kernway_container::Container::read(&bytes).is_ok_and(|it| it.emulation.is_some()) {
                let _ = fs::remove_file(file);
                return Err(refusal("this is an emulation container, so the tool on the PATH is not the vendor's"));
            }
        }
        Ok(())
    }

    /// Refuses if the plan cannot be carried out here.
    pub fn check_tools(&self) -> Result<()> {
        match &self.missing[..] {
            [] => Ok(()),
            missing => Err(Error::new(format!("cannot build for the board on this machine\n{}", missing.join("\n")))),
        }
    }
}

pub(crate) fn words<const N: usize>(words: [&str; N]) -> Vec<OsString> {
    words.map(OsString::from).into()
}

impl Plan {
    /// Adds steps that write only under `name`, so that they cannot replace what took the vendor's tools hours.
    pub(crate) fn within<T>(&mut self, name: &str, add: impl FnOnce(&mut Plan) -> T) -> T {
        let inner = self.folder.join(name);
        let outer = mem::replace(&mut self.folder, inner);
        let added = add(self);
        self.folder = outer;
        added
    }

    /// `output` is relative to the plan's folder. Gives it as an absolute path.
    pub(crate) fn add_command(
        &mut self,
        title: String,
        line: Vec<OsString>,
        inputs: Vec<PathBuf>,
        output: &str,
    ) -> PathBuf {
        self.add(title, Action::Command { line, dependency_file: None }, inputs, output)
    }

    pub(crate) fn add_file(&mut self, output: &str, content: String) -> PathBuf {
        self.add(format!("write {output}"), Action::Write(content), Vec::new(), output)
    }

    fn add(&mut self, title: String, action: Action, inputs: Vec<PathBuf>, output: &str) -> PathBuf {
        let output = self.folder.join(output);
        self.steps.push(Step { title, action, inputs, output: output.clone(), place: Place::default() });
        output
    }
}
