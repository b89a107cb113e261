//! The `kernway` command, run as a user runs it, on files that numpy and onnx wrote.

mod arrays;
mod bad_input;
mod cache;
mod commands;
mod gpu;
mod hub;
mod libraries;
mod modules;
mod sandbox;
#[path = "../../../../../tests/skip.rs"]
mod skip;
