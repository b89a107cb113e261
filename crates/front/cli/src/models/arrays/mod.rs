//! A model's inputs and outputs: numpy's files, made-up inputs, and values as text.

pub mod seeded;

use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use kernway::{DType, Element, Port, Tensor, bf16, f16};
use kernway_arrays::npy;
pub use kernway_arrays::{Arrays, npz};

/// Reads what `--inputs` names: each is `FILE.npz`, TVM's `FILE.params` or `NAME=FILE.npy`.
pub fn read(sources: &[PathBuf]) -> Result<Arrays> {
    let mut arrays = Arrays::new();
    for source in sources {
        let (path, found) = match split_name(source) {
            Some((name, path)) => (path, read_npy(path).map(|tensor| vec![(name.to_owned(), tensor)])),
            None if is_params(source) => (source.as_path(), kernway::tvm::read_params(source).map_err(Into::into)),
            None => (source.as_path(), read_npz(source)),
        };
        for (name, tensor) in found.with_context(|| format!("cannot read inputs from {}", path.display()))? {
            ensure!(arrays.iter().all(|(known, _)| *known != name), "input {name:?} is given twice");
            arrays.push((name, tensor));
        }
    }
    Ok(arrays)
}

/// The extension counts too, so that a file with a damaged start is still explained as one of these.
pub fn is_params(path: &Path) -> bool {
    kernway::tvm::is_params(path) || path.extension().is_some_and(|extension| extension == "params")
}

/// Gives arrays of bytes the narrow types that the model declares for them.
pub fn with_narrow_types(arrays: Arrays, ports: &[Port]) -> Result<Arrays> {
    kernway_arrays::with_narrow_types(arrays, ports.iter().map(|port| (port.name.as_str(), port.dtype)))
}

/// The file that one `--inputs` names.
pub fn file_of(source: &Path) -> &Path {
    split_name(source).map_or(source, |(_, path)| path)
}

/// Both names and paths may hold `=`, so the reading that names a real file wins.
fn split_name(source: &Path) -> Option<(&str, &Path)> {
    if source.exists() {
        return None;
    }
    let bytes = source.as_os_str().as_bytes();
    let splits = (0..bytes.len())
        .filter(|&at| bytes[at] == b'=')
        .filter_map(|at| Some((str::from_utf8(&bytes[..at]).ok()?, Path::new(OsStr::from_bytes(&bytes[at + 1..])))));
    splits.min_by_key(|(_, path)| !path.exists())
}

fn read_npy(path: &Path) -> Result<Tensor> {
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    // A pipe has no length.
    let available = if metadata.is_file() { metadata.len() } else { u64::MAX };
    npy::read(&mut BufReader::new(file), available)
}

fn read_npz(path: &Path) -> Result<Arrays> {
    let (file, mut start) = (File::open(path)?, Vec::new());
    (&file).take(npy::MAGIC.len() as u64).read_to_end(&mut start)?;
    ensure!(start != npy::MAGIC, "a .npy file does not name its array; pass --inputs NAME={}", path.display());
    npz::read(file)
}

/// The first `limit` elements, then an ellipsis if there are more.
pub fn first_values(tensor: &Tensor, limit: usize) -> Result<String> {
    fn show<T: Element + std::fmt::Debug>(tensor: &Tensor, limit: usize) -> Result<Vec<String>> {
        Ok(tensor.values::<T>()?.iter().take(limit).map(|value| format!("{value:?}")).collect())
    }
    let mut words = match tensor.dtype() {
        DType::Bool => show::<bool>(tensor, limit),
        DType::U8 => show::<u8>(tensor, limit),
        DType::I8 => show::<i8>(tensor, limit),
        DType::U16 => show::<u16>(tensor, limit),
        DType::I16 => show::<i16>(tensor, limit),
        DType::U32 => show::<u32>(tensor, limit),
        DType::I32 => show::<i32>(tensor, limit),
        DType::U64 => show::<u64>(tensor, limit),
        DType::I64 => show::<i64>(tensor, limit),
        DType::F16 => show::<f16>(tensor, limit),
        DType::BF16 => show::<bf16>(tensor, limit),
        DType::F32 => show::<f32>(tensor, limit),
        DType::F64 => show::<f64>(tensor, limit),
        narrow if narrow.is_narrow() => {
            Ok(tensor.bytes().iter().take(limit).map(|code| format!("{code:#04x}")).collect())
        }
        other => anyhow::bail!("{other} values cannot be printed; pass --output"),
    }?;
    if tensor.len() > limit {
        words.push("...".to_owned());
    }
    Ok(words.join(" "))
}
