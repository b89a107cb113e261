//! A fill's colour as a pixel, for drivers that cannot fill an image.

use half::f16;
use kernway_calls::*;
use kernway_wire::opencl::commands::ImageShape;

use super::native::Result;

/// `colour` is the bits of four floats or integers: red, green, blue and alpha.
pub fn pixel(shape: &ImageShape, colour: [u32; 4]) -> Result<Vec<u8>> {
    let scaled = |channel: usize, least: f32, scale: f32| {
        (f32::from_bits(colour[channel]).clamp(least, 1.0) * scale).round_ties_even() as i32
    };
    let packed =
        |bits: [u32; 3]| (0..3).fold(0, |word, at| word << bits[at] | scaled(at, 0.0, ((1 << bits[at]) - 1) as f32));
    match shape.channel_type {
        CL_UNORM_SHORT_565 => return Ok((packed([5, 6, 5]) as u16).to_ne_bytes().into()),
        CL_UNORM_SHORT_555 => return Ok((packed([5, 5, 5]) as u16).to_ne_bytes().into()),
        CL_UNORM_INT_101010 => return Ok(packed([10, 10, 10]).to_ne_bytes().into()),
        _ => {}
    }
    let channels: &[usize] = match shape.channel_order {
        CL_R | CL_INTENSITY | CL_LUMINANCE => &[0],
        CL_A => &[3],
        CL_RG => &[0, 1],
        CL_RA => &[0, 3],
        CL_RGBA => &[0, 1, 2, 3],
        CL_BGRA => &[2, 1, 0, 3],
        CL_ARGB => &[3, 0, 1, 2],
        _ => return Err(CL_IMAGE_FORMAT_NOT_SUPPORTED),
    };
    let mut pixel = Vec::new();
    for &channel in channels {
        let bits = colour[channel];
        match shape.channel_type {
            CL_UNORM_INT8 => pixel.push(scaled(channel, 0.0, 255.0) as u8),
            CL_SNORM_INT8 => pixel.push(scaled(channel, -1.0, 127.0) as u8),
            CL_UNORM_INT16 => pixel.extend((scaled(channel, 0.0, 65535.0) as u16).to_ne_bytes()),
            CL_SNORM_INT16 => pixel.extend((scaled(channel, -1.0, 32767.0) as i16).to_ne_bytes()),
            CL_UNSIGNED_INT8 => pixel.push(bits.min(255) as u8),
            CL_SIGNED_INT8 => pixel.push((bits as i32).clamp(-128, 127) as u8),
            CL_UNSIGNED_INT16 => pixel.extend((bits.min(65535) as u16).to_ne_bytes()),
            CL_SIGNED_INT16 => pixel.extend(((bits as i32).clamp(-32768, 32767) as i16).to_ne_bytes()),
            CL_HALF_FLOAT => pixel.extend(f16::from_f32(f32::from_bits(bits)).to_ne_bytes()),
            CL_UNSIGNED_INT32 | CL_SIGNED_INT32 | CL_FLOAT => pixel.extend(bits.to_ne_bytes()),
            _ => return Err(CL_IMAGE_FORMAT_NOT_SUPPORTED),
        }
    }
    Ok(pixel)
}
