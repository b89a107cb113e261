/* An ICD that shows PoCL's two devices as two vendors' platforms, by changing PoCL's dispatch table.
 * With VERSION 110 it is a card with memory of its own and no out-of-order queues, and every newer call aborts.
 * With 300 it has sub-groups of 4, and an IL that is OpenCL C. */
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_icd.h>
#include <dlfcn.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static cl_icd_dispatch real, *platforms[2];
static cl_platform_id pocl;

static cl_int answer(const void *value, size_t size, size_t room, void *out, size_t *size_out) {
    if (out && room < size) return CL_INVALID_VALUE;
    if (out) memcpy(out, value, size);
    if (size_out) *size_out = size;
    return CL_SUCCESS;
}
#define TEXT(text) answer(text, sizeof text, room, out, size)
#define VERSION_TEXT (VERSION == 110 ? TEXT("OpenCL 1.1 Mock") : TEXT("OpenCL 3.0 Mock"))

static int vendor_of(cl_platform_id platform) { return platform == (void *)&platforms[1]; }

static cl_int platform_info(cl_platform_id platform, cl_uint name, size_t room, void *out, size_t *size) {
    if (name == CL_PLATFORM_NAME) return vendor_of(platform) ? TEXT("Mock Two") : TEXT("Mock One");
    return name == CL_PLATFORM_VERSION ? VERSION_TEXT : real.clGetPlatformInfo(pocl, name, room, out, size);
}

static cl_int device_ids(cl_platform_id platform, cl_device_type type, cl_uint room, cl_device_id *out, cl_uint *count) {
    cl_device_id both[2];
    cl_int code = real.clGetDeviceIDs(pocl, type, 2, both, NULL);
    if (out && !code) *out = both[vendor_of(platform)];
    if (count) *count = !code;
    return code;
}

static cl_int device_info(cl_device_id device, cl_uint name, size_t room, void *out, size_t *size) {
    if (name == CL_DEVICE_VERSION) return VERSION_TEXT;
    if (VERSION == 110 && name > CL_DEVICE_OPENCL_C_VERSION) return CL_INVALID_VALUE;
    if (VERSION == 110 && name == CL_DEVICE_HOST_UNIFIED_MEMORY) return answer(&(cl_bool){CL_FALSE}, 4, room, out, size);
    if (VERSION == 110 && name == CL_DEVICE_QUEUE_ON_HOST_PROPERTIES) {
        return answer(&(cl_ulong){CL_QUEUE_PROFILING_ENABLE}, 8, room, out, size);
    }
    return name == CL_DEVICE_IL_VERSION ? TEXT("Mock_1.0") : real.clGetDeviceInfo(device, name, room, out, size);
}

static cl_context create_context(const cl_context_properties *properties, cl_uint count, const cl_device_id *devices,
                                 void (*notify)(const char *, const void *, size_t, void *), void *data, cl_int *code) {
    if (count != 1) abort();
    return real.clCreateContext(NULL, count, devices, notify, data, code);
}

static cl_int build(cl_program program, cl_uint count, const cl_device_id *devices, const char *options,
                    void (*notify)(cl_program, void *), void *data) {
    int wants_info = options && strstr(options, "-cl-kernel-arg-info");
    if (VERSION == 110 && wants_info) return CL_INVALID_BUILD_OPTIONS;
    if (getenv("MOCK_FAILS_WITH_ARGUMENT_INFO") && wants_info) return CL_BUILD_PROGRAM_FAILURE;
    return real.clBuildProgram(program, count, devices, options, notify, data);
}

/* PoCL lacks this call, which OpenCL 1.1 has. */
static cl_int wait_for_events(cl_command_queue queue, cl_uint count, const cl_event *events) {
    return real.clEnqueueBarrierWithWaitList(queue, count, events, NULL);
}

static cl_program from_il(cl_context context, const void *il, size_t length, cl_int *code) {
    return real.clCreateProgramWithSource(context, 1, (const char **)&il, &length, code);
}

static cl_int specialize(cl_program program, cl_uint id, size_t size, const void *value) {
    return id == *(const char *)value ? CL_SUCCESS : CL_INVALID_SPEC_ID;
}

static cl_int sub_group_info(cl_kernel kernel, cl_device_id device, cl_uint name, size_t input_size, const void *input,
                             size_t room, void *out, size_t *size) {
    if (name != CL_KERNEL_SUB_GROUP_COUNT_FOR_NDRANGE || !input) return CL_INVALID_VALUE;
    return answer(&(size_t){*(const size_t *)input / 4}, sizeof(size_t), room, out, size);
}

static cl_int platform_ids(cl_uint room, cl_platform_id *out, cl_uint *count) {
    if (!pocl) {
        void *(*lookup)(const char *) = dlsym(dlopen("libpocl.so.2", RTLD_NOW), "clGetExtensionFunctionAddress");
        ((typeof(&platform_ids))lookup("clIcdGetPlatformIDsKHR"))(1, &pocl, NULL);
        cl_icd_dispatch *table = platforms[0] = platforms[1] = *(cl_icd_dispatch **)pocl;
        size_t into_page = (size_t)table % getpagesize();
        mprotect((char *)table - into_page, into_page + sizeof *table, PROT_READ | PROT_WRITE);
        memcpy(&real, table, offsetof(cl_icd_dispatch, clSetContextDestructorCallback));
        table->clGetPlatformInfo = platform_info, table->clGetDeviceIDs = device_ids;
        table->clGetDeviceInfo = device_info, table->clCreateContext = create_context, table->clBuildProgram = build;
        table->clCreateProgramWithIL = from_il, table->clSetProgramSpecializationConstant = specialize;
        table->clGetKernelSubGroupInfo = sub_group_info, table->clEnqueueWaitForEvents = wait_for_events;
        void **newer = (void **)&table->clCreateSubDevices, **last = (void **)&table->clSetContextDestructorCallback;
        while (VERSION == 110 && newer <= last) *newer++ = abort;
    }
    for (cl_uint i = 0; i < room && i < 2; i++) out[i] = (void *)&platforms[i];
    if (count) *count = 2;
    return CL_SUCCESS;
}

void *clGetExtensionFunctionAddress(const char *name) {
    if (!strcmp(name, "clGetPlatformInfo")) return platform_info;
    return strcmp(name, "clIcdGetPlatformIDsKHR") ? NULL : platform_ids;
}
