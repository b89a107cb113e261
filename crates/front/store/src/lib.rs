//! From a model's name to its module, for the command and the Python package alike: `hf://` and the compile cache.
//!
//! It prints nothing, and knows neither of its callers' arguments.

mod cache;
mod file;
mod hub;
mod programs;
mod settings;

use std::io::Read;

pub use cache::{Built, Cache};
pub use file::{ModelFile, OpenedModule};
pub use programs::{further_files, operators};
pub use settings::{Settings, Source};

/// Whoever is waiting.
pub trait Audience {
    fn note(&self, text: &str);

    /// Something failed that only costs time.
    fn warn(&self, error: anyhow::Error);

    /// Shows a step until the result is dropped.
    fn step(&self, _name: &str) -> Box<dyn std::any::Any> {
        Box::new(())
    }

    /// Follows the download of a file of this size, which is 0 if unknown. An error from the result ends it.
    fn download(&self, file: &str, bytes: u64, source: Box<dyn Read>) -> Box<dyn Read>;
}
