//! Named arrays in numpy's `.npz` format: a zip archive with one `NAME.npy` for each.

use std::collections::HashSet;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};

use anyhow::{Context, Result};
use kernway_base::Tensor;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::{Arrays, npy};

/// Deflate cannot expand its input by more than this.
const MAX_EXPANSION: u64 = 1032;

pub fn read(mut file: impl Read + Seek) -> Result<Arrays> {
    let file_bytes = file.seek(SeekFrom::End(0))?;
    let mut archive = ZipArchive::new(BufReader::new(file))
        .context("it is not a whole .npz file; write it with numpy.savez, or pass NAME=FILE.npy")?;
    let mut arrays = Arrays::new();
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index)?;
        let name = entry.name()?;
        let name = name.strip_suffix(".npy").unwrap_or(&name).to_owned();
        // The archive's directory is a claim too.
        let available = entry.size().min(file_bytes.saturating_mul(MAX_EXPANSION));
        let tensor = npy::read(&mut entry, available).and_then(|tensor| {
            // The checksum is tested only at the entry's end.
            io::copy(&mut entry, &mut io::sink())?;
            Ok(tensor)
        });
        let tensor = tensor.with_context(|| format!("array {name:?} is unusable"))?;
        arrays.push((name, tensor));
    }
    Ok(arrays)
}

pub fn write<'a>(sink: impl Write + Seek, arrays: impl Iterator<Item = (&'a str, &'a Tensor)>) -> io::Result<()> {
    let mut archive = ZipWriter::new(sink);
    // Always zip64, as numpy writes.
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
    // A model may list one value twice among its outputs.
    let mut written = HashSet::new();
    for (name, tensor) in arrays.filter(|(name, _)| written.insert(*name)) {
        archive.start_file(format!("{name}.npy"), options)?;
        npy::write(&mut archive, tensor)?;
    }
    archive.finish()?.flush()
}
