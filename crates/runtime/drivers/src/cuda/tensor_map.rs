//! Encodes the descriptors that Hopper's copy engine reads.
#![allow(unsafe_code)]

use kernway_base::{Dim, TensorAccess, TensorMap};

use super::api::{self, Driver};
use super::nvidia::EncodedMap;

const FLOAT16: i32 = 6;
const TFLOAT32: i32 = 11;
const INTERLEAVE_NONE: i32 = 0;
const SWIZZLE_128B: i32 = 3;
const L2_PROMOTION_128B: i32 = 2;
const FILL_ZERO: i32 = 0;
const MAX_RANK: usize = 5;

/// The map of the array at `address`, for these values of the free dimensions. Fails with the reason.
pub fn encode(driver: &Driver, map: &TensorMap, address: u64, symbols: &[i64]) -> Result<EncodedMap, String> {
    let nvidia = driver.maker.nvidia().ok_or("only CUDA has them")?;
    let extents: Vec<u64> = evaluate(&map.extents, symbols)?;
    let mut encoded = EncodedMap::default();
    if extents.contains(&0) {
        return Ok(encoded);
    }
    let element = match map.element_bytes {
        2 => FLOAT16,
        4 => TFLOAT32,
        bytes => return Err(format!("its elements have {bytes} bytes")),
    };
    // The driver leaves out the innermost stride, so the last entry here is the whole size.
    let mut bytes = u64::from(map.element_bytes);
    let strides = extents.iter().map(|&extent| {
        bytes = bytes.saturating_mul(extent);
        bytes
    });
    let strides: Vec<_> = strides.collect();
    let rank = extents.len();

    let status = match &map.access {
        // SAFETY: every list has at least `rank` entries, and the result is aligned to 64 bytes.
        TensorAccess::Tiled(tile) if tile.len() == rank && (1..=MAX_RANK).contains(&rank) => unsafe {
            (nvidia.api.cuTensorMapEncodeTiled)(
                &mut encoded,
                element,
                rank as u32,
                address,
                extents.as_ptr(),
                strides.as_ptr(),
                tile.as_ptr(),
                [1; MAX_RANK].as_ptr(),
                INTERLEAVE_NONE,
                SWIZZLE_128B,
                L2_PROMOTION_128B,
                FILL_ZERO,
            )
        },
        TensorAccess::Windows { channels, pixels, lower_corner, upper_corner, strides: [across, down] }
            if rank == 4 =>
        {
            let (lower, upper) = (evaluate::<i32>(lower_corner, symbols)?, evaluate::<i32>(upper_corner, symbols)?);
            // SAFETY: as above, and the corners have an entry for each of the two inner axes of the four.
            unsafe {
                (nvidia.api.cuTensorMapEncodeIm2col)(
                    &mut encoded,
                    element,
                    4,
                    address,
                    extents.as_ptr(),
                    strides.as_ptr(),
                    lower.as_ptr(),
                    upper.as_ptr(),
                    *channels,
                    *pixels,
                    [1, *across, *down, 1].as_ptr(),
                    INTERLEAVE_NONE,
                    SWIZZLE_128B,
                    L2_PROMOTION_128B,
                    FILL_ZERO,
                )
            }
        }
        access => return Err(format!("{access:?} does not fit the extents {extents:?}")),
    };
    if status != api::SUCCESS {
        return Err(format!("{} for {:?} over {extents:?}", driver.explain(status), map.access));
    }
    // Drivers up to CUDA 13.1 set a bit that is wrong for arrays under 128 KiB. CUTLASS clears it in the same way.
    if nvidia.version <= 13010 && bytes < 128 << 10 {
        encoded.0[1] &= !(1 << 21);
    }
    Ok(encoded)
}

fn evaluate<T: TryFrom<i64>>(dims: &[Dim], symbols: &[i64]) -> Result<Vec<T>, String> {
    let value = |dim: &Dim| dim.eval(symbols).and_then(|value| T::try_from(value).ok());
    dims.iter().map(|dim| value(dim).ok_or_else(|| format!("{dim} is out of range"))).collect()
}
