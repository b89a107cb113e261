//! What the compiler makes of small graphs: its plans, its instructions and its arithmetic.

mod amd;
mod bounds;
mod fusion;
mod instructions;
mod knobs;
mod libraries;
mod math;
mod narrow;
mod ordering;
mod precision;
#[path = "../../../../../tests/skip.rs"]
mod skip;
mod support;
mod tensor_cores;
mod types;
