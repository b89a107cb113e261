//! Our `.xo` file: a line with the format's version, a line of JSON, and then the kernels' shared library, if any.

use std::path::Path;

use kernway_container::{Kernel, Source};
use serde::{Deserialize, Serialize};

use crate::{Error, host};

const MAGIC: &str = "kernway-xo ";
/// It covers `kernway/services.h` too, through which the library meets the runtime.
const VERSION: &str = "1";

#[derive(Default, Serialize, Deserialize)]
pub struct Object {
    pub kernels: Vec<CompiledKernel>,
    /// For the kernels that run on an OpenCL device.
    pub source: Option<Source>,
    /// Set for a library of OpenCL C. Those with the same key were made from the same text.
    pub library_key: Option<String>,
    pub library_bytes: usize,
    #[serde(skip)]
    pub library: Vec<u8>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct CompiledKernel {
    /// Without compute units. Its `code` says whether it is in the source or in the library.
    pub kernel: Kernel,
    /// One for each argument.
    pub ports: Vec<Interface>,
    pub has_barriers: bool,
    pub uses_pipes: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub enum Interface {
    #[default]
    Register,
    /// The names by which `--sp` knows it, less `m_axi_`.
    Memory(Vec<String>),
    Stream {
        bytes: usize,
        payload_bytes: usize,
    },
}

impl Object {
    pub fn write(mut self, path: &Path) -> Result<(), Error> {
        self.library_bytes = self.library.len();
        let description = serde_json::to_string(&self).map_err(|error| Error::file("write", path)(error.into()))?;
        host::write(path, &[format!("{MAGIC}{VERSION}\n{description}\n").as_bytes(), &self.library].concat())
    }

    pub fn read(path: &Path) -> Result<Self, Error> {
        let bytes = host::read(path)?;
        let refuse = |reason: &str| Error::Invalid(format!("{} {reason}", path.display()));
        let mut parts = bytes.splitn(3, |&byte| byte == b'\n');
        match parts.next().and_then(|line| line.strip_prefix(MAGIC.as_bytes())) {
            Some(version) if version == VERSION.as_bytes() => {}
            Some(_) => return Err(refuse("was made by another version of Kernway; compile the kernel again")),
            None if bytes.starts_with(b"PK") => {
                return Err(refuse(
                    "was made by the vendor's tools, and holds RTL that only a hardware simulator can run\n  \
                     if the kernel is in C++ or OpenCL C, remove the file and compile it again",
                ));
            }
            None => return Err(refuse("is not a compiled kernel")),
        }
        let object = parts.next().and_then(|line| serde_json::from_slice::<Self>(line).ok());
        let whole = object.zip(parts.next()).filter(|(object, library)| {
            let has_ports = |compiled: &CompiledKernel| compiled.ports.len() == compiled.kernel.arguments.len();
            object.library_bytes == library.len() && object.kernels.iter().all(has_ports)
        });
        let (object, library) = whole.ok_or_else(|| refuse("is damaged; remove it and compile the kernel again"))?;
        Ok(Self { library: library.to_vec(), ..object })
    }
}
