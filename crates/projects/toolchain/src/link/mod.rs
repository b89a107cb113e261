//! Joins compiled kernels into a container.

mod connectivity;
mod native;

use std::collections::HashSet;

use kernway_container::{Code, Container, Emulation, Library};

use crate::object::{Interface, Object};
use crate::{Error, Link, Report, host};

/// What the container's kernel of the same index does not say.
struct Origin {
    /// An index into the images, for a kernel in the library.
    image: Option<usize>,
    ports: Vec<Interface>,
    has_barriers: bool,
    uses_pipes: bool,
}

/// The shared library of one or more kernels.
struct Image {
    bytes: Vec<u8>,
    key: Option<String>,
}

#[derive(Default)]
struct Design {
    container: Container,
    origins: Vec<Origin>,
    images: Vec<Image>,
    emulation: Emulation,
    messages: String,
}

pub fn link(job: &Link) -> Result<Report, Error> {
    let mut design = Design::default();
    let mut seen = HashSet::new();
    for path in job.objects.iter().filter(|path| seen.insert(*path)) {
        design.add(Object::read(path)?).map_err(|fault| Error::Invalid(format!("{} {fault}", path.display())))?;
    }
    let refuse = |fault: String| Error::Invalid(format!("cannot link {}: {fault}", job.output.display()));
    if design.origins.is_empty() {
        return Err(refuse("it has no kernels".to_owned()));
    }
    design.make_compute_units(&job.compute_units).map_err(refuse)?;
    design.connect_banks(&job.banks).map_err(refuse)?;
    design.connect_streams(&job.streams).map_err(refuse)?;
    if !design.images.is_empty() {
        design.emulation.library = Some(Library { bytes: native::build(&design)? });
    }

    let Design { mut container, emulation, messages, .. } = design;
    container.platform = job.platform.clone();
    container.emulation = Some(emulation);
    let written = |container: &Container| container.write().map_err(|error| refuse(error.to_string()));
    blake3::Hasher::new().update(&written(&container)?).finalize_xof().fill(&mut container.uuid);
    host::write(&job.output, &written(&container)?)?;
    let inputs = job.objects.iter().filter_map(|path| std::path::absolute(path).ok()).collect();
    Ok(Report { inputs, messages })
}

impl Design {
    fn add(&mut self, object: Object) -> Result<(), String> {
        // Kernels of one file share its text, so that the device compiles it once.
        let source = object.source.map(|source| place(&mut self.emulation.sources, source, PartialEq::eq));
        let image = (!object.library.is_empty()).then(|| {
            let image = Image { bytes: object.library, key: object.library_key };
            place(&mut self.images, image, |one, other| one.key.is_some() && one.key == other.key)
        });
        for compiled in object.kernels {
            let mut kernel = compiled.kernel;
            if self.container.kernel(&kernel.name).is_some() {
                return Err(format!("has kernel {}, and so does an earlier file of the same container", kernel.name));
            }
            let image = image.filter(|_| kernel.code == Code::Library);
            if image.is_none() {
                kernel.code = Code::Source(source.ok_or("is damaged; remove it and compile the kernel again")?);
            }
            self.container.kernels.push(kernel);
            let (ports, has_barriers, uses_pipes) = (compiled.ports, compiled.has_barriers, compiled.uses_pipes);
            self.origins.push(Origin { image, ports, has_barriers, uses_pipes });
        }
        Ok(())
    }

    fn warn(&mut self, text: &str) {
        self.messages += &format!("warning: {text}\n");
    }
}

/// The index of `item` or its like, which is added if it is not there.
fn place<T>(list: &mut Vec<T>, item: T, is_like: impl Fn(&T, &T) -> bool) -> usize {
    list.iter().position(|other| is_like(other, &item)).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}
