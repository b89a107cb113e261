use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use crate::{Compression, Error, Result};

const KEY_FILE: &str = "KERNWAY_KEY_FILE";
const TLS: &str = "KERNWAY_TLS";
const COMPRESSION: &str = "KERNWAY_COMPRESSION";

/// How a client connects.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Options {
    /// By default, the key held for the node, or else the user's own.
    pub key_file: Option<PathBuf>,
    /// By default, on unless the node is on loopback. A node that wants TLS gets it either way.
    pub tls: Option<bool>,
    pub compression: Compression,
}

impl Options {
    pub fn from_environment() -> Result<Options> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        let text = |name| variable(name).map(|value| value.to_string_lossy().into_owned());
        let wrong = |name: &'static str| move |why| Error::Setting(format!("{name}: {why}"));
        // dOpenCL asks only whether this one is set.
        let is_disabled = env::var_os("DCL_DISABLE_IO_LINK_COMPRESSION").is_some();
        let compression = text(COMPRESSION).map(|name| name.parse()).transpose().map_err(wrong(COMPRESSION))?;
        Ok(Options {
            key_file: variable(KEY_FILE).map(PathBuf::from),
            tls: text(TLS).as_deref().map(parse_switch).transpose().map_err(wrong(TLS))?,
            compression: compression.unwrap_or(if is_disabled { Compression::Off } else { Compression::Auto }),
        })
    }

    /// The variables that hand these options to another program, whatever folder it works in.
    pub fn variables(&self) -> Vec<(&'static str, OsString)> {
        let key_file = self.key_file.iter().map(|file| std::path::absolute(file).unwrap_or_else(|_| file.clone()));
        let tls = self.tls.map(|is_on| (TLS, if is_on { "on" } else { "off" }.into()));
        let compression = (COMPRESSION, self.compression.to_string().into());
        key_file.map(|file| (KEY_FILE, file.into())).chain(tls).chain([compression]).collect()
    }
}

pub fn parse_switch(text: &str) -> Result<bool, String> {
    match text.trim().to_lowercase().as_str() {
        "on" => Ok(true),
        "off" => Ok(false),
        _ => Err(format!("{text:?} is neither on nor off")),
    }
}
