//! Filling a card's folder once its parts are built. What the user has added to the folder stays, and counts.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use kernway_base::{Durability, write_atomically};

use super::boot::{Boot, LINUX_IMAGES};
use super::{Card, flaw};
use crate::error::{Result, cannot};
use crate::{paths, text};

/// Also stops links that lead in a circle.
const MAX_DEPTH: usize = 16;

/// A card as it was laid out.
pub struct Contents {
    /// Relative to the card's folder.
    pub files: Vec<PathBuf>,
    /// Each thing that the board needs and the card does not have, with how to get it.
    pub lacks: Vec<String>,
}

/// For each name on the card, the file that goes there.
type Sources = BTreeMap<PathBuf, PathBuf>;

impl Card {
    pub fn lay_out(&self) -> Result<Contents> {
        let sources = self.sources();
        let earlier = fs::read(&self.record).ok().and_then(|list| serde_json::from_slice(&list).ok());
        let earlier: BTreeSet<PathBuf> = earlier.unwrap_or_default();
        for stale in earlier.iter().filter(|name| !sources.contains_key(*name)) {
            let _ = fs::remove_file(self.folder.join(stale));
        }
        text::write(&self.record, &serde_json::to_string(&Vec::from_iter(sources.keys())).unwrap_or_default())?;
        fs::create_dir_all(&self.folder).map_err(cannot("make", &self.folder))?;
        for (name, source) in &sources {
            copy(source, &self.folder.join(name)).map_err(cannot("copy to the card", source))?;
        }
        let mut present = Sources::new();
        gather(&self.folder, Path::new(""), &mut present);
        Ok(Contents { files: present.into_keys().collect(), lacks: self.audit(&sources) })
    }

    fn sources(&self) -> Sources {
        let mut sources = Sources::new();
        self.entries.iter().for_each(|(source, name)| gather(source, name, &mut sources));
        let vendors = self.vendors_card.iter().flat_map(|folder| paths::entries(folder));
        let platforms = self.boot.iter().flat_map(|boot| boot.image.iter().chain(&boot.files)).cloned();
        for source in vendors.chain(platforms) {
            let name = match paths::file_name(&source) {
                "init.sh" => "platform_init.sh",
                name => name,
            };
            gather(&source, name.as_ref(), &mut sources);
        }
        sources
    }

    fn audit(&self, sources: &Sources) -> Vec<String> {
        let mut lacks = Vec::new();
        for name in &self.containers {
            let emulated = Path::new(name).with_extension("sw_emu.xclbin");
            let mut absence =
                "only the vendor's tools make its bitstream; install them, or give --container".to_owned();
            if sources.contains_key(&emulated) {
                absence += &format!(" ({} is for emulation, and cannot take its place)", emulated.display());
            }
            let cause = fs::read(self.folder.join(name)).map_or(Some(absence), |bytes| flaw(&bytes));
            lacks.extend(cause.map(|cause| format!("{name}: {cause}")));
        }
        lacks.extend(self.lacks.iter().cloned());
        lacks.extend(self.boot.iter().flat_map(|boot| self.audit_boot(boot, sources)));
        lacks
    }

    fn audit_boot(&self, boot: &Boot, sources: &Sources) -> Vec<String> {
        let has = |name: &str| paths::join_ignoring_case(&self.folder, name).exists();
        let is_our_image = boot.image.is_some() && sources.get(Path::new("BOOT.BIN")) == boot.image.as_ref();
        let has_runtime = has("libxilinxopencl.so") || has("embedded_root") || self.containers.is_empty();
        let has_linux = LINUX_IMAGES.into_iter().any(has);
        let checks = [
            (!has("BOOT.BIN"), format!("BOOT.BIN: {}", boot.obstacle)),
            (
                is_our_image && self.needs_bitstream && !boot.image_has_bitstream,
                "the bitstream in BOOT.BIN: put the design's .bit file among the --boot-files".into(),
            ),
            (self.runs_linux && !has_linux, "image.ub: Linux comes with the platform, or in --boot-files".into()),
            (
                has("Image") && !has("image.ub") && !has("uramdisk.image.gz"),
                "a root file system: write rootfs.ext4 to the card's second partition".into(),
            ),
            (
                !has_linux && !has_runtime,
                "libxilinxopencl.so and zocl.ko: the runtime is in the platform's Linux image, or beside it".into(),
            ),
        ];
        checks.into_iter().filter(|(is_lacking, _)| *is_lacking).map(|(_, lack)| lack).collect()
    }
}

/// Adds the file `source`, or the files under it, where their names are still free.
fn gather(source: &Path, name: &Path, sources: &mut Sources) {
    if source.is_file() {
        sources.entry(name.to_owned()).or_insert_with(|| source.to_owned());
    } else if name.components().count() < MAX_DEPTH {
        paths::entries(source).iter().for_each(|entry| gather(entry, &name.join(paths::file_name(entry)), sources));
    }
}

fn copy(source: &Path, target: &Path) -> io::Result<()> {
    target.parent().map_or(Ok(()), fs::create_dir_all)?;
    // Writing would follow a link, to a file that is not the card's.
    if target.is_symlink() {
        fs::remove_file(target)?;
    }
    let mut original = File::open(source)?;
    write_atomically(target, Durability::Buffered, |file| io::copy(&mut original, file))?;
    let is_program = original.metadata()?.permissions().mode() & 0o111 != 0 || paths::has_extension(target, &["sh"]);
    fs::set_permissions(target, Permissions::from_mode(if is_program { 0o755 } else { 0o644 }))
}
