//! Images' formats and dimensions.

use kernway_calls::*;
use kernway_wire::opencl::commands::ImageShape;
use kernway_wire::opencl::objects::Fields;

use super::arguments::require;
use crate::core::Result;
use crate::core::device::Device;

/// None if the specification has no such format.
#[allow(non_upper_case_globals, reason = "the names are OpenCL's")]
pub fn pixel_bytes(format: &cl_image_format) -> Option<usize> {
    let (order, kind) = (format.image_channel_order, format.image_channel_data_type);
    let is_rgb = matches!(order, CL_RGB | CL_RGBx);
    let channel = match kind {
        CL_UNORM_SHORT_565 | CL_UNORM_SHORT_555 => return is_rgb.then_some(2),
        CL_UNORM_INT_101010 => return is_rgb.then_some(4),
        CL_UNORM_INT_101010_2 => return (order == CL_RGBA).then_some(4),
        CL_SNORM_INT8 | CL_UNORM_INT8 | CL_SIGNED_INT8 | CL_UNSIGNED_INT8 => 1,
        CL_SNORM_INT16 | CL_UNORM_INT16 | CL_SIGNED_INT16 | CL_UNSIGNED_INT16 | CL_HALF_FLOAT => 2,
        CL_SIGNED_INT32 | CL_UNSIGNED_INT32 | CL_FLOAT => 4,
        _ => return None,
    };
    let channels = match order {
        CL_R | CL_A | CL_INTENSITY | CL_LUMINANCE | CL_DEPTH => 1,
        CL_RG | CL_RA | CL_Rx => 2,
        CL_RGx | CL_sRGB | CL_RGB => 3,
        CL_RGBA | CL_BGRA | CL_ARGB | CL_ABGR | CL_sRGBA | CL_sBGRA | CL_sRGBx | CL_RGBx => 4,
        _ => return None,
    };
    Some(channel * channels)
}

pub fn is_image_type(kind: cl_mem_object_type) -> bool {
    (CL_MEM_OBJECT_IMAGE2D..=CL_MEM_OBJECT_IMAGE1D_BUFFER).contains(&kind)
}

/// Pitches may be given only for pixels that `lie_somewhere`: on the host, or in a buffer.
pub fn shape(format: &cl_image_format, description: &cl_image_desc, lie_somewhere: bool) -> Result<ImageShape> {
    const INVALID: cl_int = CL_INVALID_IMAGE_DESCRIPTOR;
    let pixel_bytes = pixel_bytes(format).ok_or(CL_INVALID_IMAGE_FORMAT_DESCRIPTOR)?;
    let image_type = description.image_type;
    require(is_image_type(image_type) && description.num_mip_levels == 0 && description.num_samples == 0, INVALID)?;
    let dimension = |value: usize, types: &[cl_mem_object_type]| match types.contains(&image_type) {
        true => require(value > 0, INVALID).map(|()| value),
        false => Ok(0),
    };
    let width = dimension(description.image_width, &[image_type])?;
    let height = dimension(
        description.image_height,
        &[CL_MEM_OBJECT_IMAGE2D, CL_MEM_OBJECT_IMAGE2D_ARRAY, CL_MEM_OBJECT_IMAGE3D],
    )?;
    let depth = dimension(description.image_depth, &[CL_MEM_OBJECT_IMAGE3D])?;
    let array_size =
        dimension(description.image_array_size, &[CL_MEM_OBJECT_IMAGE1D_ARRAY, CL_MEM_OBJECT_IMAGE2D_ARRAY])?;

    let pitch = |given: usize, least: Option<usize>, unit: usize| match (given, least.ok_or(CL_INVALID_IMAGE_SIZE)?) {
        (0, least) => Ok(least),
        (_, least) => require(lie_somewhere && given >= least && given.is_multiple_of(unit), INVALID).map(|()| given),
    };
    let row_pitch = pitch(description.image_row_pitch, width.checked_mul(pixel_bytes), pixel_bytes)?;
    let slices = depth.max(array_size);
    let given = if slices > 0 { description.image_slice_pitch } else { 0 };
    let slice_pitch = pitch(given, row_pitch.checked_mul(height.max(1)), row_pitch)?;
    require(
        slice_pitch.checked_mul(slices.max(1)).is_some_and(|size| size <= isize::MAX as usize),
        CL_INVALID_IMAGE_SIZE,
    )?;
    let (channel_order, channel_type) = (format.image_channel_order, format.image_channel_data_type);
    Ok(ImageShape {
        image_type,
        channel_order,
        channel_type,
        pixel_bytes,
        width,
        height,
        depth,
        array_size,
        row_pitch,
        slice_pitch,
    })
}

pub fn fits(shape: &ImageShape, device: &Device) -> bool {
    let within = |size: usize, limit| size as u64 <= device.info.number(limit);
    let sides = match shape.image_type {
        CL_MEM_OBJECT_IMAGE1D_BUFFER => within(shape.width, CL_DEVICE_IMAGE_MAX_BUFFER_SIZE),
        CL_MEM_OBJECT_IMAGE3D => {
            within(shape.width, CL_DEVICE_IMAGE3D_MAX_WIDTH)
                && within(shape.height, CL_DEVICE_IMAGE3D_MAX_HEIGHT)
                && within(shape.depth, CL_DEVICE_IMAGE3D_MAX_DEPTH)
        }
        _ => within(shape.width, CL_DEVICE_IMAGE2D_MAX_WIDTH) && within(shape.height, CL_DEVICE_IMAGE2D_MAX_HEIGHT),
    };
    sides && within(shape.array_size, CL_DEVICE_IMAGE_MAX_ARRAY_SIZE)
}
