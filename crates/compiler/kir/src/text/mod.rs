//! Kernels as text, one statement to a line. What is printed parses back to an equal kernel.
//!
//! ```text
//! kernel sum buffers 2 {        # a comment
//!   var x0: f32x8
//!   v0: ptr = buffer 0
//!   v1: i64 = constant 0
//!   v2: i64 = symbol 0
//!   v3: f32x8 = constant 0.0    # or the bits, as 0x0
//!   set x0, v3
//!   for v4 from v1 to v2 step 8 {
//!     v5: ptr = offset v0, v4, 4
//!     v6: f32x8 = load v5       # a mask would follow the pointer
//!     v7: f32x8 = get x0
//!     v8: f32x8 = add v7, v6
//!     set x0, v8
//!   }
//! }
//! ```
//!
//! A GPU kernel has `threads 128` before its brace, and a `map` line for each tensor map before its variables. In
//! `ptx "text" x0, v1`, updated variables come before inputs, and `\n`, `\"` and `\\` are the escapes.

mod parser;
mod printer;
mod tensor_map;

pub use parser::parse;
pub(crate) use printer::{Heading, Line};

use crate::{BinaryOp, Cache, DotOp, MatrixOp, UnaryOp};

/// Declares a type's spellings once, for both directions. The `match` makes a forgotten variant a compile error.
macro_rules! spellings {
    ($kind:ident: $($variant:ident $name:literal),*) => {
        impl $kind {
            pub(crate) fn name(self) -> &'static str {
                match self { $($kind::$variant => $name),* }
            }

            fn from_name(name: &str) -> Option<$kind> {
                match name { $($name => Some($kind::$variant),)* _ => None }
            }
        }
    };
}

spellings!(Cache: L1 "l1", L2 "l2");
spellings!(DotOp: Bytes "bytes", SmallBytes "small_bytes", Bf16 "bf16");
spellings!(MatrixOp: Mfma "mfma", Wmma "wmma");
spellings!(UnaryOp: Not "not", Neg "neg", Abs "abs", Sqrt "sqrt", Floor "floor", Round "round", Pin "pin");
spellings!(BinaryOp: Add "add", Sub "sub", Mul "mul", Div "div", Rem "rem", Min "min", Max "max", And "and", Or "or",
    Xor "xor", ShiftLeft "shift_left", ShiftRight "shift_right", Equal "equal", Less "less",
    LessOrEqual "less_or_equal");
