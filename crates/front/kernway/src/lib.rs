//! Compile ONNX models to native code, and run them.
//!
//! ```
//! use kernway::{Compiler, Module, Tensor};
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # std::fs::copy("../../../examples/digits/digits.onnx", folder.path().join("digits.onnx"))?;
//! # std::env::set_current_dir(&folder)?;
//!
//! Compiler::new().compile("digits.onnx")?.save("digits.kwm")?;
//!
//! let session = Module::open("digits.kwm")?.load()?;
//! // A 16 by 16 image of one upright stroke.
//! let pixels: Vec<f32> = (0..256).map(|i| f32::from(matches!((i / 16, i % 16), (2..14, 8..10)))).collect();
//! let outputs = session.run(&[("images", Tensor::new(&[1, 1, 16, 16], &pixels)?)])?;
//! assert_eq!(outputs["digit"].values::<i64>()?, [1]);
//! # Ok(())
//! # }
//! ```
//!
//! Without the default feature `compiler` there is no `Compiler`, and modules still load and run.
//!
//! This crate owns the names that stay compatible from release to release, and no type of the compiler or the runtime
//! shows through it. It knows nothing of terminals, downloads or the compile cache.
#![warn(missing_docs)]

mod cache;
#[cfg(feature = "compiler")]
mod compiler;
mod device;
mod device_tensor;
mod error;
#[cfg(feature = "compiler")]
pub mod expr;
mod module;
mod names;
mod node;
mod outputs;
mod pool;
mod port;
mod profile;
mod session;
pub mod tvm;

pub use cache::Cache;
#[cfg(feature = "compiler")]
pub use compiler::Compiler;
#[cfg(feature = "compiler")]
pub use compiler::check::{CheckReport, Finding, OutputError, Problem};
#[cfg(feature = "compiler")]
pub use compiler::tuning::{Record, Records, Tuner, TuningReport};
pub use device::{Device, DeviceInfo, DeviceKind, Limits, RemoteDevice};
pub use device_tensor::DeviceTensor;
pub use error::{Error, ErrorKind, Result};
pub use kernway_base::{DType, Element, Tensor, TensorError, bf16, f16, interruptible};
pub use module::{LoadOptions, Module};
pub use names::{Compression, Library, Precision, Stage, Target};
pub use node::Node;
pub use outputs::Outputs;
pub use pool::Pool;
pub use port::{Extent, Port, PortKind};
pub use profile::Profile;
#[cfg(feature = "compiler")]
pub use profile::{Bandwidth, Bound, Peaks, Utilization};
pub use session::{PendingRun, Session, StepProfile};
