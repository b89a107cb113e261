//! When commands run: a queue orders them, an event says how far one is, and an engine is the thread that runs it.

pub mod activity;
mod engines;
mod event;
mod queue;

pub use engines::Engines;
pub use event::{Event, Launch};
pub use queue::{Queue, Work};
