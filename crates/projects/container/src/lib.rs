//! Kernel containers: `xclbin2` files, Kernway's and the vendor's, and the C interface of the library in ours.
//!
//! It neither compiles kernels nor runs them.

mod boards;
mod frame;
mod metadata;
mod model;
pub mod native;
mod payload;
mod tables;

pub use boards::Processor;
use frame::{Frame, Section};
pub use model::*;

/// What every container starts with.
pub const MAGIC: [u8; 8] = *b"xclbin2\0";

/// Why bytes are not a container, or a container cannot be written.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    fn damaged(cause: impl std::fmt::Display) -> Self {
        Self(format!("the container is damaged: {cause}; build or copy it again"))
    }
}

impl Container {
    /// Reads an `xclbin2` file.
    pub fn read(bytes: &[u8]) -> Result<Self, Error> {
        let frame = Frame::read(bytes)?;
        if let Some(section) = frame.sections.iter().find(|section| payload::is_ours(section)) {
            return payload::read(section.bytes);
        }
        let mut container = match frame.section(frame::METADATA) {
            Some(xml) => metadata::read(xml)?,
            None => Self::default(),
        };
        tables::read(&frame, &mut container)?;
        (container.uuid, container.target) = (frame.uuid, frame.target);
        if !frame.platform.is_empty() {
            container.platform = frame.platform;
        }
        Ok(container)
    }

    /// Gives the `xclbin2` file. Equal containers give equal bytes.
    pub fn write(&self) -> Result<Vec<u8>, Error> {
        self.check().map_err(Error)?;
        let mut sections = vec![(frame::METADATA, metadata::write(self).into_bytes())];
        sections.extend(tables::write(self));
        if self.emulation.is_some() {
            sections.push((frame::USER_METADATA, payload::write(self)?));
        }
        let sections = sections.iter().map(|(kind, bytes)| Section { kind: *kind, bytes }).collect();
        Ok(Frame { platform: self.platform.clone(), uuid: self.uuid, target: self.target, sections }.write())
    }

    /// Holds that each part which refers to another finds it.
    fn check(&self) -> Result<(), String> {
        let emulation = self.emulation.as_ref();
        for kernel in &self.kernels {
            let has_code = match kernel.code {
                Code::Vendor => true,
                Code::Source(index) => emulation.is_some_and(|code| index < code.sources.len()),
                Code::Library => emulation.is_some_and(|code| code.library.is_some()),
            };
            if !has_code {
                return Err(format!("the code of kernel {} is missing", kernel.name));
            }
        }
        for (_, unit) in self.compute_units() {
            if let Some(bank) = unit.banks.values().flatten().find(|name| self.bank_index(name).is_none()) {
                return Err(format!("compute unit {} uses {bank}, which is not among the banks", unit.name));
            }
        }
        Ok(())
    }
}
