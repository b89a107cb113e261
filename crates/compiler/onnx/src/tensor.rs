//! ONNX's element types and stored tensors.

use bytemuck::cast_slice;
use kernway_base::{DType, Tensor};

use crate::Error;
use crate::error::unsupported;
use crate::external::ExternalData;
use crate::proto::TensorProto;

const _: () = assert!(cfg!(target_endian = "little"), "stored tensors are little-endian and are copied as they are");

pub fn dtype(code: i64) -> kernway_graph::Result<DType> {
    let refuse = |name: &str| Err(unsupported(format!("{name} elements")));
    Ok(match code {
        1 => DType::F32,
        2 => DType::U8,
        3 => DType::I8,
        4 => DType::U16,
        5 => DType::I16,
        6 => DType::I32,
        7 => DType::I64,
        9 => DType::Bool,
        10 => DType::F16,
        11 => DType::F64,
        12 => DType::U32,
        13 => DType::U64,
        16 => DType::BF16,
        8 => return refuse("string"),
        14 | 15 => return refuse("complex"),
        17..=20 | 24 => return refuse("8-bit float"),
        21..=23 => return refuse("4-bit"),
        _ => return refuse(&format!("type-{code}")),
    })
}

pub fn load(proto: &TensorProto, dtype: DType, external: &ExternalData) -> Result<Tensor, Error> {
    let damaged =
        |cause: &dyn std::fmt::Display| Error::Invalid(format!("tensor {:?} is damaged: {cause}", proto.name));
    let shape: Result<Vec<usize>, _> = proto.dims.iter().map(|&extent| usize::try_from(extent)).collect();
    let shape = shape.map_err(|_| damaged(&format!("its shape {:?} has a negative extent", proto.dims)))?;
    let from = |bytes: &[u8]| Tensor::from_bytes(dtype, &shape, bytes).map_err(|error| damaged(&error));
    if proto.is_external() {
        let size = shape.iter().fold(dtype.size(), |size, &extent| size.saturating_mul(extent));
        return from(&external.read(proto, size)?);
    }
    match dtype {
        _ if !proto.raw_data.is_empty() => from(&proto.raw_data),
        DType::F32 => from(cast_slice(&proto.float_data)),
        DType::F64 => from(cast_slice(&proto.double_data)),
        DType::I64 => from(cast_slice(&proto.int64_data)),
        DType::U32 | DType::U64 => from(&low_bytes(&proto.uint64_data, dtype.size())),
        _ => from(&low_bytes(&proto.int32_data, dtype.size())),
    }
}

/// Narrow types are stored one to a wider word.
fn low_bytes<T: bytemuck::NoUninit>(words: &[T], size: usize) -> Vec<u8> {
    words.iter().flat_map(|word| &bytemuck::bytes_of(word)[..size]).copied().collect()
}
