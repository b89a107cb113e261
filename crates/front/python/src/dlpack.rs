//! DLPack, by which libraries hand each other tensors: both the versioned form of 1.0 and the older one.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::ptr::{self, NonNull};
use std::slice;

use kernway::{DType, Tensor};
use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict};
use pyo3::{ffi, intern};

use crate::arrays;
use crate::errors::{Result, fail};
use crate::feed::{Given, OnGpu};

pub const CPU: i32 = 1;
pub const CUDA: i32 = 2;
const CUDA_HOST: i32 = 3;
/// CUDA's default stream, which a session waits for before it reads another library's tensor.
const DEFAULT_STREAM: i32 = 1;

const OLD_NAME: &CStr = c"dltensor";
const VERSIONED_NAME: &CStr = c"dltensor_versioned";

const CODES: [(DType, u8); 18] = {
    use DType::*;
    [
        (I8, 0),
        (I16, 0),
        (I32, 0),
        (I64, 0),
        (U8, 1),
        (U16, 1),
        (U32, 1),
        (U64, 1),
        (F16, 2),
        (F32, 2),
        (F64, 2),
        (BF16, 4),
        (Bool, 6),
        (F8E4M3FN, 10),
        (F8E4M3FNUZ, 11),
        (F8E5M2, 12),
        (F8E5M2FNUZ, 13),
        (F8E8M0, 14),
    ]
};

/// `DLTensor`.
#[repr(C)]
struct Layout {
    data: *mut c_void,
    device_type: i32,
    device_index: i32,
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// In elements. Null if it is dense.
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensor`.
#[repr(C)]
struct Old {
    layout: Layout,
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Old),
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Versioned),
    flags: u64,
    layout: Layout,
}

/// The capsule is kept unconsumed as the tensor's owner, so that its producer's own destructor releases it.
pub fn import(name: &str, source: &Bound<'_, PyAny>) -> Result<Given> {
    let py = source.py();
    let (device_type, index): (i32, i32) = source.call_method0(intern!(py, "__dlpack_device__"))?.extract()?;
    if ![CPU, CUDA, CUDA_HOST].contains(&device_type) {
        let problem = format!("is on a device of DLPack's type {device_type}; move it to the CPU or to CUDA");
        return fail("InvalidInputError", format!("input {name:?} {problem}"));
    }
    let capsule = ask_for_capsule(source, device_type == CUDA)?;
    // SAFETY: a capsule of one of these names holds that structure, and a later major version keeps the first field.
    let layout = unsafe {
        match capsule.is_valid_checked(Some(VERSIONED_NAME)) {
            true => {
                let managed = capsule.pointer_checked(Some(VERSIONED_NAME))?.cast::<Versioned>();
                match managed.cast::<u32>().read() {
                    ..=1 => &managed.as_ref().layout,
                    major => return fail("UnsupportedError", format!("input {name:?} is of DLPack {major}, not 1")),
                }
            }
            false => &capsule.pointer_checked(Some(OLD_NAME))?.cast::<Old>().as_ref().layout,
        }
    };
    let Layout { code, bits, lanes, .. } = *layout;
    let known = CODES.iter().find(|(dtype, own)| (*own, dtype.size() * 8, 1) == (code, bits.into(), lanes));
    let Some(&(dtype, _)) = known else {
        let problem = format!("holds DLPack's type {code} of {bits} bits, which no model can take; convert it");
        return fail("InputTypeError", format!("input {name:?} {problem}"));
    };
    let axes = |start: *const i64| match usize::try_from(layout.rank) {
        // SAFETY: the producer keeps one number for each axis there.
        Ok(rank @ 1..) if !start.is_null() => unsafe { slice::from_raw_parts(start, rank) },
        _ => &[],
    };
    let shape: Vec<_> = axes(layout.shape).iter().map(|&extent| extent as usize).collect();
    let (strides, start) = (axes(layout.strides), layout.data.cast::<u8>().wrapping_add(layout.byte_offset as usize));
    let mut axes = shape.iter().zip(strides).zip(dense_strides(&shape));
    let is_dense = shape.contains(&0) || axes.all(|((&extent, &stride), dense)| extent == 1 || stride == dense);
    let owner = capsule.clone().into_any().unbind();
    Ok(match (device_type == CUDA, is_dense) {
        (true, true) => Given::Gpu(OnGpu { dtype, shape, index: index as usize, address: start as u64, owner }),
        (true, false) => return import(name, &densely(name, source)?),
        // SAFETY: the capsule keeps the elements alive.
        (false, true) => Given::Host(unsafe { arrays::lend(dtype, &shape, start, owner) }?),
        (false, false) => {
            let mut tensor = Tensor::zeros(dtype, &shape)?;
            // SAFETY: the capsule keeps the elements alive, and the strides are theirs.
            unsafe { gather(start, &shape, strides, dtype.size(), tensor.bytes_mut()) };
            Given::Host(if dtype == DType::Bool { Tensor::from_bytes(dtype, &shape, tensor.bytes())? } else { tensor })
        }
    })
}

fn ask_for_capsule<'py>(source: &Bound<'py, PyAny>, is_cuda: bool) -> PyResult<Bound<'py, PyCapsule>> {
    let (py, options) = (source.py(), PyDict::new(source.py()));
    let (method, version) = (intern!(py, "__dlpack__"), intern!(py, "max_version"));
    if is_cuda {
        options.set_item(intern!(py, "stream"), DEFAULT_STREAM)?;
    }
    options.set_item(version, (1, 0))?;
    let capsule = source.call_method(method, (), Some(&options)).or_else(|error| {
        if !error.is_instance_of::<PyTypeError>(py) {
            return Err(error);
        }
        options.del_item(version)?;
        source.call_method(method, (), Some(&options))
    });
    Ok(capsule?.cast_into()?)
}

/// A dense copy of a GPU's tensor, by its own library: `contiguous` is PyTorch's, and `copy("C")` CuPy's.
fn densely<'py>(name: &str, source: &Bound<'py, PyAny>) -> Result<Bound<'py, PyAny>> {
    match source.call_method0("contiguous").or_else(|_| source.call_method1("copy", ("C",))) {
        Ok(copy) if !copy.is(source) => Ok(copy),
        _ => fail("InvalidInputError", format!("input {name:?} is on a GPU and not contiguous; make it so")),
    }
}

fn dense_strides(shape: &[usize]) -> Vec<i64> {
    (1..=shape.len()).map(|axis| shape[axis..].iter().fold(1, |all: i64, &one| all.wrapping_mul(one as i64))).collect()
}

/// # Safety
/// Elements of `size` bytes must lie at `start` as `shape` and `strides` say. `to` must have room for just those.
unsafe fn gather(start: *const u8, shape: &[usize], strides: &[i64], size: usize, to: &mut [u8]) {
    if let ([], _) | ([_], [1]) = (shape, strides) {
        // SAFETY: what is left is one run of elements.
        return to.copy_from_slice(unsafe { slice::from_raw_parts(start, to.len()) });
    }
    for (index, part) in to.chunks_exact_mut(to.len() / shape[0]).enumerate() {
        let start = start.wrapping_offset(index as isize * strides[0] as isize * size as isize);
        // SAFETY: this is one slice along the first axis.
        unsafe { gather(start, &shape[1..], &strides[1..], size, part) };
    }
}

/// What a capsule of ours keeps alive.
struct Kept {
    shape: Vec<i64>,
    strides: Vec<i64>,
    _elements: Box<dyn Send>,
}

/// A capsule for the dense elements at `address`, which `elements` keeps alive.
pub fn export<'py>(
    py: Python<'py>,
    (dtype, shape): (DType, &[usize]),
    ((device_type, device_index), address): ((i32, i32), u64),
    elements: Box<dyn Send>,
    is_versioned: bool,
) -> PyResult<Bound<'py, PyCapsule>> {
    let code = CODES.iter().find(|(known, _)| *known == dtype).map(|(_, code)| *code);
    let code = code.ok_or_else(|| PyBufferError::new_err(format!("DLPack cannot hold {dtype}; use .numpy()")))?;
    let extents = shape.iter().map(|&extent| extent as i64).collect();
    let kept = Kept { shape: extents, strides: dense_strides(shape), _elements: elements };
    let layout = Layout {
        data: ptr::with_exposed_provenance_mut(address as usize),
        device_type,
        device_index,
        rank: shape.len() as i32,
        code,
        bits: dtype.size() as u8 * 8,
        lanes: 1,
        shape: kept.shape.as_ptr(),
        strides: kept.strides.as_ptr(),
        byte_offset: 0,
    };
    let context = Box::into_raw(Box::new(kept)).cast();
    let (managed, name) = if is_versioned {
        let managed = Versioned { version: [1, 0], context, deleter: delete_versioned, flags: 0, layout };
        (NonNull::from(Box::leak(Box::new(managed))).cast(), VERSIONED_NAME)
    } else {
        (NonNull::from(Box::leak(Box::new(Old { layout, context, deleter: delete_old }))).cast(), OLD_NAME)
    };
    // SAFETY: the pointer stays valid until its deleter runs, which the consumer or `destroy` sees to.
    unsafe { PyCapsule::new_with_pointer_and_destructor(py, managed, name, Some(destroy)) }
}

unsafe extern "C" fn delete_old(managed: *mut Old) {
    // SAFETY: `export` made both boxes, and a deleter runs once.
    drop(unsafe { Box::from_raw(Box::from_raw(managed).context.cast::<Kept>()) });
}

unsafe extern "C" fn delete_versioned(managed: *mut Versioned) {
    // SAFETY: as above.
    drop(unsafe { Box::from_raw(Box::from_raw(managed).context.cast::<Kept>()) });
}

/// A consumer renames the capsule that it takes over.
unsafe extern "C" fn destroy(capsule: *mut ffi::PyObject) {
    // SAFETY: Python passes a live capsule, and its name tells what `export` put in it.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, VERSIONED_NAME.as_ptr()) == 1 {
            delete_versioned(ffi::PyCapsule_GetPointer(capsule, VERSIONED_NAME.as_ptr()).cast());
        } else if ffi::PyCapsule_IsValid(capsule, OLD_NAME.as_ptr()) == 1 {
            delete_old(ffi::PyCapsule_GetPointer(capsule, OLD_NAME.as_ptr()).cast());
        }
    }
}
