//! Copies of the files that a client's source includes.
//!
//! They lie in a folder named for their contents, so equal builds get equal options and hit the driver's cache. Under
//! `files` the client's paths are kept whole, and each `-I` folder is a link into there.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use kernway_wire::opencl::objects::{ClientFiles, OptionPart};

/// Copies that no build has used for so long are removed.
const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 3600);

pub struct Mirror<'a> {
    client: &'a ClientFiles,
    root: PathBuf,
}

impl<'a> Mirror<'a> {
    pub fn write(client: &'a ClientFiles, folder: &Path) -> io::Result<Mirror<'a>> {
        let digest = blake3::hash(&postcard::to_stdvec(client).map_err(io::Error::other)?);
        let mirror = Mirror { client, root: folder.join(&digest.to_hex()[..32]) };
        let touch = || fs::File::open(&mirror.root)?.set_modified(SystemTime::now());
        if *client == ClientFiles::default() || touch().is_ok() {
            return Ok(mirror);
        }
        fs::create_dir_all(folder)?;
        remove_unused(folder);
        let draft = tempfile::tempdir_in(folder)?;
        mirror.fill(draft.path())?;
        match fs::rename(draft.path(), &mirror.root) {
            // Another worker was first.
            Err(_) if mirror.root.is_dir() => Ok(mirror),
            result => result.map(|()| mirror),
        }
    }

    fn fill(&self, draft: &Path) -> io::Result<()> {
        let files = draft.join("files");
        for (path, text) in &self.client.files {
            let path = as_path(path);
            let name = path.file_name().ok_or(io::ErrorKind::InvalidFilename)?;
            let folder = make_folders(&files, path.parent().unwrap_or(path))?;
            fs::write(files.join(folder).join(name), self.redirect(text))?;
        }
        for (index, (_, path)) in self.client.folders.iter().enumerate() {
            symlink(Path::new("files").join(make_folders(&files, as_path(path))?), draft.join(link_name(index)))?;
        }
        Ok(())
    }

    /// Points the absolute includes in `text` at the copies.
    pub fn redirect(&self, text: &[u8]) -> Vec<u8> {
        let files = self.root.join("files");
        let mut text = text.to_vec();
        for path in &self.client.named_in_full {
            for opening in [b"\"", b"<"] {
                let copy = [opening, files.as_os_str().as_bytes(), path].concat();
                for closing in [b"\"", b">", b"\\"] {
                    text = replace(&text, &[opening, &path[..], closing].concat(), &[&copy[..], closing].concat());
                }
            }
        }
        text
    }

    pub fn options(&self, parts: &[OptionPart]) -> Vec<u8> {
        let spell = |part: &OptionPart| match part {
            OptionPart::Text(text) => self.redirect(text),
            OptionPart::Folder(index) => match self.link(*index as usize) {
                link if link.iter().any(u8::is_ascii_whitespace) => [b"\"", &link[..], b"\""].concat(),
                link => link,
            },
        };
        parts.iter().flat_map(spell).collect()
    }

    /// Puts the client's paths back into a build log.
    pub fn as_the_user_wrote(&self, log: &[u8]) -> Vec<u8> {
        let mut log = replace(log, self.root.join("files").as_os_str().as_bytes(), b"");
        for (index, (spelling, _)) in self.client.folders.iter().enumerate() {
            log = replace(&log, &self.link(index), spelling.strip_suffix(b"/").unwrap_or(spelling));
        }
        log
    }

    fn link(&self, index: usize) -> Vec<u8> {
        self.root.join(link_name(index)).as_os_str().as_bytes().to_vec()
    }
}

/// No such name is the start of another.
fn link_name(index: usize) -> String {
    format!("{index}.include")
}

fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// Makes each folder that `path` passes through under `root`, which it cannot leave, and gives the last.
fn make_folders(root: &Path, path: &Path) -> io::Result<PathBuf> {
    let mut inside = PathBuf::new();
    fs::create_dir_all(root)?;
    for component in path.components() {
        match component {
            Component::Normal(name) => inside.push(name),
            Component::ParentDir => _ = inside.pop(),
            _ => continue,
        }
        fs::create_dir_all(root.join(&inside))?;
    }
    Ok(inside)
}

fn remove_unused(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let idle = entry.metadata().and_then(|metadata| metadata.modified()).map(|used| used.elapsed());
        if matches!(idle, Ok(Ok(idle)) if idle > KEPT_FOR) {
            // What cannot be removed now is tried again by the next build.
            _ = fs::remove_dir_all(entry.path());
        }
    }
}

fn replace(mut text: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let mut result = Vec::with_capacity(text.len());
    while let Some(at) = text.windows(old.len()).position(|window| window == old) {
        result.extend([&text[..at], new].concat());
        text = &text[at + old.len()..];
    }
    result.extend(text);
    result
}
