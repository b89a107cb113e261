//! The modules that clients have uploaded: a folder of files, each named by its digest.
//!
//! Workers share it with no lock on the folder. An entry appears whole and verified, by renaming, and a mapped one
//! outlives its removal.

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use kernway_device::ErrorClass;
use kernway_module::Module;
use kernway_wire::modules::Failure;
use tempfile::NamedTempFile;

use crate::Settings;

const ENTRY: &str = "kwm";
const PARTIAL: &str = "part";
/// Long, aligned writes let Linux cache the file in huge pages, so that it runs as fast as where it was compiled.
const WRITE_BYTES: usize = 4 << 20;

type Digest = [u8; 32];

pub(super) struct Cache {
    folder: PathBuf,
    limit: u64,
    /// The nanoseconds of the modification time of an entry that was verified since this machine started.
    ///
    /// A write to the file or a power cut thus makes its next user read all the weights, and nothing else does.
    seal: u32,
}

/// A module on its way in. Dropping it leaves nothing behind.
pub(super) struct Upload {
    digest: Digest,
    /// Locked for as long as its worker lives.
    file: NamedTempFile,
    unwritten: Vec<u8>,
    bytes: u64,
}

impl Cache {
    pub fn new(settings: &Settings) -> Cache {
        let boot =
            fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_else(|_| std::process::id().to_le_bytes().into());
        let mark = blake3::hash(&boot).as_bytes()[..4].iter().fold(0, |word, &byte| word << 8 | u32::from(byte));
        Cache { folder: settings.cache_folder.clone(), limit: settings.cache_limit, seal: (mark % 1_000_000_000) | 1 }
    }

    /// The module, if it is here and sound.
    pub fn find(&self, digest: &Digest) -> Option<Module> {
        let path = self.path(digest);
        let file = File::open(&path).ok()?;
        let is_sealed = file.metadata().is_ok_and(|metadata| metadata.mtime_nsec() == i64::from(self.seal));
        let found = open(&path, digest, !is_sealed);
        match &found {
            Ok(_) => self.mark_used(&file),
            Err(failure) => {
                tracing::warn!("dropping a module from the cache: {failure}");
                let _ = fs::remove_file(&path);
            }
        }
        self.trim();
        found.ok()
    }

    pub fn begin(&self, digest: Digest, bytes: u64) -> Result<Upload, Failure> {
        self.trim();
        let suffix = format!(".{PARTIAL}");
        let mut builder = tempfile::Builder::new();
        builder.suffix(&suffix);
        let file = fs::create_dir_all(&self.folder).and_then(|()| builder.tempfile_in(&self.folder)).or_else(|cause| {
            tracing::warn!("modules will not be kept: cannot write to {}: {cause}", self.folder.display());
            builder.tempfile()
        });
        let file = file.map_err(cannot_store)?;
        // Where files cannot be locked, no other worker can take this one for abandoned either.
        let _ = file.as_file().lock();
        Ok(Upload { digest, file, unwritten: Vec::new(), bytes })
    }

    /// Verifies a complete upload, and keeps it if it can. One that is larger than the whole cache still runs.
    pub fn finish(&self, mut upload: Upload) -> Result<Module, Failure> {
        upload.file.write_all(&upload.unwritten).map_err(cannot_store)?;
        let module = open(upload.file.path(), &upload.digest, true)?;
        if upload.bytes <= self.limit {
            self.mark_used(upload.file.as_file());
            if let Err(failure) = upload.file.persist(self.path(&upload.digest)) {
                tracing::warn!("a module was not kept: {}", failure.error);
            }
            self.trim();
        }
        Ok(module)
    }

    /// Seals a sound entry. The file's change time, which this also sets, gives the order of use.
    fn mark_used(&self, file: &File) {
        let seconds = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        // A read-only cache still serves; it only verifies each time.
        let _ = file.set_modified(SystemTime::UNIX_EPOCH + Duration::new(seconds, self.seal));
    }

    /// Removes what killed workers left half written, then the least recently used entries until the rest fit.
    fn trim(&self) {
        let mut entries: Vec<(Metadata, PathBuf)> = Vec::new();
        for file in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let (path, Ok(metadata)) = (file.path(), file.metadata()) else { continue };
            // A new, empty one may be about to be locked.
            let is_old = || metadata.modified().is_ok_and(|time| time.elapsed().is_ok_and(|age| age.as_secs() >= 60));
            let is_abandoned =
                || (metadata.len() > 0 || is_old()) && File::open(&path).is_ok_and(|file| file.try_lock().is_ok());
            match path.extension().and_then(|extension| extension.to_str()) {
                Some(ENTRY) => entries.push((metadata, path)),
                Some(PARTIAL) if is_abandoned() => {
                    let _ = fs::remove_file(path);
                }
                _ => {}
            }
        }
        entries.sort_by_key(|(metadata, _)| (metadata.len() <= self.limit, metadata.ctime(), metadata.ctime_nsec()));
        let mut total: u64 = entries.iter().map(|(metadata, _)| metadata.len()).sum();
        for (metadata, path) in entries {
            if total <= self.limit {
                break;
            }
            // Another worker may have removed it first.
            let _ = fs::remove_file(path);
            total -= metadata.len();
        }
    }

    fn path(&self, digest: &Digest) -> PathBuf {
        self.folder.join(format!("{}.{ENTRY}", blake3::Hash::from_bytes(*digest)))
    }
}

impl Upload {
    /// The place of the file's next `len` bytes.
    pub fn next_bytes(&mut self, len: usize) -> Result<&mut [u8], Failure> {
        let ready = self.unwritten.len() / WRITE_BYTES * WRITE_BYTES;
        if ready > 0 {
            self.file.write_all(&self.unwritten[..ready]).map_err(cannot_store)?;
            self.unwritten.drain(..ready);
        }
        let start = self.unwritten.len();
        self.unwritten.resize(start + len, 0);
        Ok(&mut self.unwritten[start..])
    }
}

fn open(path: &Path, digest: &Digest, reads_weights: bool) -> Result<Module, Failure> {
    let module = Module::open(path).map_err(refusal)?;
    if module.image().map_err(refusal)?.digest != *digest {
        return Err(Failure::new(ErrorClass::InvalidModule, "the module does not match its digest"));
    }
    if reads_weights {
        module.verify_weights().map_err(refusal)?;
    }
    Ok(module)
}

/// The name of the node's copy would mean nothing to the client.
fn refusal(error: kernway_module::Error) -> Failure {
    use kernway_module::Error::*;
    match error {
        Damaged { cause, .. } => {
            Failure::new(ErrorClass::InvalidModule, format!("the module is damaged: {cause}; copy or compile it again"))
        }
        NewerVersion { .. } => Failure::new(ErrorClass::Unsupported, error),
        Read { .. } => Failure::new(ErrorClass::Unavailable, error),
        _ => Failure::new(ErrorClass::InvalidModule, error),
    }
}

fn cannot_store(cause: io::Error) -> Failure {
    Failure::new(ErrorClass::Limit, format!("cannot store the module: {cause}; make room in the node's cache folder"))
}
