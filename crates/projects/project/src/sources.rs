//! The host's sources, which project files never list.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

use crate::error::{Place, Result};
use crate::model::{Configuration, Project};
use crate::paths;
use crate::scan::Scan;

pub const SOURCE_EXTENSIONS: [&str; 5] = ["c", "cc", "cpp", "cxx", "c++"];

/// Also stops links that lead in a circle.
const MAX_DEPTH: usize = 32;

/// The files that are compiled into the host program.
pub struct HostSources {
    /// The host project's folder.
    pub folder: PathBuf,
    pub files: Vec<(PathBuf, Scan)>,
    /// Those that the project names, and then the sources' own.
    pub include_folders: Vec<PathBuf>,
    pub source_folders: Vec<PathBuf>,
    pub headers: Headers,
}

impl HostSources {
    pub fn find(project: &Project, configuration: &Configuration) -> Result<HostSources> {
        let host = &configuration.host;
        let folder = project.resolve(host.folder.as_deref().unwrap_or("."));
        let src = paths::join_ignoring_case(&folder, "src");
        let roots = match &host.sources {
            Some(sources) => sources.iter().map(|source| project.resolve(source)).collect(),
            // The vendor's examples bring their helpers in `libs`.
            None if src.is_dir() => vec![src.clone(), paths::join_ignoring_case(&folder, "libs")],
            None => vec![folder.clone()],
        };
        if let Some(missing) = roots.iter().find(|root| host.sources.is_some() && !root.exists()) {
            let missing = missing.display();
            return Err(configuration.place.error(format!("the host's source {missing} does not exist")));
        }

        let mut walk = Walk { project, excluded: exclusions(project, configuration)?, found: BTreeSet::new() };
        roots.iter().for_each(|root| walk.visit(root, 0));
        for source in project.configurations.iter().flat_map(|it| kernel_sources(project, it)) {
            walk.found.remove(&source);
        }
        walk.found.extend(accelerator_sources(project, configuration)?);
        let mut files: Vec<_> = walk.found.into_iter().map(|file| (file.clone(), Scan::of(&file))).collect();
        if roots.contains(&folder) {
            leave_out_other_programs(&mut files, &folder, &src);
        }
        refuse_second_main(&files)?;

        let include_folders: Vec<_> = host.include_folders.iter().map(|it| project.resolve(it)).collect();
        let own_folders = files.iter().filter_map(|(file, _)| file.parent()).chain([src.as_path()]);
        let source_folders: Vec<_> = own_folders.map(Path::to_owned).collect::<BTreeSet<_>>().into_iter().collect();
        let mut headers = Headers::default();
        let searched = [&include_folders[..], &source_folders].concat();
        files.iter().try_for_each(|(file, scan)| headers.follow(file, scan, &searched))?;
        Ok(HostSources { folder, files, include_folders, source_folders, headers })
    }

    /// Of the sources and their headers.
    pub fn scans(&self) -> impl Iterator<Item = &Scan> {
        self.files.iter().map(|(_, scan)| scan).chain(self.headers.scans.values())
    }
}

impl Project {
    /// Drops the other configurations. Their kernels and build folders are excluded, so that the host stays the same.
    pub fn keep_only(&mut self, name: &str) -> Result<()> {
        let mut kept = self.configuration(Some(name))?.clone();
        let own: BTreeSet<_> = kernel_sources(self, &kept).collect();
        let others = || self.configurations.iter().filter(|other| other.name != kept.name);
        let kernels = others().flat_map(|other| kernel_sources(self, other));
        let kernels = kernels.filter(|file| paths::has_extension(file, &SOURCE_EXTENSIONS) && !own.contains(file));
        let host_folder = self.resolve(kept.host.folder.as_deref().unwrap_or("."));
        let built = others().map(|other| host_folder.join(&other.name));
        let built = built.filter(|folder| folder.is_dir() && is_build_output(self, folder));
        let excluded: BTreeSet<_> = kernels.chain(built).map(|path| paths::spell(&self.folder, &path)).collect();
        kept.host.exclude.extend(excluded);
        self.configurations = vec![kept];
        Ok(())
    }
}

fn kernel_sources(project: &Project, configuration: &Configuration) -> impl Iterator<Item = PathBuf> {
    let kernels = configuration.containers.iter().flat_map(|container| &container.kernels);
    kernels.map(|kernel| project.resolve_in(kernel.folder.as_deref(), &kernel.source))
}

struct Walk<'a> {
    project: &'a Project,
    excluded: GlobSet,
    found: BTreeSet<PathBuf>,
}

impl Walk<'_> {
    fn visit(&mut self, path: &Path, depth: usize) {
        if depth > MAX_DEPTH || self.excluded.is_match(paths::spell(&self.project.folder, path)) {
            return;
        }
        if !path.is_dir() {
            self.found.extend(paths::has_extension(path, &SOURCE_EXTENSIONS).then(|| path.to_owned()));
            return;
        }
        for entry in paths::entries(path) {
            let leads_back = || entry.is_symlink() && entry.canonicalize().is_ok_and(|target| path.starts_with(target));
            if !is_build_output(self.project, &entry) && !leads_back() {
                self.visit(&entry, depth + 1);
            }
        }
    }
}

/// The vendor's IDE builds each configuration in a folder of its name, beside `src`.
pub fn is_build_output(project: &Project, path: &Path) -> bool {
    let has_name = || project.configurations.iter().any(|it| it.name == paths::file_name(path));
    let is_at_top = || path.parent().is_some_and(|parent| parent == project.folder || parent.join("src").is_dir());
    paths::is_generated(path) || has_name() && is_at_top()
}

fn exclusions(project: &Project, configuration: &Configuration) -> Result<GlobSet> {
    let malformed = |error: globset::Error| configuration.place.error(format!("in the host's exclusions: {error}"));
    let mut set = GlobSetBuilder::new();
    for pattern in &configuration.host.exclude {
        let literal = globset::escape(&paths::spell(&project.folder, &project.resolve(pattern)));
        let pattern = pattern.replace('\\', "/");
        for pattern in [pattern.trim_start_matches("./").trim_end_matches('/'), &literal] {
            set.add(
                GlobBuilder::new(pattern).case_insensitive(true).literal_separator(true).build().map_err(malformed)?,
            );
        }
    }
    set.build().map_err(malformed)
}

fn accelerator_sources(project: &Project, configuration: &Configuration) -> Result<Vec<PathBuf>> {
    let mut sources = Vec::new();
    for accelerator in &configuration.accelerators {
        let (name, spelled) = (&accelerator.name, &accelerator.source);
        let source = project.resolve_in(configuration.host.folder.as_deref(), spelled);
        if !source.is_file() {
            return Err(missing_source(&accelerator.place, &format!("accelerator {name}"), spelled, &source));
        }
        // The name may be `ns::filter<3, 3>`.
        let function = name.split(['<', '(']).next().and_then(|name| name.rsplit(':').next()).unwrap_or_default();
        let scan = Scan::of(&source);
        if scan.is_complete && !scan.names.contains(function.trim()) {
            let remedy = "correct the accelerator's name or its file";
            return Err(accelerator.place.error(format!("{spelled} has no function {name}\n{remedy}")));
        }
        sources.extend(paths::has_extension(&source, &SOURCE_EXTENSIONS).then_some(source));
    }
    Ok(sources)
}

pub fn missing_source(place: &Place, owner: &str, spelled: &str, looked_for: &Path) -> crate::Error {
    let looked_for = looked_for.display();
    place
        .error(format!("the source of {owner}, {spelled}, does not exist\nput it at {looked_for}, or correct its path"))
}

/// Repositories often keep another version of the program, or a tool, in a folder beside `src`.
fn leave_out_other_programs(files: &mut Vec<(PathBuf, Scan)>, folder: &Path, src: &Path) {
    let mains = files.iter().filter(|(_, scan)| scan.main.is_some() && !scan.main_is_conditional);
    let tops = mains.filter_map(|(file, _)| Some(folder.join(file.strip_prefix(folder).ok()?.iter().next()?)));
    let (own, others): (Vec<_>, Vec<_>) = tops.partition(|top| top == src);
    files.retain(|(file, _)| own.is_empty() || !others.iter().any(|top| file.starts_with(top)));
}

fn refuse_second_main(files: &[(PathBuf, Scan)]) -> Result<()> {
    let certain = files.iter().filter(|(_, scan)| !scan.main_is_conditional);
    let mut mains = certain.filter_map(|(file, scan)| Some(Place { line: scan.main?, ..Place::whole(file) }));
    match (mains.next(), mains.next()) {
        (Some(first), Some(second)) => {
            Err(second.error(format!("a second `main` function; the first is at {first}\n{EXCLUDE_ONE}")))
        }
        _ => Ok(()),
    }
}

pub const EXCLUDE_ONE: &str =
    "exclude one of the files in .cproject, or under [host] in the kernway.toml that `kernway project import` writes";

/// The user's headers that sources reach through `#include "..."`.
#[derive(Default)]
pub struct Headers {
    scans: BTreeMap<PathBuf, Scan>,
    /// Names that find their file only as Windows looks: in another letter case, or with backslashes.
    pub misspelled: BTreeMap<String, PathBuf>,
}

impl Headers {
    pub fn follow(&mut self, file: &Path, scan: &Scan, include_folders: &[PathBuf]) -> Result<()> {
        let mut pending = vec![(file.to_owned(), scan.includes.clone())];
        while let Some((file, names)) = pending.pop() {
            let folders = || file.parent().into_iter().chain(include_folders.iter().map(PathBuf::as_path));
            for name in names {
                let is_exact = folders().any(|folder| folder.join(&name).is_file());
                let mut candidates = folders().map(|folder| paths::join_ignoring_case(folder, &name));
                let Some(header) = candidates.find(|header| header.is_file()) else { continue };
                if !is_exact
                    && !name.starts_with('/')
                    && !name.contains("../")
                    && let Some(other) = self.misspelled.insert(name.clone(), header.clone())
                    && other.canonicalize().ok() != header.canonicalize().ok()
                {
                    let (header, other) = (header.display(), other.display());
                    return Err(Place::whole(&file).error(format!(
                        "#include {name:?} means {header} here, and {other} in another file\n\
                         spell it in the letter case of the file's name"
                    )));
                }
                self.scans.entry(header).or_insert_with_key(|header| {
                    let scan = Scan::of(header);
                    pending.push((header.clone(), scan.includes.clone()));
                    scan
                });
            }
        }
        Ok(())
    }
}
