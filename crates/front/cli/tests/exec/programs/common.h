/* One context with every device, and a queue on each. */
#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(value, expected)                                                                    \
    do {                                                                                           \
        long long got = (long long)(value);                                                        \
        if (got != (long long)(expected)) {                                                        \
            fprintf(stderr, "line %d: %s gave %lld, not %s\n", __LINE__, #value, got, #expected);  \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)
#define OK(call) EXPECT(call, CL_SUCCESS)

static cl_platform_id platform;
static cl_device_id devices[8];
static cl_uint device_count;
static cl_context context;
static cl_command_queue queues[8];
/* For `set_up`. */
static void (*on_error)(const char *, const void *, size_t, void *);
static cl_command_queue_properties queue_properties;

static inline void set_up(void) {
    cl_int code;
    OK(clGetPlatformIDs(1, &platform, NULL));
    OK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 8, devices, &device_count));
    context = clCreateContext(NULL, device_count, devices, on_error, NULL, &code);
    OK(code);
    for (cl_uint i = 0; i < device_count; i++) {
        queues[i] = clCreateCommandQueue(context, devices[i], queue_properties, &code);
        OK(code);
    }
}

static inline cl_kernel kernel_from(const char *source, const char *name) {
    cl_int code;
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    OK(clBuildProgram(program, 0, NULL, "", NULL, NULL));
    cl_kernel kernel = clCreateKernel(program, name, &code);
    OK(code);
    return kernel;
}

static inline cl_mem buffer_of(size_t bytes, cl_mem_flags flags, void *host) {
    cl_int code;
    cl_mem buffer = clCreateBuffer(context, flags, bytes, host, &code);
    OK(code);
    return buffer;
}
