/* The vendor's OpenCL extensions, as Kernway's emulated board has them. */
#ifndef KERNWAY_CL_EXT_XILINX_H
#define KERNWAY_CL_EXT_XILINX_H
#pragma GCC system_header

/* As the vendor's header does. Programs count on it for the C++ bindings' enqueueBarrier and its kin. */
#ifndef CL_USE_DEPRECATED_OPENCL_1_0_APIS
#define CL_USE_DEPRECATED_OPENCL_1_0_APIS
#endif
#ifndef CL_USE_DEPRECATED_OPENCL_1_1_APIS
#define CL_USE_DEPRECATED_OPENCL_1_1_APIS
#endif
#ifndef CL_USE_DEPRECATED_OPENCL_1_2_APIS
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#endif

#include <CL/cl.h>
#include <CL/cl_ext.h>

/* Given to clCreateBuffer in place of the host pointer, under CL_MEM_EXT_PTR_XILINX. Each field has several names. */
typedef struct cl_mem_ext_ptr_t {
    union { unsigned int flags, banks, argidx; };
    union { void *obj, *host_ptr, *host_ptr_; };
    union { void *param, *unused1; cl_kernel kernel; };
} cl_mem_ext_ptr_t;

/* The top bits are an int's, since programs keep them in lists of int. */
#define CL_MEM_EXT_PTR_XILINX (-0x7fffffff - 1)
#define XCL_MEM_TOPOLOGY (-0x7fffffff - 1)
#define XCL_MEM_EXT_P2P_BUFFER 0x40000000
#define XCL_MEM_EXT_HOST_ONLY 0x20000000
#define XCL_MEM_LEGACY 0
#define XCL_MEM_DDR_BANK0 1
#define XCL_MEM_DDR_BANK1 2
#define XCL_MEM_DDR_BANK2 4
#define XCL_MEM_DDR_BANK3 8

#define CL_MEM_BANK 0x1109
#define CL_DEVICE_PCIE_BDF 0x1120
#define CL_DEVICE_NODMA 0x1122
#define CL_DEVICE_KDMA_COUNT 0x1123
#define CL_KERNEL_COMPUTE_UNIT_COUNT 0x1300
#define CL_KERNEL_INSTANCE_BASE_ADDRESS 0x1301
#define CL_KERNEL_ARG_OFFSET 0x1320

typedef cl_uint cl_program_target_type;
#define CL_PROGRAM_TARGET_TYPE 0x1110
#define CL_PROGRAM_TARGET_TYPE_NONE 0
#define CL_PROGRAM_TARGET_TYPE_HW 1
#define CL_PROGRAM_TARGET_TYPE_SW_EMU 2
#define CL_PROGRAM_TARGET_TYPE_HW_EMU 4

typedef cl_uint xcl_compute_unit_info;
#define XCL_COMPUTE_UNIT_NAME 0x1320
#define XCL_COMPUTE_UNIT_INDEX 0x1321
#define XCL_COMPUTE_UNIT_CONNECTIONS 0x1322
#define XCL_COMPUTE_UNIT_BASE_ADDRESS 0x1323

/* The driver exports only OpenCL's own functions, so these find theirs by name. */
static __inline__ void *kernway_extension(const char *name) {
    cl_platform_id platforms[16];
    cl_uint count = 0, index;
    void *function = 0;
    clGetPlatformIDs(16, platforms, &count);
    for (index = 0; index < count && index < 16 && !function; index++)
        function = clGetExtensionFunctionAddressForPlatform(platforms[index], name);
    return function;
}

#define KERNWAY_EXTENSION(name, parameters, arguments)                                    \
    static __inline__ cl_int name parameters {                                            \
        cl_int(*function) parameters = (cl_int(*) parameters)kernway_extension(#name);    \
        return function ? function arguments : CL_INVALID_OPERATION;                      \
    }

KERNWAY_EXTENSION(xclGetComputeUnitInfo,
                  (cl_kernel kernel, cl_uint unit, xcl_compute_unit_info name, size_t room, void *value, size_t *size),
                  (kernel, unit, name, room, value, size))
KERNWAY_EXTENSION(xclGetMemObjDeviceAddress, (cl_mem buffer, cl_device_id device, size_t room, void *address),
                  (buffer, device, room, address))
KERNWAY_EXTENSION(xclGetMemObjectFd, (cl_mem buffer, int *fd), (buffer, fd))
KERNWAY_EXTENSION(xclGetMemObjectFromFd,
                  (cl_context context, cl_device_id device, cl_mem_flags flags, int fd, cl_mem *buffer),
                  (context, device, flags, fd, buffer))

#undef KERNWAY_EXTENSION

/* The vendor withdrew host streams, but the helper that most projects copied still names their functions. */
extern void clCreateStream(void), clReleaseStream(void), clReadStream(void), clWriteStream(void), clPollStreams(void);

#endif
