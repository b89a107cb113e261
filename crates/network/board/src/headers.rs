//! What the vendor's runtime gives host programs to include. The native XRT API is all in its headers, over OpenCL.

macro_rules! headers {
    ($($path:literal $(as $($alias:literal),+)?;)*) => {
        &[$(
            ($path, include_str!(concat!("../include/", $path))),
            $($(($alias, concat!("#include <", $path, ">\n")),)+)?
        )*]
    };
}

/// The headers that host programs include beside OpenCL's: each one's path under an include folder, and its text.
pub const HOST_HEADERS: &[(&str, &str)] = headers! {
    "CL/cl_ext.h";
    "CL/cl_ext_xilinx.h";
    "xrt/kernway_base.h" as "xrt.h", "ert.h";
    "xrt/xrt_bo.h" as "experimental/xrt_bo.h";
    "xrt/xrt_device.h" as "experimental/xrt_device.h";
    "xrt/xrt_kernel.h" as "experimental/xrt_kernel.h";
    "xrt/xrt_profile.h" as "experimental/xrt_profile.h", "xrt/experimental/xrt_profile.h";
    "xrt/xrt_queue.h" as "experimental/xrt_queue.h", "xrt/experimental/xrt_queue.h";
    "xrt/xrt_uuid.h" as "experimental/xrt_uuid.h";
    "xrt/xrt_xclbin.h" as "experimental/xrt_xclbin.h", "xrt/experimental/xrt_xclbin.h";
};
