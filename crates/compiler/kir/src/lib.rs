//! The kernel IR: loops, pointers and explicit vectors with masks.
//!
//! It knows nothing of tensors, graphs or any one instruction set.

mod builder;
mod error;
mod interpret;
mod ir;
mod late_symbols;
mod text;
mod value;
mod verify;

pub use builder::{Builder, Cell};
pub use error::{Error, Result};
pub use interpret::interpret;
pub use ir::{BinaryOp, Cache, Call, DotOp, Expr, Kernel, MatrixOp, Stmt, Type, UnaryOp, Value, Variable};
pub use text::parse;
pub use value::{Operand, Val};
pub use verify::verify;
