//! The processor that this program runs on. Kernels use inputs, outputs and mapped weights where they lie.
//!
//! It is all that the small runtime has of drivers, so it opens no library and starts no process.

mod executable;
mod level;
mod libraries;
mod limits;
#[cfg(target_os = "macos")]
mod macos;
mod memory;
mod pool;
mod queue;
#[cfg(not(target_os = "macos"))]
mod topology;

use std::fmt;
use std::sync::Arc;

use kernway_base::CpuLevel;
use kernway_device::{Device, Error, Executable, Image, Result};
pub use level::{LEVEL_VARIABLE, host_level};
use libraries::NoLibraries;
pub use libraries::{Buffers, Libraries, Plan};
pub use limits::memory_limit;
#[cfg(target_os = "macos")]
pub use macos::{cpu_name, default_threads, host_caches};
use pool::Pool;
#[cfg(not(target_os = "macos"))]
pub use topology::{cpu_name, default_threads, host_caches};

/// Far more threads than any machine gains from; a greater number is a mistake.
pub const MAX_THREADS: usize = 1024;

/// The CPU with a pool of threads. Clones share the pool, as do all the modules loaded on them.
#[derive(Clone)]
pub struct Cpu {
    level: CpuLevel,
    pool: Arc<Pool>,
    libraries: &'static dyn Libraries,
}

impl Cpu {
    /// Opens the CPU with this many threads, the caller's included, or with [`default_threads`].
    pub fn new(threads: Option<usize>) -> Result<Cpu> {
        let threads = threads.unwrap_or_else(|| default_threads().min(MAX_THREADS));
        if !(1..=MAX_THREADS).contains(&threads) {
            return Err(Error::Unavailable(format!("cannot run on {threads} threads; choose from 1 to {MAX_THREADS}")));
        }
        let level = host_level()?;
        let pool = Pool::new(threads).map_err(|cause| Error::System { action: "start a worker thread", cause })?;
        Ok(Cpu { level, pool: Arc::new(pool), libraries: &NoLibraries })
    }

    /// The same CPU, able to run modules that call outside libraries.
    pub fn with_libraries(self, libraries: &'static dyn Libraries) -> Cpu {
        Cpu { libraries, ..self }
    }

    /// The same CPU, running no code above `level`.
    pub fn limited_to(self, level: CpuLevel) -> Cpu {
        Cpu { level: self.level.common(level), ..self }
    }

    /// The best code that this runs.
    pub fn level(&self) -> CpuLevel {
        self.level
    }

    pub fn threads(&self) -> usize {
        self.pool.threads()
    }
}

impl Device for Cpu {
    fn description(&self) -> String {
        match std::env::var(LEVEL_VARIABLE) {
            Ok(level) if !level.is_empty() => format!("cpu ({}, with {LEVEL_VARIABLE}={level})", cpu_name()),
            _ => format!("cpu ({})", cpu_name()),
        }
    }

    fn targets(&self) -> Vec<String> {
        targets(self.level)
    }

    fn host_memory(&self) -> u64 {
        memory_limit()
    }

    fn load(&self, image: Image<'_>) -> Result<Box<dyn Executable>> {
        Ok(Box::new(executable::CpuExecutable::load(image, self.pool.clone(), self.libraries)?))
    }
}

/// The names of the targets that run where `best` does, fastest first.
pub fn targets(best: CpuLevel) -> Vec<String> {
    CpuLevel::ALL.iter().rev().filter(|level| best.includes(**level)).map(CpuLevel::to_string).collect()
}

impl fmt::Debug for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cpu").field("level", &self.level).field("threads", &self.threads()).finish()
    }
}
