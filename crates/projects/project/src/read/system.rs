//! A Vitis system: its host, link and kernel projects joined into one.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::origin::Origin;
use super::vendor::{self, Member, Role, VendorFile};
use super::{launch, project_files};
use crate::error::Result;
use crate::model::{Board, Configuration, Container, Project};
use crate::paths;

/// Completes the file that was opened with the other projects of its system.
pub fn assemble(opened: VendorFile) -> Result<Project> {
    let VendorFile { role, mut project, system, members } = opened;
    let mut workspace = Workspace { root: project.folder.clone(), files: BTreeMap::new(), warnings: Vec::new() };
    match role {
        Role::Whole => {}
        Role::Kernels => project.configurations.iter_mut().for_each(|it| it.host.sources = Some(Vec::new())),
        Role::System => workspace.join(&mut project, &members)?,
        Role::Host | Role::Link => match workspace.take(system.as_deref())? {
            Some(VendorFile { project: mut whole, members, .. }) => {
                workspace.join(&mut whole, &members)?;
                workspace.warnings.append(&mut whole.warnings);
                fill(&mut project.board, &whole.board);
                project.configurations = whole.configurations;
            }
            None if role == Role::Link => {
                for configuration in &mut project.configurations {
                    configuration.host.sources = Some(Vec::new());
                    workspace.find_kernels(&mut configuration.containers, &[], &configuration.name)?;
                }
            }
            None => {}
        },
    }
    for warning in workspace.warnings {
        if !project.warnings.contains(&warning) {
            project.warnings.push(warning);
        }
    }
    Ok(project)
}

/// The projects around the one that was opened, each read once.
struct Workspace {
    root: PathBuf,
    files: BTreeMap<String, Option<VendorFile>>,
    warnings: Vec<String>,
}

impl Workspace {
    fn join(&mut self, system: &mut Project, members: &[Vec<Member>]) -> Result<()> {
        let (root, folder) = (self.root.clone(), system.folder.clone());
        let origin = Origin { root, folder, name: system.name.clone(), location: None };
        for (configuration, members) in system.configurations.iter_mut().zip(members) {
            configuration.host.sources = Some(Vec::new());
            let mut program: Option<&str> = None;
            for member in members {
                let Some(file) = self.get(&member.name)? else { continue };
                let name = member.configuration.as_ref().unwrap_or(&configuration.name);
                let Ok(part) = file.project.configuration(Some(name)).cloned() else { continue };
                match (file.role, program) {
                    (Role::System | Role::Kernels, _) => {}
                    (Role::Link, _) => {
                        configuration.link_options.extend(part.link_options);
                        configuration.optimization = configuration.optimization.take().or(part.optimization);
                        configuration.containers.extend(part.containers);
                    }
                    (Role::Host | Role::Whole, Some(first)) => self.warnings.push(format!(
                        "the system has several programs: {first} is built, and {} if its own folder is opened",
                        member.name
                    )),
                    (Role::Host | Role::Whole, None) => {
                        program = Some(&member.name);
                        system.kind = file.project.kind;
                        fill(&mut system.board, &file.project.board);
                        adopt_program(configuration, part, file.role);
                        let arguments = launch::arguments(&origin, &member.name, &mut self.warnings);
                        configuration.host.arguments = arguments.or(configuration.host.arguments.take());
                    }
                }
            }
            configuration.kernel_debug |=
                self.find_kernels(&mut configuration.containers, members, &configuration.name)?;
        }
        Ok(())
    }

    /// Gives each kernel that a link project names its source and options. Says whether any is built for debugging.
    fn find_kernels(&mut self, containers: &mut [Container], members: &[Member], configuration: &str) -> Result<bool> {
        let mut debug = false;
        let kernels = containers.iter_mut().flat_map(|container| &mut container.kernels);
        for kernel in kernels.filter(|kernel| kernel.source.is_empty()) {
            let Some(name) = kernel.folder.clone() else { continue };
            let chosen = members.iter().find(|it| it.name == name).and_then(|it| it.configuration.as_deref());
            let Some(file) = self.get(&name)? else { continue };
            let Ok(part) = file.project.configuration(chosen.or(Some(configuration))) else { continue };
            let mut offered = part.containers.iter().flat_map(|container| &container.kernels);
            let Some(found) = offered.find(|it| it.name == kernel.name) else { continue };
            kernel.source = found.source.clone();
            kernel.folder = found.folder.clone();
            kernel.place = found.place.clone();
            kernel.max_memory_ports |= found.max_memory_ports;
            kernel.options = [&part.kernel_options[..], &found.options, &kernel.options].concat();
            debug |= part.kernel_debug;
        }
        Ok(debug)
    }

    fn take(&mut self, name: Option<&str>) -> Result<Option<VendorFile>> {
        let Some(name) = name else { return Ok(None) };
        self.get(name)?;
        Ok(self.files.remove(name).flatten().filter(|file| file.role == Role::System))
    }

    fn get(&mut self, name: &str) -> Result<Option<&VendorFile>> {
        if !self.files.contains_key(name) {
            let mut file = locate(&self.root, name).map(|file| vendor::read(&file, Some(&self.root))).transpose()?;
            match &mut file {
                Some(file) => self.warnings.append(&mut file.project.warnings),
                None => self.warnings.push(format!("the project {name} is not beside {}", self.root.display())),
            }
            self.files.insert(name.to_owned(), file);
        }
        Ok(self.files[name].as_ref())
    }
}

/// A project is in a folder with its name, or has a file with its name, beside `root` or inside it.
fn locate(root: &Path, name: &str) -> Option<PathBuf> {
    let name = paths::as_file_name(name);
    let places = || root.parent().into_iter().chain([root]);
    let vendor_files = |folder: PathBuf| project_files(&folder).into_iter().filter(|file| !super::is_manifest(file));
    let in_named_folder = places().flat_map(|place| vendor_files(paths::join_ignoring_case(place, &name))).next();
    let has_name = |file: &PathBuf| file.file_stem().is_some_and(|stem| stem.eq_ignore_ascii_case(&name));
    in_named_folder.or_else(|| places().flat_map(paths::entries).flat_map(vendor_files).find(has_name))
}

fn adopt_program(system: &mut Configuration, program: Configuration, role: Role) {
    if role == Role::Whole {
        let (name, sd_card) = (system.name.clone(), system.sd_card.or(program.sd_card));
        *system = Configuration { name, sd_card, ..program };
    } else {
        system.host = program.host;
        system.toolchain = program.toolchain;
    }
}

fn fill(board: &mut Board, other: &Board) {
    for (field, value) in [
        (&mut board.uid, &other.uid),
        (&mut board.system_configuration, &other.system_configuration),
        (&mut board.os, &other.os),
        (&mut board.cpu, &other.cpu),
        (&mut board.cpu_instance, &other.cpu_instance),
        (&mut board.sysroot, &other.sysroot),
        (&mut board.linux_image, &other.linux_image),
        (&mut board.root_file_system, &other.root_file_system),
    ] {
        *field = field.take().or_else(|| value.clone());
    }
}
