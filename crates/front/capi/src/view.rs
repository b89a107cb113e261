//! Tensors as C sees them.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_void};

use kernway_base::{DType, Tensor};

use crate::failure::{Failure, Result};

/// numpy's limit. A greater rank is a field that was never set.
const MAX_RANK: usize = 64;

/// The type of a tensor's elements, numbered as in ONNX. Those of 8 bits or fewer take one byte each.
#[repr(C)]
#[derive(Clone, Copy)]
#[allow(non_camel_case_types)]
pub enum Type {
    KERNWAY_F32 = 1,
    KERNWAY_U8 = 2,
    KERNWAY_I8 = 3,
    KERNWAY_U16 = 4,
    KERNWAY_I16 = 5,
    KERNWAY_I32 = 6,
    KERNWAY_I64 = 7,
    KERNWAY_BOOL = 9,
    KERNWAY_F16 = 10,
    KERNWAY_F64 = 11,
    KERNWAY_U32 = 12,
    KERNWAY_U64 = 13,
    KERNWAY_BF16 = 16,
    KERNWAY_F8E4M3FN = 17,
    KERNWAY_F8E4M3FNUZ = 18,
    KERNWAY_F8E5M2 = 19,
    KERNWAY_F8E5M2FNUZ = 20,
    KERNWAY_U4 = 21,
    KERNWAY_I4 = 22,
    KERNWAY_F4E2M1 = 23,
    KERNWAY_F8E8M0 = 24,
    KERNWAY_U2 = 25,
    KERNWAY_I2 = 26,
    KERNWAY_F6E2M3 = 27,
    KERNWAY_F6E3M2 = 28,
}

const TYPES: [(Type, DType); 25] = {
    use DType::*;
    use Type::*;
    [
        (KERNWAY_F32, F32),
        (KERNWAY_U8, U8),
        (KERNWAY_I8, I8),
        (KERNWAY_U16, U16),
        (KERNWAY_I16, I16),
        (KERNWAY_I32, I32),
        (KERNWAY_I64, I64),
        (KERNWAY_BOOL, Bool),
        (KERNWAY_F16, F16),
        (KERNWAY_F64, F64),
        (KERNWAY_U32, U32),
        (KERNWAY_U64, U64),
        (KERNWAY_BF16, BF16),
        (KERNWAY_F8E4M3FN, F8E4M3FN),
        (KERNWAY_F8E4M3FNUZ, F8E4M3FNUZ),
        (KERNWAY_F8E5M2, F8E5M2),
        (KERNWAY_F8E5M2FNUZ, F8E5M2FNUZ),
        (KERNWAY_U4, U4),
        (KERNWAY_I4, I4),
        (KERNWAY_F4E2M1, F4E2M1),
        (KERNWAY_F8E8M0, F8E8M0),
        (KERNWAY_U2, U2),
        (KERNWAY_I2, I2),
        (KERNWAY_F6E2M3, F6E2M3),
        (KERNWAY_F6E3M2, F6E3M2),
    ]
};

pub fn number_of(dtype: DType) -> u32 {
    TYPES.iter().find(|(_, known)| *known == dtype).map_or(0, |(number, _)| *number as u32)
}

pub fn dtype_of(number: u32) -> Option<DType> {
    TYPES.iter().find(|(known, _)| *known as u32 == number).map(|(_, dtype)| *dtype)
}

/// A named, dense, row-major array. It owns nothing that it points to.
#[repr(C)]
pub struct View {
    /// In UTF-8, as the model spells it.
    pub name: *const c_char,
    /// A `kernway_type`.
    pub dtype: u32,
    pub rank: usize,
    /// `rank` extents. It may be NULL for a scalar.
    pub shape: *const usize,
    /// An input's may have any alignment, and may be NULL if there are no elements.
    pub data: *const c_void,
    /// The size of `data`, which must be just what the type and the shape need.
    pub bytes: usize,
}

impl View {
    pub(crate) fn of(name: &CStr, tensor: &Tensor) -> View {
        View {
            name: name.as_ptr(),
            dtype: number_of(tensor.dtype()),
            rank: tensor.shape().len(),
            shape: tensor.shape().as_ptr(),
            data: tensor.bytes().as_ptr().cast(),
            bytes: tensor.bytes().len(),
        }
    }

    /// Replaces `copy`, in its own memory if that has the right type and shape.
    ///
    /// # Safety
    /// Each pointer must be null or point to what its field describes.
    pub(crate) unsafe fn copy_to(&self, (name, tensor): &mut (String, Tensor)) -> Result<()> {
        // SAFETY: the caller's promise.
        let given = unsafe { text(self.name, "an input's name") }?;
        name.replace_range(.., &given.to_string_lossy());
        // SAFETY: the caller's promise.
        unsafe { self.copy_elements(tensor) }.map_err(|failure| failure.at(format_args!("input {name:?}")))
    }

    unsafe fn copy_elements(&self, tensor: &mut Tensor) -> Result<()> {
        let View { dtype, rank, bytes, .. } = *self;
        let dtype = dtype_of(dtype).ok_or_else(|| Failure::input(format!("{dtype} is not a kernway_type")))?;
        if rank > MAX_RANK {
            return Err(Failure::input(format!("its rank is {rank}, and the limit is {MAX_RANK}")));
        }
        // SAFETY: the caller's promise.
        let shape = unsafe { slice(self.shape, rank, "its shape") }?;
        if let Some(axis) = shape.iter().position(|extent| extent.cast_signed() < 0) {
            return Err(Failure::input(format!("axis {axis} is negative or KERNWAY_FREE; give this run's extent")));
        }
        // SAFETY: the caller's promise.
        let data = unsafe { slice(self.data.cast::<u8>(), bytes, "its data") }?;
        if (tensor.dtype(), tensor.shape(), tensor.bytes().len()) == (dtype, shape, bytes) && dtype != DType::Bool {
            tensor.bytes_mut().copy_from_slice(data);
        } else {
            // This also checks the size, and makes truth values 0 or 1.
            *tensor = Tensor::from_bytes(dtype, shape, data)?;
        }
        Ok(())
    }
}

/// # Safety
/// `start` must be null, or point to `count` elements that stay as they are for `'a`.
pub unsafe fn slice<'a, T>(start: *const T, count: usize, what: &str) -> Result<&'a [T]> {
    match count {
        0 => Ok(&[]),
        _ if start.is_null() => Err(Failure::null(what)),
        _ if !start.is_aligned() => Err(Failure::argument(format!("{what} is misaligned"))),
        _ if count > isize::MAX as usize / size_of::<T>() => {
            Err(Failure::argument(format!("{what} cannot have the length {count}")))
        }
        // SAFETY: the caller's promise, and the checks above.
        _ => Ok(unsafe { std::slice::from_raw_parts(start, count) }),
    }
}

/// # Safety
/// `start` must be null, or point to a string that stays as it is for `'a`.
pub unsafe fn text<'a>(start: *const c_char, what: &str) -> Result<&'a CStr> {
    // SAFETY: the caller's promise.
    (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) }).ok_or_else(|| Failure::null(what))
}
