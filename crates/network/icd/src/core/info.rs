//! Reading the answers that a node's driver gave to info queries.

use std::borrow::Cow;

use kernway_wire::opencl::Info;

/// A parameter that the driver does not know reads as zero, or as empty.
pub trait Fields {
    fn bytes(&self, name: u32) -> &[u8];

    fn number(&self, name: u32) -> u64 {
        self.bytes(name).iter().take(8).rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
    }

    fn sizes(&self, name: u32) -> Vec<usize> {
        self.bytes(name).as_chunks().0.iter().map(|size| usize::from_le_bytes(*size)).collect()
    }

    fn text(&self, name: u32) -> Cow<'_, str> {
        String::from_utf8_lossy(until_nul(self.bytes(name)))
    }

    fn version(&self, name: u32) -> (u32, u32) {
        kernway_wire::opencl::parse_version(&self.text(name))
    }
}

impl Fields for Info {
    fn bytes(&self, name: u32) -> &[u8] {
        self.get(&name).map_or(&[], |bytes| bytes)
    }
}

pub fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}
