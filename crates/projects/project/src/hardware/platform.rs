//! Finding a platform's `.xpfm` file, and reading what it says of the board's software.

use std::ffi::OsString;
use std::path::{self, Path, PathBuf};

use super::tools;
use crate::error::{Error, Result};
use crate::model::{Board, Configuration, Processor, Project, board_name};
use crate::paths;
use crate::read::xml::{Element, Xml};

/// Enough for `NAME/export/NAME/NAME.xpfm`, where the vendor's IDE leaves a platform.
const SEARCH_DEPTH: usize = 4;

/// In the names of cards that go into an x86-64 machine.
const PCIE_SIGNS: [&str; 3] = ["dma", "dynamic", "xpr"];

pub struct Platform {
    pub name: String,
    pub file: Option<PathBuf>,
    pub system: System,
    /// What a tool is given if there is no file.
    spelled: String,
    /// Whether the user named another board than the project's, whose settings then say nothing.
    is_other: bool,
}

/// One of a platform's system configurations.
#[derive(Default)]
pub struct System {
    pub name: Option<String>,
    pub os: Option<String>,
    /// What the paths in `boot_description` are relative to.
    pub folder: PathBuf,
    /// A `.bif` file with placeholders.
    pub boot_description: Option<PathBuf>,
    /// Holds what is copied to every card.
    pub image_folder: Option<PathBuf>,
    /// Holds the bitstream of the platform with nothing added.
    pub prebuilt_folder: Option<PathBuf>,
    cpu: Option<String>,
}

impl Platform {
    /// `chosen` is the user's, and takes the place of the project's.
    pub fn find(project: &Project, chosen: Option<&str>) -> Result<Platform> {
        let Board { file: own_file, uid, .. } = &project.board;
        let file = match chosen {
            Some(path) if path.contains('/') || board_name(path) != path => Some(at_path(path)?),
            Some(name) => at_path(name).ok().or_else(|| search(&names_in(name))),
            None => {
                let own = own_file.as_ref().map(|file| project.resolve(file)).filter(|file| file.is_file());
                let names = [vec![project.platform.clone()], uid.as_deref().map(names_in).unwrap_or_default()];
                own.or_else(|| search(&names.concat()))
            }
        };
        let name = match (&file, chosen) {
            (Some(file), Some(_)) => board_name(paths::file_name(file)),
            _ => chosen.unwrap_or(&project.platform),
        };
        let is_custom = chosen.is_none() && uid.as_ref().is_some_and(|uid| uid.ends_with("(custom)"));
        let spelled = own_file.as_deref().filter(|_| is_custom).unwrap_or(name).replace('\\', "/");
        let is_other = !name.eq_ignore_ascii_case(&project.platform);
        let system = file.as_deref().map(|file| read_system(file, &project.board, is_other)).transpose()?;
        Ok(Platform { name: name.to_owned(), system: system.unwrap_or_default(), file, spelled, is_other })
    }

    /// For `--platform`. As in the vendor's makefiles, a platform that came with the tools goes by its name.
    pub fn argument(&self) -> OsString {
        let is_built_in = |file: &Path| tools::installations().iter().any(|it| file.starts_with(it.join("platforms")));
        match &self.file {
            Some(file) if is_built_in(file) => board_name(paths::file_name(file)).into(),
            Some(file) => file.into(),
            None => self.spelled.clone().into(),
        }
    }

    /// For `-sds-pf`, which takes the file's folder.
    pub fn folder_argument(&self) -> OsString {
        let argument = PathBuf::from(self.argument());
        argument.parent().filter(|_| paths::has_extension(&argument, &["xpfm"])).unwrap_or(&argument).into()
    }

    pub fn absence(&self) -> Option<String> {
        let remedy = "name it with --platform, or add its folder to PLATFORM_REPO_PATHS";
        self.file.is_none().then(|| format!("the platform file {}.xpfm is missing: {remedy}", self.name))
    }

    /// The toolchain that the project names for this board decides; else the platform; else the other settings.
    pub fn processor(&self, project: &Project, configuration: &Configuration) -> Processor {
        let board = Board { cpu: self.system.cpu.clone(), ..Board::default() };
        let own = Project { platform: self.name.clone(), board, ..Project::default() };
        let own = own.processor(&Configuration::default());
        let is_known = own != Processor::X86_64 || PCIE_SIGNS.iter().any(|sign| self.name.contains(sign));
        let decides = self.is_other || configuration.toolchain.is_none() && self.system.cpu.is_some();
        if is_known && decides { own } else { project.processor(configuration) }
    }
}

fn at_path(spelled: &str) -> Result<PathBuf> {
    let path = path::absolute(spelled).map_err(Error::new)?;
    let inside = || files_under(&path, SEARCH_DEPTH).into_iter().next();
    let file = if path.is_file() { Some(path.clone()) } else { inside() };
    file.ok_or_else(|| Error::new(format!("there is no platform at {spelled}\nname an .xpfm file or its folder")))
}

/// The file names that a `platformUID`, which is `VENDOR:BOARD:NAME:VERSION`, can stand for.
fn names_in(uid: &str) -> Vec<String> {
    let uid = uid.trim_end_matches("(custom)");
    let name = uid.split(':').nth(2).filter(|name| !name.is_empty());
    [uid.to_owned(), uid.replace([':', '.'], "_")].into_iter().chain(name.map(str::to_owned)).collect()
}

fn search(names: &[String]) -> Option<PathBuf> {
    let installed = tools::installations().into_iter().flat_map(|it| [it.join("platforms"), it.join("base_platforms")]);
    let folders = tools::folders_in("PLATFORM_REPO_PATHS").into_iter().chain(installed);
    let files: Vec<_> =
        folders.chain(["/opt/xilinx/platforms".into()]).flat_map(|it| files_under(&it, SEARCH_DEPTH)).collect();
    let named = |name: &String| files.iter().find(|file| board_name(paths::file_name(file)).eq_ignore_ascii_case(name));
    path::absolute(names.iter().find_map(named)?).ok()
}

/// A platform's own folders are not entered.
fn files_under(folder: &Path, depth: usize) -> Vec<PathBuf> {
    let (files, others): (Vec<_>, Vec<_>) =
        paths::entries(folder).into_iter().partition(|entry| paths::has_extension(entry, &["xpfm"]));
    match files.is_empty() && depth > 1 {
        true => others.iter().flat_map(|entry| files_under(entry, depth - 1)).collect(),
        false => files,
    }
}

/// The configuration that `sysConfig` names; without one, the first for the project's `os`, or else the default.
fn read_system(platform_file: &Path, board: &Board, is_other: bool) -> Result<System> {
    let folder = paths::join_ignoring_case(platform_file.parent().unwrap_or(platform_file), "sw");
    let Some(file) = paths::entries(&folder).into_iter().find(|file| paths::has_extension(file, &["spfm"])) else {
        return Ok(System { folder, ..System::default() });
    };
    let xml = Xml::read(&file, &["platform"], &mut Vec::new())?;
    let document = xml.parse()?;
    let top = xml.root(&document);
    let first = |parent: Element, element, key| parent.descendants(element).find_map(|it| it.qualified(key));
    let systems = top.descendants("configuration").map(|it| {
        let path = |element, key| first(it, element, key).map(|path| paths::join_ignoring_case(&folder, &path));
        System {
            name: it.qualified("name"),
            os: first(it, "os", "name"),
            folder: folder.clone(),
            boot_description: path("image", "bif"),
            image_folder: path("image", "imageData"),
            prebuilt_folder: path("prebuilt", "data"),
            cpu: first(it, "processorGroup", "cpuType"),
        }
    });
    let mut systems: Vec<_> = systems.collect();
    let same = |a: &Option<String>, b: &Option<String>| {
        a.as_ref().zip(b.as_ref()).is_some_and(|(a, b)| a.eq_ignore_ascii_case(b))
    };
    let default = first(top, "systemConfigurations", "defaultConfiguration");
    let wanted = &board.system_configuration;
    systems.sort_by_key(|it| (!same(&it.name, wanted), !same(&it.os, &board.os), !same(&it.name, &default)));
    let names: Vec<_> = systems.iter().filter_map(|it| it.name.clone()).collect();
    match (systems.into_iter().next(), wanted) {
        (Some(found), Some(name)) if names.len() > 1 && !is_other && !same(&found.name, wanted) => {
            let place = top.place();
            Err(place.error(format!(
                "there is no system configuration {name:?}\nset sysConfig to one of: {}",
                names.join(", ")
            )))
        }
        (found, _) => Ok(found.unwrap_or(System { folder, ..System::default() })),
    }
}
