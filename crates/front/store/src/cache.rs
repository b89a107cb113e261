//! The compile cache: a folder of modules, each named by a hash of all that decided its contents.
//!
//! It takes no locks. Entries appear whole by renaming, and a mapped one outlives its removal, so any number of
//! processes can share the folder.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{env, io};

use anyhow::{Context, Result, ensure};
use kernway::{Device, Limits, Module, Target};
use kernway_drivers::cpu;

use crate::{Audience, OpenedModule, Settings, Source};

const LIMIT_VARIABLE: &str = "KERNWAY_CACHE_MB";
const DEFAULT_LIMIT_MB: u64 = 4000;
/// All that the compiler reads from the environment.
const COMPILER_VARIABLES: [&str; 5] =
    ["KERNWAY_LLVM", "LLVM_CONFIG", "KERNWAY_NVRTC", "CUDA_PATH", "KERNWAY_TENSOR_CORES"];

/// The user's folder for all programs' caches.
pub fn home() -> Option<PathBuf> {
    let named = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    named.or_else(|| Some(env::home_dir()?.join(".cache")))
}

pub struct Cache {
    pub folder: PathBuf,
    pub limit_bytes: u64,
}

pub struct Entry {
    pub last_used: SystemTime,
    pub bytes: u64,
    path: PathBuf,
}

pub enum Built {
    Found(OpenedModule),
    Stored(OpenedModule),
    /// The cache could not take it.
    InMemory(Module),
}

impl Built {
    pub fn into_module(self) -> Module {
        match self {
            Built::Found(opened) | Built::Stored(opened) => opened.module,
            Built::InMemory(module) => module,
        }
    }
}

impl Cache {
    /// The entry for this model and these settings, which `compile` makes if there is none.
    ///
    /// `compiler` is the file of the running code, so that every rebuild counts, whatever its version says.
    pub fn build(
        source: Source<'_>,
        settings: &Settings,
        compiler: &Path,
        audience: &dyn Audience,
        compile: impl FnOnce() -> Result<Module>,
    ) -> Result<Built> {
        let slot = Cache::locate().and_then(|cache| {
            let _step = audience.step("looking in the compile cache");
            Ok((cache, Key::new(source, settings, compiler)?))
        });
        if let Some(opened) = slot.as_ref().ok().and_then(|(cache, key)| cache.find(key, audience)) {
            return Ok(Built::Found(opened));
        }
        // A bad model has no key either, and the compiler explains it better, so the cache's trouble is told last.
        let module = compile()?;
        let stored = slot.and_then(|(cache, key)| {
            let _step = audience.step("writing the module");
            cache.store(&key, &module)
        });
        Ok(stored.map(Built::Stored).unwrap_or_else(|error| {
            audience.warn(error.context("the module was not cached"));
            Built::InMemory(module)
        }))
    }

    pub fn locate() -> Result<Cache> {
        let folder = home().context("there is no home folder; set XDG_CACHE_HOME")?.join("kernway/modules");
        let limit_mb = match env::var(LIMIT_VARIABLE) {
            Ok(text) => text.parse().with_context(|| format!("{LIMIT_VARIABLE} must be a number, not {text:?}"))?,
            Err(_) => DEFAULT_LIMIT_MB,
        };
        Ok(Cache { folder, limit_bytes: limit_mb.saturating_mul(1_000_000) })
    }

    /// The entry, if it is there and all of it is sound.
    fn find(&self, key: &Key, audience: &dyn Audience) -> Option<OpenedModule> {
        let path = self.path(key);
        // A mapping of its own, so that weights which the run will not read do not stay resident.
        match Module::open(&path).and_then(|module| module.verify()) {
            Ok(()) => {
                // A read-only cache still serves; it only cannot learn what was used.
                let _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
                OpenedModule::open(&path).ok()
            }
            Err(error) if error.kind() == kernway::ErrorKind::Io => None,
            Err(_) => {
                audience.note("the cached module is damaged; compiling again");
                None
            }
        }
    }

    fn store(&self, key: &Key, module: &Module) -> Result<OpenedModule> {
        ensure!(key.is_current(), "the model or the tuning records changed while it was being compiled");
        self.create_folder()?;
        let path = self.path(key);
        module.save(&path)?;
        let opened = OpenedModule::open(&path)?;
        self.evict();
        Ok(opened)
    }

    pub fn create_folder(&self) -> Result<()> {
        fs::create_dir_all(&self.folder)
            .with_context(|| format!("cannot create {}; set XDG_CACHE_HOME or pass --no-cache", self.folder.display()))
    }

    /// Every file counts, so that what a killed process left half written is evicted in its turn.
    pub fn entries(&self) -> Vec<Entry> {
        let describe = |file: fs::DirEntry| {
            let metadata = file.metadata().ok()?;
            Some(Entry { last_used: metadata.modified().ok()?, bytes: metadata.len(), path: file.path() })
        };
        fs::read_dir(&self.folder).into_iter().flatten().flatten().filter_map(describe).collect()
    }

    /// Removes the least recently used entries until the rest fit.
    fn evict(&self) {
        let mut entries = self.entries();
        // One too large to fit alone goes first, and so does not push out all the others.
        entries.sort_by_key(|entry| (entry.bytes <= self.limit_bytes, entry.last_used));
        let mut total: u64 = entries.iter().map(|entry| entry.bytes).sum();
        for entry in entries {
            if total <= self.limit_bytes {
                break;
            }
            // Another process may have removed it first.
            let _ = fs::remove_file(&entry.path);
            total -= entry.bytes;
        }
    }

    fn path(&self, key: &Key) -> PathBuf {
        self.folder.join(format!("{}.kwm", key.hash))
    }
}

struct Key {
    hash: blake3::Hash,
    /// Each file of the model, and the tuning records, as it was before it was hashed.
    sources: Vec<(PathBuf, Stamp)>,
}

type Stamp = (u64, SystemTime);

impl Key {
    fn new(source: Source<'_>, settings: &Settings, compiler: &Path) -> Result<Key> {
        let (mut sources, device) = (Vec::new(), &settings.device);
        let further = match source {
            Source::File(model) => {
                sources.push((model.to_owned(), stamp(model)?));
                crate::further_files(model, &settings.operators)?
            }
            Source::Bytes(_) => crate::programs::operator_files(&settings.operators)?,
        };
        for path in further {
            sources.push((path.clone(), stamp(&path)?));
        }
        let records = settings.records_in_use().map(|records| records.path().to_owned());
        let records = records.and_then(|path| Some((path.clone(), stamp(&path).ok().filter(|(bytes, _)| *bytes > 0)?)));
        let has_records = records.is_some();
        sources.extend(records);
        let mut shapes = settings.shapes.clone();
        shapes.sort();
        let (targets, precision, libraries) = (&settings.targets, settings.precision, &settings.libraries);
        let for_this_machine = (targets.is_empty() && *device == Device::Cpu) || targets.contains(&Target::HostCpu);
        let machine = for_this_machine.then(|| (cpu::host_level().ok(), cpu::host_caches()));
        // What the device is, and not where: nodes with the same hardware share their entries.
        let info = (*device != Device::Cpu || has_records).then(|| device.info()).transpose()?;
        // Records tell apart devices that have the same limits.
        let maker_name = info.as_ref().filter(|_| has_records).map(|info| info.description.clone());
        let hardware = info.map(|info| match info.limits {
            Limits::Cpu { l1_bytes, l2_bytes, .. } => format!("{:?}", (info.targets, l1_bytes, l2_bytes)),
            limits => format!("{:?}", (info.targets, limits)),
        });
        let variables = COMPILER_VARIABLES.map(env::var_os);

        let mut hasher = blake3::Hasher::new();
        hasher
            .update(format!("{:?}", (shapes, targets, precision, libraries, machine, hardware, variables)).as_bytes());
        hasher.update(format!("{maker_name:?}").as_bytes()).update(&[settings.keep_cache.into()]);
        settings.operators.iter().for_each(|(name, _)| _ = hasher.update(format!("{name:?}").as_bytes()));
        settings.values.iter().for_each(|(name, value)| {
            _ = hasher.update(format!("{name:?} {value:?}").as_bytes()).update(value.bytes())
        });
        if let Source::Bytes(model) = source {
            hasher.update(blake3::Hasher::new().update_rayon(model).finalize().as_bytes());
        }
        for path in [compiler].into_iter().chain(sources.iter().map(|(path, _)| path.as_path())) {
            hasher.update(blake3::Hasher::new().update_mmap_rayon(path)?.finalize().as_bytes());
        }
        Ok(Key { hash: hasher.finalize(), sources })
    }

    fn is_current(&self) -> bool {
        self.sources.iter().all(|(path, before)| stamp(path).is_ok_and(|now| now == *before))
    }
}

/// Fails for a pipe or a device, whose reading might never end.
fn stamp(path: &Path) -> io::Result<Stamp> {
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() {
        return Err(io::Error::other(format!("{} is not a regular file", path.display())));
    }
    Ok((metadata.len(), metadata.modified()?))
}
