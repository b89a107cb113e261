//! The plan that needs no vendor tool.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use kernway_toolchain::{BankConnection, Compile, ComputeUnits, Link, Port};

use super::host::{HostBuild, HostToolchain};
use super::{Action, Plan, Step};
use crate::error::{Place, Result};
use crate::flags::Flags;
use crate::kit::Kit;
use crate::model::{Configuration, Container, Kernel, Project};
use crate::paths;
use crate::scan::Scan;
use crate::sources::{Headers, HostSources, missing_source};

impl Project {
    /// Builds `configuration` in `folder`, an absolute path, for this machine.
    pub fn emulation_plan(&self, configuration: &Configuration, folder: &Path, kit: &Kit) -> Result<Plan> {
        self.check_containers(configuration)?;
        let mut plan = Plan::new(folder);
        let sources = HostSources::find(self, configuration)?;
        // The host's sources take longest to compile, so they start first.
        if !sources.files.is_empty() {
            let toolchain = HostToolchain::native(kit);
            HostBuild { project: self, configuration, sources: &sources, toolchain: &toolchain }.add_to(&mut plan);
        } else if configuration.containers.is_empty() {
            let folder = sources.folder.display();
            return Err(configuration.place.error(format!("there is no C or C++ source in {folder}")));
        }
        for container in &configuration.containers {
            self.add_container(configuration, container, &mut plan)?;
        }
        Ok(plan)
    }

    /// Refuses what no tool could build: no containers, an empty one, a name used twice, a missing source.
    pub(crate) fn check_containers(&self, configuration: &Configuration) -> Result<()> {
        if self.kind.has_containers() && configuration.containers.is_empty() {
            let others = self.configurations.iter().filter(|it| !it.containers.is_empty());
            let remedy = match others.map(|it| it.name.as_str()).collect::<Vec<_>>().join(" or ") {
                none if none.is_empty() => "add one in the kernway.toml that `kernway project import` writes".into(),
                names => format!("choose one that has some: --config {names}"),
            };
            let name = &configuration.name;
            return Err(configuration.place.error(format!("configuration {name} has no containers\n{remedy}")));
        }
        let mut containers = BTreeSet::new();
        for Container { name, kernels, place, .. } in &configuration.containers {
            if !containers.insert(paths::as_file_name(name)) {
                return Err(place.error(format!("there are two containers named {name}")));
            }
            if kernels.is_empty() {
                return Err(place.error(format!("container {name} has no kernels\nadd one, or remove the container")));
            }
            let mut names = BTreeSet::new();
            for kernel in kernels {
                if !names.insert(paths::as_file_name(&kernel.name)) {
                    return Err(kernel.place.error(format!("container {name} has two kernels named {}", kernel.name)));
                }
                self.kernel_source(kernel)?;
            }
        }
        Ok(())
    }

    pub(crate) fn kernel_source(&self, kernel: &Kernel) -> Result<PathBuf> {
        let Kernel { name, source, folder, place, .. } = kernel;
        let file = self.resolve_in(folder.as_deref(), source);
        match folder {
            Some(project) if source.is_empty() => Err(place.error(format!(
                "kernel {name} should come from the project {project}, which is missing or lacks it\n\
                 put that project's folder beside this one"
            ))),
            None if source.is_empty() => Err(place.error(format!("kernel {name} has no source file"))),
            _ if !file.is_file() => Err(missing_source(place, &format!("kernel {name}"), source, &file)),
            _ => Ok(file),
        }
    }

    pub(crate) fn add_container(
        &self,
        configuration: &Configuration,
        container: &Container,
        plan: &mut Plan,
    ) -> Result<()> {
        let name = paths::as_file_name(&container.name);
        let mut objects = Vec::new();
        for kernel in &container.kernels {
            let output = plan.folder.join("kernels").join(&name).join(paths::as_file_name(&kernel.name) + ".xo");
            objects.push(output.clone());
            self.add_kernel(configuration, kernel, output, plan)?;
        }

        let options = [&configuration.link_options[..], &container.options].concat();
        let mut link = self.flags(&options, &container.place, plan)?.link;
        for kernel in container.kernels.iter().filter(|kernel| !kernel.compute_units.is_empty()) {
            add_compute_units(kernel, &mut link);
        }
        let output = plan.folder.join(format!("{name}.xclbin"));
        let link = Link { objects: objects.clone(), platform: self.platform.clone(), output: output.clone(), ..link };
        plan.containers.push(output.clone());
        let (title, place) = (format!("link {name}.xclbin"), container.place.clone());
        plan.steps.push(Step { title, action: Action::LinkContainer(link), inputs: objects, output, place });
        Ok(())
    }

    fn add_kernel(
        &self,
        configuration: &Configuration,
        kernel: &Kernel,
        output: PathBuf,
        plan: &mut Plan,
    ) -> Result<()> {
        let source = self.kernel_source(kernel)?;
        let options = [&configuration.kernel_options[..], &kernel.options].concat();
        let flags = self.flags(&options, &kernel.place, plan)?;
        let mut job = flags.compile_job(Some(&kernel.name));
        job.include_folders.extend(source.parent().map(Path::to_owned));
        let mut headers = Headers::default();
        headers.follow(&source, &Scan::of(&source), &job.include_folders)?;
        let forwarding = output.with_extension("include");
        let mut inputs = plan.forward_headers(&headers, &forwarding);
        job.include_folders.extend((!inputs.is_empty()).then_some(forwarding));

        let sources = [vec![source], flags.inputs].concat();
        inputs.extend(sources.iter().cloned());
        let debug = job.debug || configuration.kernel_debug;
        let job = Compile { sources, debug, output: output.clone(), ..job };
        let (title, place) = (format!("compile kernel {} in {}", kernel.name, kernel.source), kernel.place.clone());
        plan.steps.push(Step { title, action: Action::CompileKernel(job), inputs, output, place });
        Ok(())
    }

    fn flags(&self, options: &[String], place: &Place, plan: &mut Plan) -> Result<Flags> {
        let mut flags = Flags::default();
        flags.parse(options, &|path| self.resolve(path)).map_err(|error| place.error(error))?;
        if let Some(stray) = flags.inputs.iter().find(|input| !input.is_file()) {
            let stray = paths::spell(&self.folder, stray);
            let cause = format!("{stray:?} in the options is neither an option nor a file");
            return Err(
                place.error(format!("{cause}\noptions are arguments for the compiler, and no shell reads them"))
            );
        }
        plan.warnings.extend(flags.warnings.iter().map(|warning| format!("{place}: {warning}")));
        Ok(flags)
    }
}

/// An `--nk` among the options wins over the file's units, as the later of two flags does.
fn add_compute_units(kernel: &Kernel, link: &mut Link) {
    if link.compute_units.iter().any(|units| units.kernel == kernel.name) {
        return;
    }
    let names: Vec<_> = kernel.compute_units.iter().map(|unit| unit.name.clone()).collect();
    link.compute_units.push(ComputeUnits { kernel: kernel.name.clone(), count: names.len(), names });
    for unit in &kernel.compute_units {
        link.banks.extend(unit.memory.iter().map(|(argument, bank)| BankConnection {
            port: Port { unit: unit.name.clone(), name: argument.clone() },
            bank: bank.clone(),
        }));
    }
}

impl Plan {
    pub(crate) fn new(folder: &Path) -> Plan {
        let folder = folder.to_owned();
        Plan { folder, steps: Vec::new(), containers: Vec::new(), program: None, warnings: Vec::new() }
    }

    /// Adds steps that give each misspelled header a file in `folder` under that spelling. Gives those files.
    pub(super) fn forward_headers(&mut self, headers: &Headers, folder: &Path) -> Vec<PathBuf> {
        let forward = |(name, header): (&String, &PathBuf)| {
            let (title, output) = (format!("find {name} as {}", paths::file_name(header)), folder.join(name));
            let action = Action::Write(format!("#include \"{}\"\n", header.display()));
            self.steps.push(Step {
                title,
                action,
                inputs: Vec::new(),
                output: output.clone(),
                place: Place::default(),
            });
            output
        };
        headers.misspelled.iter().map(forward).collect()
    }
}
