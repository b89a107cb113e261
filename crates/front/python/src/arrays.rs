//! numpy's arrays as tensors and back, with no copy.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::{ptr, slice};

use kernway::{DType, Tensor};
use numpy::npyffi::{self, NpyTypes, PY_ARRAY_API};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::errors::{Result, fail};

/// numpy's own types come first, and then those of `ml_dtypes`.
const NAMES: [(DType, &str); 25] = {
    use DType::*;
    [
        (F32, "float32"),
        (I64, "int64"),
        (Bool, "bool"),
        (U8, "uint8"),
        (I8, "int8"),
        (U16, "uint16"),
        (I16, "int16"),
        (U32, "uint32"),
        (I32, "int32"),
        (U64, "uint64"),
        (F16, "float16"),
        (F64, "float64"),
        (BF16, "bfloat16"),
        (U4, "uint4"),
        (I4, "int4"),
        (U2, "uint2"),
        (I2, "int2"),
        (F8E4M3FN, "float8_e4m3fn"),
        (F8E4M3FNUZ, "float8_e4m3fnuz"),
        (F8E5M2, "float8_e5m2"),
        (F8E5M2FNUZ, "float8_e5m2fnuz"),
        (F8E8M0, "float8_e8m0fnu"),
        (F6E2M3, "float6_e2m3fn"),
        (F6E3M2, "float6_e3m2fn"),
        (F4E2M1, "float4_e2m1fn"),
    ]
};
const NUMPYS_OWN: usize = 12;

pub fn name_of(dtype: DType) -> &'static str {
    NAMES.iter().find(|(known, _)| *known == dtype).map_or("void", |(_, name)| name)
}

pub fn named(name: &str) -> Option<DType> {
    NAMES.iter().find(|(_, known)| *known == name).map(|(dtype, _)| *dtype)
}

pub fn descriptor(py: Python<'_>, dtype: DType) -> Result<&Bound<'_, PyArrayDescr>> {
    static MADE: [PyOnceLock<Py<PyArrayDescr>>; NAMES.len()] = [const { PyOnceLock::new() }; NAMES.len()];
    let Some(position) = NAMES.iter().position(|(known, _)| *known == dtype) else {
        return fail("UnsupportedError", format!("numpy has no type for {dtype}"));
    };
    let made = MADE[position].get_or_try_init(py, || {
        let name = NAMES[position].1;
        if position >= NUMPYS_OWN && py.import("ml_dtypes").is_err() {
            return fail("UnavailableError", format!("numpy lacks {name}; pip install ml_dtypes, or use DLPack"));
        }
        Ok(PyArrayDescr::new(py, name)?.unbind())
    });
    Ok(made?.bind(py))
}

fn dtype_of(descriptor: &Bound<'_, PyArrayDescr>) -> Option<DType> {
    use DType::*;
    if descriptor.num() >= npyffi::NPY_TYPES::NPY_USERDEF as i32 {
        return named(descriptor.getattr("name").ok()?.extract().ok()?);
    }
    let family: &[DType] = match descriptor.kind() {
        b'f' => &[F32, F16, F64],
        b'i' => &[I64, I32, I16, I8],
        b'u' => &[U8, U16, U32, U64],
        b'b' => &[Bool],
        _ => &[],
    };
    let size = descriptor.itemsize();
    family.iter().copied().find(|dtype| dtype.size() == size)
}

/// Host memory that a Python object keeps alive.
struct Exported {
    start: usize,
    bytes: usize,
    _owner: Py<PyAny>,
}

impl AsRef<[u8]> for Exported {
    fn as_ref(&self) -> &[u8] {
        if self.bytes == 0 {
            return &[];
        }
        // SAFETY: as `lend` requires.
        unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(self.start), self.bytes) }
    }
}

/// # Safety
/// Dense elements of that type and shape must lie at `start` for as long as `owner` lives.
pub unsafe fn lend(dtype: DType, shape: &[usize], start: *const u8, owner: Py<PyAny>) -> Result<Tensor> {
    let bytes = shape.iter().product::<usize>() * dtype.size();
    Ok(Tensor::lent(dtype, shape, Arc::new(Exported { start: start.expose_provenance(), bytes, _owner: owner }))?)
}

/// It copies only an array that is not dense, aligned and in this machine's byte order. `name` is for the error.
pub fn to_tensor(name: &str, array: &Bound<'_, PyUntypedArray>) -> Result<Tensor> {
    let (py, given) = (array.py(), array.dtype());
    let Some(dtype) = dtype_of(&given) else {
        return fail("InputTypeError", format!("input {name:?} holds {given}, which no model can take; convert it"));
    };
    let dense;
    let array = if array.is_c_contiguous() && given.is_native_byteorder() != Some(false) {
        array
    } else {
        let copy = py.import("numpy")?.call_method1("asarray", (array, descriptor(py, dtype)?, "C"))?;
        dense = copy.cast_into::<PyUntypedArray>().map_err(PyErr::from)?;
        &dense
    };
    // SAFETY: the array is dense, and numpy refuses to resize one that is referred to.
    unsafe {
        let start = (*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data;
        lend(dtype, array.shape(), start.cast(), array.clone().into_any().unbind())
    }
}

/// An array over the elements of `owner`, which must be on the host.
pub fn view<'py>(owner: &Bound<'py, crate::tensor::Tensor>, tensor: &Tensor) -> Result<Bound<'py, PyAny>> {
    let (py, shape) = (owner.py(), tensor.shape());
    let descriptor = descriptor(py, tensor.dtype())?.clone();
    // SAFETY: extents of a tensor fit `npy_intp`, and are only read. Each call takes over the reference that it is
    // given, and the second keeps the elements alive. `Tensor::on_host` has made them the owner's alone.
    unsafe {
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            npyffi::get_type_object(py, NpyTypes::PyArray_Type),
            descriptor.into_dtype_ptr(),
            shape.len() as i32,
            shape.as_ptr().cast_mut().cast(),
            ptr::null_mut(),
            tensor.bytes().as_ptr().cast_mut().cast(),
            npyffi::NPY_ARRAY_WRITEABLE,
            ptr::null_mut(),
        );
        let array = Bound::from_owned_ptr_or_err(py, array)?;
        match PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), owner.clone().into_ptr()) {
            0 => Ok(array),
            _ => Err(PyErr::fetch(py).into()),
        }
    }
}
