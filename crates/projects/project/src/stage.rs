//! Where a built program starts, and with what arguments.
//!
//! Hosts open data and containers by relative paths and write results beside them, so a program starts in a folder of
//! its own, among copies of the project's data.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;
use std::{fs, io};

use crate::error::{Place, Result, cannot};
use crate::model::{Configuration, Project};
use crate::paths;
use crate::plan::Plan;
use crate::sources::{HostSources, SOURCE_EXTENSIONS, is_build_output};
use crate::text::{self, Text};

/// An entry of the project's folder with more than this is linked to, not copied.
const MAX_COPIED_BYTES: u64 = 4 << 30;
const MAX_COPIED_FILES: usize = 20_000;

const NOT_DATA: [&str; 11] = ["h", "hh", "hpp", "o", "xo", "xclbin", "sdx", "prj", "sprj", "exe", "elf"];

/// The keys under `[Debug]` that turn the vendor's tracing on.
const TRACE_KEYS: &str = "profile timeline_trace data_transfer_trace device_trace device_profile device_counters \
    opencl_trace opencl_summary native_xrt_trace xrt_trace lop_trace";

/// The folder that a program starts in.
pub struct Stage {
    pub folder: PathBuf,
    /// The setting or file that asks for a trace.
    pub trace_reason: Option<String>,
    staged: BTreeSet<PathBuf>,
    before: FileStates,
}

/// Each file's length and time of change.
type FileStates = BTreeMap<PathBuf, (u64, Option<SystemTime>)>;

/// What a program wrote, by paths from its folder.
pub struct Results {
    pub files: Vec<String>,
    /// Those among them that were copies of the user's.
    pub changed_copies: Vec<String>,
}

impl Project {
    /// `arguments` are the user's, and take the place of the project's.
    pub fn stage(
        &self,
        configuration: &Configuration,
        plan: &Plan,
        arguments: &[OsString],
    ) -> Result<(Command, Stage)> {
        let program = plan.program.as_ref().ok_or_else(|| {
            Place::whole(&self.file).error("the project has kernels but no host program\nopen its system project")
        })?;
        let sources = HostSources::find(self, configuration)?;
        let (folder, data) = (start_folder(plan)?, self.data(configuration, &sources));
        let staged = self.fill(&folder, plan, &data).map_err(cannot("fill", &folder))?;

        let arguments: Vec<OsString> = match &configuration.host.arguments {
            _ if !arguments.is_empty() => {
                arguments.iter().map(|argument| as_the_user_meant(argument, &folder)).collect()
            }
            Some(own) => own.iter().map(|it| built_container(it, plan).map_or(it.into(), OsString::from)).collect(),
            None => usual_arguments(&sources, plan),
        };
        let strings = sources.scans().flat_map(|scan| &scan.strings).map(String::as_str);
        strings.chain(arguments.iter().filter_map(|it| it.to_str())).for_each(|path| link_above(path, &folder));

        let mut command = Command::new(program);
        command.args(arguments).current_dir(&folder).env("PWD", &folder);
        if self.kind.has_containers() {
            command.env("XCL_EMULATION_MODE", "sw_emu").env("XCL_BINDIR", &plan.folder);
        }
        let ini = trace_file(&folder)?.map(|file| paths::file_name(&file).to_owned());
        let trace_reason = configuration.trace_setting().map(str::to_owned).or(ini);
        Ok((command, Stage { before: file_states(&folder), folder, trace_reason, staged }))
    }

    /// What the program may open by name: all in `home` and in its `src`, and from the folders where the vendor's
    /// users leave inputs, what the sources name.
    pub(crate) fn data(&self, configuration: &Configuration, sources: &HostSources) -> Vec<PathBuf> {
        let inside = |folder: &str| paths::entries(&paths::join_ignoring_case(&sources.folder, folder));
        let strings = sources.scans().flat_map(|scan| &scan.strings);
        let named: BTreeSet<_> = strings.filter_map(|it| it.split('/').find(|name| !name.starts_with('.'))).collect();
        let built = paths::as_file_name(&configuration.name);
        let others = [&format!("{built}/{}-Default", self.name), &built, "data", "src/data"].map(inside).concat();
        let others = others.into_iter().filter(|entry| named.contains(paths::file_name(entry)));
        inside(".").into_iter().chain(inside("src")).chain(others).collect()
    }

    /// Gives `folder` the containers and the data, the first entry of each name. What an earlier call put there and
    /// this one does not is removed; what the program wrote stays.
    fn fill(&self, folder: &Path, plan: &Plan, data: &[PathBuf]) -> io::Result<BTreeSet<PathBuf>> {
        let containers = &plan.containers;
        fs::create_dir_all(folder)?;
        let (mut copies, mut links, mut names) = (Vec::new(), Vec::new(), BTreeSet::new());
        for entry in containers.iter().chain(data.iter().filter(|entry| !folder.starts_with(entry))) {
            let Some(name) = entry.file_name().filter(|name| names.insert(*name)) else { continue };
            match self.data_files(entry).filter(|_| !containers.contains(entry)) {
                Some(files) => copies.extend(files.into_iter().map(|(from, to)| (from, folder.join(to)))),
                None => links.push((entry.clone(), folder.join(name))),
            }
        }
        // Links go first, so that nothing below is done to the user's own files through one.
        paths::entries(folder).iter().filter(|entry| entry.is_symlink()).try_for_each(|entry| {
            let is_wanted = links.iter().any(|(_, name)| name == entry);
            if is_wanted { Ok(()) } else { fs::remove_file(entry) }
        })?;

        let list = plan.folder.join(".stamps/staged");
        let earlier = serde_json::from_slice::<BTreeSet<PathBuf>>(&fs::read(&list).unwrap_or_default());
        let staged: BTreeSet<_> = copies.iter().chain(&links).map(|(_, to)| to.clone()).collect();
        let is_copy = |path: &&PathBuf| path.starts_with(folder) && !links.iter().any(|(_, it)| path.starts_with(it));
        for stale in earlier.unwrap_or_default().difference(&staged).filter(is_copy) {
            let _ = fs::remove_file(stale);
        }
        fs::write(list, serde_json::to_vec(&staged).unwrap_or_default())?;
        copies.iter().try_for_each(|(from, to)| copy_if_changed(from, to))?;
        links.iter().try_for_each(|(target, name)| link(target, name))?;
        Ok(staged)
    }

    /// The data files and folders at `entry`, each with its path from beside `entry`. `None` if they are too many.
    pub(crate) fn data_files(&self, entry: &Path) -> Option<Vec<(PathBuf, PathBuf)>> {
        let (mut pending, mut files, mut bytes) = (vec![entry.to_owned()], Vec::new(), 0);
        for _ in 0..MAX_COPIED_FILES {
            let Some(path) = pending.pop() else { return (bytes <= MAX_COPIED_BYTES).then_some(files) };
            let is_code = paths::has_extension(&path, &SOURCE_EXTENSIONS) || paths::has_extension(&path, &NOT_DATA);
            let Some(metadata) = fs::metadata(&path).ok().filter(|_| !is_build_output(self, &path)) else { continue };
            if metadata.is_dir() || metadata.is_file() && !is_code {
                bytes += metadata.len();
                files.push((path.clone(), path.strip_prefix(entry.parent()?).ok()?.to_owned()));
                pending.extend(paths::entries(&path));
            }
        }
        None
    }
}

impl Stage {
    /// What has been written in the program's folder since it was filled.
    pub fn results(&self) -> Results {
        let mut written = file_states(&self.folder);
        written.retain(|file, state| self.before.get(file) != Some(&*state));
        let spell = |file: &PathBuf| paths::spell(&self.folder, file);
        Results {
            files: written.keys().map(spell).collect(),
            changed_copies: written.keys().filter(|file| self.staged.contains(*file)).map(spell).collect(),
        }
    }
}

/// Links are not followed.
fn file_states(folder: &Path) -> FileStates {
    let (mut pending, mut states) = (paths::entries(folder), FileStates::new());
    while let Some(path) = pending.pop() {
        match fs::symlink_metadata(&path) {
            Ok(found) if found.is_dir() => pending.extend(paths::entries(&path)),
            Ok(found) if found.is_file() => drop(states.insert(path, (found.len(), found.modified().ok()))),
            _ => {}
        }
    }
    states
}

/// The two folders above it must be ours too. One that `--build-dir` names is the user's, so they are made again below.
fn start_folder(plan: &Plan) -> Result<PathBuf> {
    if plan.folder.parent().is_some_and(is_ours) {
        return Ok(plan.folder.join("run"));
    }
    let above = plan.folder.join(paths::BUILD_FOLDER).join(paths::file_name(&plan.folder));
    fs::create_dir_all(&above).map_err(cannot("make", &above))?;
    for container in &plan.containers {
        link(container, &above.join(paths::file_name(container))).map_err(cannot("fill", &above))?;
    }
    Ok(above.join("run"))
}

fn copy_if_changed(from: &Path, to: &Path) -> io::Result<()> {
    let original = fs::metadata(from)?;
    if original.is_dir() {
        return fs::create_dir_all(to);
    }
    let state = |metadata: &fs::Metadata| (metadata.len(), metadata.modified().ok());
    if fs::symlink_metadata(to).is_ok_and(|copy| state(&copy) == state(&original)) {
        return Ok(());
    }
    // A copy of a read-only file cannot be written over.
    let _ = fs::remove_file(to);
    fs::copy(from, to)?;
    fs::File::open(to)?.set_modified(original.modified()?)
}

fn link(target: &Path, name: &Path) -> io::Result<()> {
    if fs::read_link(name).is_ok_and(|existing| existing == target) {
        return Ok(());
    }
    let _ = fs::remove_file(name).or_else(|_| fs::remove_dir_all(name));
    symlink(target, name)
}

/// The vendor's IDE starts programs one or two folders below the project's, so `../../src/in.txt` must be there too.
fn link_above(path: &str, folder: &Path) {
    let inside = path.trim_start_matches("../");
    let (levels, name) = ((path.len() - inside.len()) / 3, inside.split('/').next().unwrap_or_default());
    let above = folder.ancestors().nth(levels).filter(|_| levels == 1 || levels == 2);
    if let Some(above) = above.map(|above| above.join(name))
        && folder.join(name).exists()
        && (above.is_symlink() || !above.exists())
    {
        // Without the link, the program reports the missing file itself.
        let _ = link(&folder.join(name), &above);
    }
}

fn is_ours(folder: &Path) -> bool {
    paths::file_name(folder) == paths::BUILD_FOLDER
}

/// A relative path that names a file only from the user's own folder is made absolute.
fn as_the_user_meant(argument: &OsString, folder: &Path) -> OsString {
    let path = Path::new(argument);
    let is_users = path.is_file() || path.is_dir() && argument.as_encoded_bytes().contains(&b'/');
    let in_a_new_file = path.parent().is_some_and(|parent| parent.is_dir() && !folder.join(parent).is_dir());
    let absolute =
        std::path::absolute(path).ok().filter(|_| is_users && !is_staged_copy(path, folder) || in_a_new_file);
    absolute.map_or_else(|| argument.clone(), OsString::from)
}

fn is_staged_copy(path: &Path, folder: &Path) -> bool {
    let state = |path: &Path| fs::metadata(path).ok().map(|it| (it.len(), it.modified().ok()));
    state(path) == state(&folder.join(path))
}

pub(crate) fn built_container<'a>(path: &str, plan: &'a Plan) -> Option<&'a PathBuf> {
    let name = path.rsplit(['/', '\\']).next()?;
    plan.containers.iter().find(|container| paths::file_name(container).eq_ignore_ascii_case(name))
}

/// The vendor's IDE passes the containers. A host that finds them itself may take other things as arguments.
pub(crate) fn usual_arguments(sources: &HostSources, plan: &Plan) -> Vec<OsString> {
    let main = sources.files.iter().map(|(_, scan)| scan).find(|scan| scan.main.is_some()).cloned().unwrap_or_default();
    let has_string = |wanted: &str| main.strings.iter().any(|string| string == wanted);
    let uses_helper = ["find_binary_file", "xcl_import_binary"].iter().any(|helper| main.names.contains(*helper));
    let names_one = main.strings.iter().any(|it| !it.contains(' ') && built_container(it, plan).is_some());
    let containers = plan.containers.iter().map(OsString::from);
    if has_string("--xclbin_file") {
        containers.take(1).flat_map(|container| ["--xclbin_file".into(), container]).collect()
    } else if uses_helper || names_one || has_string("XCL_BINDIR") {
        Vec::new()
    } else {
        containers.collect()
    }
}

/// The `xrt.ini` or `sdaccel.ini` in `folder`, if it asks for a trace.
pub fn trace_file(folder: &Path) -> Result<Option<PathBuf>> {
    let files = ["xrt.ini", "sdaccel.ini"].map(|name| paths::join_ignoring_case(folder, name));
    let Some(file) = files.into_iter().find(|file| file.is_file()) else { return Ok(None) };
    let turns_on = |entry: &text::Entry| {
        let value = entry.value.unwrap_or_default().split(';').next().unwrap_or_default().trim();
        let is_off = ["", "false", "off", "0"].iter().any(|off| value.eq_ignore_ascii_case(off));
        entry.section == "debug" && TRACE_KEYS.split_whitespace().any(|key| key == entry.key) && !is_off
    };
    Ok(text::ini_entries(&Text::read(&file)?.content).iter().any(turns_on).then_some(file))
}
