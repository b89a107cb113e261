//! Kernway's own section: a mark, a version, a checksum of the rest, the container as JSON, a zero, the library.

use crate::frame::{Section, USER_METADATA};
use crate::{Container, Error};

const MARK: &[u8] = b"KERNWAY\0";
const VERSION: u32 = 1;

pub fn is_ours(section: &Section) -> bool {
    section.kind == USER_METADATA && section.bytes.starts_with(MARK)
}

pub fn write(container: &Container) -> Result<Vec<u8>, Error> {
    let mut container = container.clone();
    let library = library(&mut container).map(std::mem::take).unwrap_or_default();
    let mut body = serde_json::to_vec(&container).map_err(|error| Error(error.to_string()))?;
    body.push(0);
    body.extend(library);
    Ok([MARK, &VERSION.to_le_bytes(), blake3::hash(&body).as_bytes(), &body].concat())
}

pub fn read(section: &[u8]) -> Result<Container, Error> {
    let cut_short = || Error::damaged("its emulation code is cut short");
    let (version, rest) = section[MARK.len()..].split_first_chunk().ok_or_else(cut_short)?;
    let version = u32::from_le_bytes(*version);
    if version != VERSION {
        return Err(Error(format!(
            "the container's emulation code has version {version}, and this Kernway reads {VERSION}; rebuild it"
        )));
    }
    let (checksum, body) = rest.split_first_chunk().ok_or_else(cut_short)?;
    if blake3::hash(body) != *checksum {
        return Err(Error::damaged("its emulation code does not match its checksum"));
    }
    let end = body.iter().position(|&byte| byte == 0).ok_or_else(cut_short)?;
    let mut container: Container = serde_json::from_slice(&body[..end]).map_err(Error::damaged)?;
    if let Some(library) = library(&mut container) {
        *library = body[end + 1..].to_vec();
    }
    container.check().map_err(Error::damaged)?;
    Ok(container)
}

fn library(container: &mut Container) -> Option<&mut Vec<u8>> {
    Some(&mut container.emulation.as_mut()?.library.as_mut()?.bytes)
}
