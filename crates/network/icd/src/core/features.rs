//! Which of a device's features work across a link. Info queries deny the others.

use kernway_calls::*;
use kernway_wire::opencl::objects::{Fields, Info, until_nul};

/// Extensions of the kernel language or of info queries, and those whose calls the driver has. `*` ends a prefix.
const EXTENSIONS: &[&str] = &[
    "cl_khr_3d_image_writes",
    "cl_khr_async_work_group_copy_fence",
    "cl_khr_byte_addressable_store",
    "cl_khr_create_command_queue",
    "cl_khr_depth_images",
    "cl_khr_device_uuid",
    "cl_khr_expect_assume",
    "cl_khr_extended_async_copies",
    "cl_khr_extended_bit_ops",
    "cl_khr_extended_versioning",
    "cl_khr_fp16",
    "cl_khr_fp64",
    "cl_khr_global_int32_*",
    "cl_khr_icd",
    "cl_khr_il_program",
    "cl_khr_image2d_from_buffer",
    "cl_khr_int64_*",
    "cl_khr_integer_dot_product",
    "cl_khr_kernel_clock",
    "cl_khr_local_int32_*",
    "cl_khr_pci_bus_info",
    "cl_khr_priority_hints",
    "cl_khr_select_fprounding_mode",
    "cl_khr_spir*",
    "cl_khr_srgb_image_writes",
    "cl_khr_subgroup*",
    "cl_khr_throttle_hints",
    "cl_khr_work_group_uniform_arithmetic",
    "cles_khr_int64",
    "cl_ext_atomic_counters_*",
    "cl_ext_cxx_for_opencl",
    "cl_ext_float_atomics",
    "cl_amd_device_attribute_query",
    "cl_amd_fp64",
    "cl_amd_media_ops*",
    "cl_amd_popcnt",
    "cl_amd_printf",
    "cl_amd_vec3",
    "cl_arm_core_id",
    "cl_arm_integer_dot_product_*",
    "cl_intel_bfloat16_conversions",
    "cl_intel_device_attribute_query",
    "cl_intel_required_subgroup_size",
    "cl_intel_spirv_subgroups",
    "cl_intel_subgroup*",
    "cl_nv_compiler_options",
    "cl_nv_device_attribute_query",
    "cl_nv_pragma_unroll",
];

const COMMAND_BUFFERS: &str = "cl_khr_command_buffer";

const ABSENT_LANGUAGE_FEATURES: &[&str] = &["__opencl_c_device_enqueue", "__opencl_c_pipes"];

/// What the specification wants to be zero on a device without SVM, device-side queues and pipes.
const ZEROED: &[cl_device_info] = &[
    CL_DEVICE_SVM_CAPABILITIES,
    CL_DEVICE_DEVICE_ENQUEUE_CAPABILITIES,
    CL_DEVICE_QUEUE_ON_DEVICE_PROPERTIES,
    CL_DEVICE_QUEUE_ON_DEVICE_PREFERRED_SIZE,
    CL_DEVICE_QUEUE_ON_DEVICE_MAX_SIZE,
    CL_DEVICE_MAX_ON_DEVICE_QUEUES,
    CL_DEVICE_MAX_ON_DEVICE_EVENTS,
    CL_DEVICE_PIPE_SUPPORT,
    CL_DEVICE_MAX_PIPE_ARGS,
    CL_DEVICE_PIPE_MAX_ACTIVE_RESERVATIONS,
    CL_DEVICE_PIPE_MAX_PACKET_SIZE,
    CL_DEVICE_HOST_UNIFIED_MEMORY,
];

/// What OpenCL 1.2 added, as it is on a 1.1 device. Programs ask by the platform's version, which is ours.
const BEFORE_1_2: &[(cl_device_info, usize)] = &[
    (CL_DEVICE_LINKER_AVAILABLE, size_of::<cl_bool>()),
    (CL_DEVICE_BUILT_IN_KERNELS, 1),
    (CL_DEVICE_IMAGE_MAX_BUFFER_SIZE, size_of::<usize>()),
    (CL_DEVICE_IMAGE_MAX_ARRAY_SIZE, size_of::<usize>()),
    (CL_DEVICE_PARTITION_MAX_SUB_DEVICES, size_of::<cl_uint>()),
    (CL_DEVICE_PARTITION_PROPERTIES, size_of::<cl_device_partition_property>()),
    (CL_DEVICE_PARTITION_AFFINITY_DOMAIN, size_of::<cl_device_affinity_domain>()),
    (CL_DEVICE_PARTITION_TYPE, 0),
];

pub fn keep_what_works(info: &mut Info) {
    let has_our_command_buffers = has_our_command_buffers(info);
    let works = |name: &str| is_listed(name) || name == COMMAND_BUFFERS && has_our_command_buffers;
    let text = info.text(CL_DEVICE_EXTENSIONS);
    let extensions = text.split_whitespace().filter(|name| works(name)).collect::<Vec<_>>().join(" ") + "\0";
    info.insert(CL_DEVICE_EXTENSIONS, extensions.into_bytes().into());
    keep_names(info, CL_DEVICE_EXTENSIONS_WITH_VERSION, works);
    keep_names(info, CL_DEVICE_OPENCL_C_FEATURES, |name| !ABSENT_LANGUAGE_FEATURES.contains(&name));
    for name in ZEROED {
        info.entry(*name).and_modify(|value| value.fill(0));
    }
    info.insert(CL_DEVICE_EXECUTION_CAPABILITIES, CL_EXEC_KERNEL.to_ne_bytes().to_vec().into());
    // A node runs such a queue in order if it must.
    let queues = info.number(CL_DEVICE_QUEUE_PROPERTIES) | CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE;
    info.insert(CL_DEVICE_QUEUE_PROPERTIES, queues.to_ne_bytes().to_vec().into());
    for &(name, size) in BEFORE_1_2 {
        info.entry(name).or_insert_with(|| vec![0; size].into());
    }
}

/// The extension is provisional, and its calls changed after version 0.9.3.
fn has_our_command_buffers(info: &Info) -> bool {
    let mut entries = info.bytes(CL_DEVICE_EXTENSIONS_WITH_VERSION).chunks_exact(size_of::<cl_name_version>());
    entries
        .any(|entry| matches!(entry, [0..=3, 0x90, 0, 0, name @ ..] if until_nul(name) == COMMAND_BUFFERS.as_bytes()))
}

fn is_listed(extension: &str) -> bool {
    EXTENSIONS
        .iter()
        .any(|known| known.strip_suffix('*').map_or(extension == *known, |start| extension.starts_with(start)))
}

/// Filters an array of `cl_name_version`.
fn keep_names(info: &mut Info, parameter: cl_device_info, keep: impl Fn(&str) -> bool) {
    let is_kept = |entry: &&[u8]| keep(&String::from_utf8_lossy(until_nul(&entry[size_of::<cl_version>()..])));
    info.entry(parameter).and_modify(|entries| {
        *entries =
            entries.chunks_exact(size_of::<cl_name_version>()).filter(is_kept).collect::<Vec<_>>().concat().into();
    });
}
