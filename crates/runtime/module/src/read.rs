//! Opening a module file.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kernway_base::Isa;
use memmap2::{Mmap, MmapMut};

use crate::format::{Body, Entry, HEADER_BYTES, Header, WeightEntry, checksum};
use crate::weight::Storage;
use crate::{ALIGNMENT, Error, FORMAT_VERSION, MAGIC, Module, Program, Weight, validate};

/// What errors call a module that came from no file.
const IN_MEMORY: &str = "the buffer";

/// A file whose header is sound, and whose length is what the header says.
#[derive(Debug)]
pub(crate) struct MappedFile {
    path: Option<PathBuf>,
    map: Mmap,
    header: Header,
}

pub(crate) fn open(path: &Path) -> Result<Module, Error> {
    let map = map(path).map_err(|cause| Error::Read { path: path.into(), cause })?;
    read(Some(path), map)
}

/// The copy starts on a page, so the weights are aligned as they are in a file.
pub(crate) fn copy(bytes: &[u8]) -> Result<Module, Error> {
    let map = MmapMut::map_anon(bytes.len()).and_then(|mut map| {
        map.copy_from_slice(bytes);
        map.make_read_only()
    });
    read(None, map.map_err(|cause| Error::Read { path: IN_MEMORY.into(), cause })?)
}

fn read(source: Option<&Path>, map: Mmap) -> Result<Module, Error> {
    let path = source.unwrap_or(Path::new(IN_MEMORY));
    let header = read_header(path, &map)?;
    let file = Arc::new(MappedFile { path: source.map(Into::into), map, header });
    let module = read_contents(&file).map_err(|cause| damaged(path, cause))?;
    // Only advice: where the file system can follow it, streaming the weights misses the TLB far less.
    #[cfg(target_os = "linux")]
    let _ = file.map.advise_range(memmap2::Advice::HugePage, file.weights().start, file.weights().len());
    Ok(module)
}

fn map(path: &Path) -> io::Result<Mmap> {
    // Asked before opening, which for a pipe would wait for a writer.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let file = File::open(path)?;
    // SAFETY: Kernway replaces modules by renaming, and `Module::open` tells others not to change one in place.
    unsafe { Mmap::map(&file) }
}

fn read_header(path: &Path, file: &[u8]) -> Result<Header, Error> {
    let found = file.len() as u64;
    let cut_off = |needed| Error::CutOff { path: path.into(), found, needed };
    if file.is_empty() || !MAGIC.starts_with(&file[..file.len().min(MAGIC.len())]) {
        return Err(Error::Foreign { path: path.into(), cause: describe_foreign(file) });
    }
    if let Some(version) = Header::version(file).filter(|version| *version > FORMAT_VERSION) {
        return Err(Error::NewerVersion { path: path.into(), version });
    }
    let bytes = file.first_chunk().ok_or_else(|| cut_off(HEADER_BYTES as u64))?;
    let header = Header::decode(bytes).ok_or_else(|| damaged(path, "the header does not match its checksum"))?;
    let needed = header.weights_offset.saturating_add(header.weights_bytes);
    if found < needed {
        return Err(cut_off(needed));
    }
    if found > needed {
        return Err(damaged(path, format!("{} bytes follow its end", found - needed)));
    }
    if header.contents_bytes.saturating_add(HEADER_BYTES as u64) > header.weights_offset
        || !header.weights_offset.is_multiple_of(ALIGNMENT as u64)
    {
        return Err(damaged(path, "the weights are misplaced"));
    }
    Ok(header)
}

fn describe_foreign(file: &[u8]) -> &'static str {
    match file.trim_ascii_start() {
        [] => "it is empty",
        [b'<', ..] => "it looks like a web page",
        text if text.starts_with(b"version https://git-lfs") => "it is a Git LFS pointer, which `git lfs pull` fills",
        _ => "it does not start as one",
    }
}

fn read_contents(file: &Arc<MappedFile>) -> Result<Module, String> {
    let contents = &file.map[HEADER_BYTES..][..file.header.contents_bytes as usize];
    if checksum(contents) != file.header.contents_checksum {
        return Err("the plan and code do not match their checksum".into());
    }
    let entries: Vec<Entry> =
        postcard::from_bytes(contents).map_err(|cause| format!("the table of contents cannot be read ({cause})"))?;
    if entries.is_empty() {
        return Err("it holds no program".into());
    }
    let mut module = Module { programs: Vec::new(), unknown_targets: Vec::new(), file: Some(file.clone()) };
    for entry in entries {
        match Isa::parse(entry.target) {
            Some(target) => module.programs.push(read_program(file, target, entry.body)?),
            None => module.unknown_targets.push(entry.target.into()),
        }
    }
    validate::programs(&module.programs)?;
    Ok(module)
}

fn read_program(file: &Arc<MappedFile>, target: Isa, body: &[u8]) -> Result<Program<Weight>, String> {
    let body: Body =
        postcard::from_bytes(body).map_err(|cause| format!("the program for {target} cannot be read ({cause})"))?;
    let weights = body.weights.into_iter().enumerate().map(|(index, entry)| {
        locate_weight(file, entry).ok_or_else(|| format!("weight {index} of the program for {target} is misplaced"))
    });
    let weights = weights.collect::<Result<_, _>>()?;
    Ok(Program {
        target,
        plan: body.plan.into_owned(),
        code: body.code.to_vec(),
        weights,
        flow: body.flow.into_owned(),
    })
}

fn locate_weight(file: &Arc<MappedFile>, WeightEntry { dtype, shape, offset }: WeightEntry) -> Option<Weight> {
    let bytes = shape.iter().try_fold(dtype.size(), |bytes, &extent| bytes.checked_mul(extent))?;
    let start = file.weights().start.checked_add(offset)?;
    let range = start..start.checked_add(bytes)?;
    (offset.is_multiple_of(ALIGNMENT) && range.end <= file.weights().end)
        .then(|| Weight(Storage::Mapped { dtype, shape, file: file.clone(), range }))
}

fn damaged(path: &Path, cause: impl Into<String>) -> Error {
    Error::Damaged { path: path.into(), cause: cause.into() }
}

impl MappedFile {
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    pub fn bytes(&self) -> &[u8] {
        &self.map
    }

    pub fn verify_weights(&self) -> Result<(), Error> {
        if checksum(&self.map[self.weights()]) != self.header.weights_checksum {
            let path = self.path().unwrap_or(Path::new(IN_MEMORY));
            return Err(damaged(path, "the weights do not match their checksum"));
        }
        Ok(())
    }

    fn weights(&self) -> Range<usize> {
        self.header.weights_offset as usize..self.map.len()
    }
}
