//! The kernel IR: loops, pointers and explicit vectors with masks.
//!
//! It knows nothing of tensors, graphs or any one instruction set.

mod builder;
mod ir;
mod value;

pub use builder::{Builder, Cell};
pub use ir::{BinaryOp, Cache, Expr, Kernel, Stmt, Type, UnaryOp, Value, Variable};
pub use value::{Operand, Val};
