//! What stands for Metal Performance Shaders on any system but Apple's.

use std::path::Path;

use kernway_device::{Error, Result};

use super::buffer::Region;
use super::context::Context;

pub enum Product {}

pub fn find() -> Result<&'static Path> {
    Err(absent())
}

impl Product {
    pub fn new(_: &Context, _: [Region; 3], _: [usize; 4], _: bool) -> Result<Product> {
        Err(absent())
    }

    pub fn encode(&self, _: &mut wgpu::CommandEncoder) {
        match *self {}
    }
}

fn absent() -> Error {
    Error::Unavailable(
        "library mps comes with macOS, and runs only on Metal; compile the model without --libs mps".into(),
    )
}
