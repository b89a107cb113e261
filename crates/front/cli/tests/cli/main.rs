//! The `kernway` command, run as a user runs it, on files that numpy and onnx wrote.

mod arrays;
mod bad_input;
mod c_api;
mod cache;
mod check;
mod commands;
mod cpu_libraries;
mod dynamic;
mod enclave;
mod expressions;
mod gpu;
mod hub;
mod libraries;
mod limits;
mod modules;
mod primitives;
mod profile;
mod quantized;
mod sandbox;
#[path = "../../../../../tests/skip.rs"]
mod skip;
mod tvm;
mod wgpu;
