#define CL_USE_DEPRECATED_OPENCL_1_1_APIS
#include "../../exec/programs/common.h"

/* Prints a number, which must be the same natively and through a node. */
#define SHOW(value) printf("%s: %lld\n", #value, (long long)(value))
/* The same for the error of a call that takes &code. */
#define SHOW_CODE(call) (code = 1, (void)(call), printf("%s: %d\n", #call, code))
#define EXPECT_CODE(call, expected) EXPECT((code = 1, (void)(call), code), expected)

static cl_int code;

static inline cl_program program_from(const char *source) {
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, &code);
    OK(code);
    return program;
}

/* Runs one work-item, with a buffer as the first argument, and gives what it left there. */
static inline cl_long result_on(cl_command_queue queue, cl_kernel kernel) {
    cl_long result = 0;
    cl_mem out = buffer_of(sizeof result, CL_MEM_COPY_HOST_PTR, &result);
    OK(clSetKernelArg(kernel, 0, sizeof out, &out));
    OK(clEnqueueTask(queue, kernel, 0, NULL, NULL));
    OK(clEnqueueReadBuffer(queue, out, CL_TRUE, 0, sizeof result, &result, 0, NULL, NULL));
    OK(clReleaseMemObject(out));
    return result;
}

/* The result of the program's kernel "k", on which all devices must agree. */
static inline cl_long result_of(cl_program program) {
    cl_kernel kernel = clCreateKernel(program, "k", &code);
    OK(code);
    cl_long result = result_on(queues[0], kernel);
    for (cl_uint i = 1; i < device_count; i++) EXPECT(result_on(queues[i], kernel), result);
    OK(clReleaseKernel(kernel));
    return result;
}

static inline const char *log_of(cl_program program) {
    static char log[1 << 14];
    OK(clGetProgramBuildInfo(program, devices[device_count - 1], CL_PROGRAM_BUILD_LOG, sizeof log, log, NULL));
    return log;
}

static inline cl_program from_binaries_of(cl_program program) {
    size_t sizes[8];
    unsigned char *binaries[8];
    OK(clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof sizes, sizes, NULL));
    for (cl_uint i = 0; i < device_count; i++) binaries[i] = malloc(sizes[i]);
    OK(clGetProgramInfo(program, CL_PROGRAM_BINARIES, device_count * sizeof *binaries, binaries, NULL));
    program = clCreateProgramWithBinary(context, device_count, devices, sizes, (void *)binaries, NULL, &code);
    OK(code);
    return program;
}

static inline cl_mem image_of(size_t width, size_t height, cl_uint *pixels) {
    cl_image_format format = {CL_RGBA, CL_UNSIGNED_INT32};
    cl_image_desc shape = {CL_MEM_OBJECT_IMAGE2D, width, height};
    cl_mem image = clCreateImage(context, pixels ? CL_MEM_COPY_HOST_PTR : 0, &format, &shape, pixels, &code);
    OK(code);
    return image;
}

/* One argument of each kind. The long is given a buffer's handle, which must arrive as that number. */
static const char ALL_KINDS[] =
    "typedef struct { int a, b, c; } Three;\n"
    "kernel void k(global long *out, long number, const global int *none, local int *scratch, Three three,\n"
    "              read_only image2d_t image, sampler_t sampler, int3 vector) {\n"
    "    scratch[3] = three.c + vector.z + (none == 0);\n"
    "    *out = number + scratch[3] + read_imageui(image, sampler, (int2)(5, 0)).y;\n"
    "}";

static inline cl_kernel check_all_kinds(cl_program program) {
    cl_uint pixels[8] = {0, 1, 0, 0, 0, 1000, 0, 0};
    cl_int three[3] = {0, 0, 10}, vector[4] = {0, 0, 100};
    cl_mem decoy = buffer_of(4, 0, NULL), image = image_of(2, 1, pixels);
    cl_sampler sampler = clCreateSampler(context, CL_FALSE, CL_ADDRESS_CLAMP_TO_EDGE, CL_FILTER_NEAREST, NULL);
    cl_kernel kernel = clCreateKernel(program, "k", NULL);
    OK(clSetKernelArg(kernel, 1, sizeof decoy, &decoy));
    OK(clSetKernelArg(kernel, 2, sizeof(cl_mem), NULL));
    OK(clSetKernelArg(kernel, 3, 256, NULL));
    OK(clSetKernelArg(kernel, 4, sizeof three, three));
    OK(clSetKernelArg(kernel, 5, sizeof image, &image));
    OK(clSetKernelArg(kernel, 6, sizeof sampler, &sampler));
    OK(clSetKernelArg(kernel, 7, sizeof vector, vector));
    for (cl_uint i = 0; i < device_count; i++) EXPECT(result_on(queues[i], kernel), (cl_long)decoy + 1111);
    return kernel;
}
