//! What the node's owner chose, as far as workers need to know it.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The settings that every worker is given.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    /// Offer only the OpenCL platforms whose names contain this.
    pub platform: Option<String>,
    /// Flush the OpenCL queue after each command.
    pub force_flush: bool,
    /// The bytes that one client may hold.
    pub memory_limit: Option<u64>,
    /// Where uploads are kept. All workers share it, and it may not exist yet.
    pub cache_folder: PathBuf,
    /// The bytes that `cache_folder` may hold.
    pub cache_limit: u64,
}
