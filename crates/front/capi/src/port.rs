//! A model's inputs and outputs, described for C.

use std::ffi::{CString, c_char};
use std::ptr;

use kernway_module::flow::{Binding, Form};
use kernway_module::plan;

use crate::failure::c_string;
use crate::view::number_of;

/// The header's `KERNWAY_FREE`.
const FREE: usize = usize::MAX;

/// How many tensors an input or an output consists of.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq)]
#[allow(non_camel_case_types)]
pub enum Kind {
    /// One.
    KERNWAY_TENSOR = 0,
    /// One or none.
    KERNWAY_OPTIONAL = 1,
    /// Any number, called `NAME.0`, `NAME.1` and so on.
    KERNWAY_SEQUENCE = 2,
}

/// An input or an output of a model. It lasts as long as its session.
#[repr(C)]
pub struct Port {
    pub name: *const c_char,
    /// A `kernway_type`.
    pub dtype: u32,
    pub kind: Kind,
    /// `KERNWAY_FREE` if not even this is known before a run. The two arrays are then empty.
    pub rank: usize,
    /// For each axis its extent, or `KERNWAY_FREE`.
    pub shape: *const usize,
    /// For each free axis the name of its dimension, or an expression over such names. NULL for the others.
    pub dimensions: *const *const c_char,
}

/// A port, with what it points to. All of that is on the heap, so this may move.
pub struct Described {
    pub port: Port,
    pub name: CString,
    _shape: Vec<usize>,
    _dimensions: (Vec<*const c_char>, Vec<Option<CString>>),
}

impl Described {
    /// `bindings` is empty for a model with no script.
    pub fn list(ports: &[plan::Port], symbols: &[String], bindings: &[Binding]) -> Vec<Described> {
        ports.iter().enumerate().map(|(index, port)| Described::new(port, symbols, bindings.get(index))).collect()
    }

    fn new(port: &plan::Port, symbols: &[String], binding: Option<&Binding>) -> Described {
        let name = c_string(&port.name);
        let shape: Vec<_> = port.shape.iter().map(|extent| extent.as_usize().unwrap_or(FREE)).collect();
        let texts = port.shape.iter().map(|axis| axis.as_usize().is_none().then(|| c_string(&axis.named(symbols))));
        let texts: Vec<_> = texts.collect();
        let dimensions: Vec<_> = texts.iter().map(|text| text.as_ref().map_or(ptr::null(), |t| t.as_ptr())).collect();
        let port = Port {
            name: name.as_ptr(),
            dtype: number_of(port.dtype),
            kind: match binding.map(|binding| binding.form) {
                Some(Form { is_sequence: true, .. }) => Kind::KERNWAY_SEQUENCE,
                Some(Form { is_optional: true, .. }) => Kind::KERNWAY_OPTIONAL,
                _ => Kind::KERNWAY_TENSOR,
            },
            rank: if binding.is_none_or(|binding| binding.has_shape) { shape.len() } else { FREE },
            shape: shape.as_ptr(),
            dimensions: dimensions.as_ptr(),
        };
        Described { port, name, _shape: shape, _dimensions: (dimensions, texts) }
    }
}
