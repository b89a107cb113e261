/* Runs one kernel that behaves, and then one that does as the argument says: "behave", "crash" or "spin". */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdio.h>
#include <string.h>

static const char *SOURCE = "kernel void act(volatile global int *cell, long offset, int spins) {"
                            "  do cell[offset] += 1; while (spins);"
                            "}";

static cl_int launch(cl_command_queue queue, cl_kernel kernel, cl_long offset, cl_int spins) {
    size_t one = 1;
    clSetKernelArg(kernel, 1, sizeof offset, &offset);
    clSetKernelArg(kernel, 2, sizeof spins, &spins);
    cl_int status = clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &one, &one, 0, NULL, NULL);
    return status ? status : clFinish(queue);
}

int main(int count, char **arguments) {
    cl_platform_id platform;
    cl_device_id device;
    if (count != 2 || clGetPlatformIDs(1, &platform, NULL)) return 2;
    if (clGetDeviceIDs(platform, CL_DEVICE_TYPE_CPU, 1, &device, NULL)) return 3;
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    cl_program program = clCreateProgramWithSource(context, 1, &SOURCE, NULL, NULL);
    clBuildProgram(program, 1, &device, "", NULL, NULL);
    cl_kernel kernel = clCreateKernel(program, "act", NULL);
    cl_int value = 40;
    cl_mem cell = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof value, &value, NULL);
    clSetKernelArg(kernel, 0, sizeof cell, &cell);
    if (launch(queue, kernel, 0, 0)) return 4;

    cl_long offset = strcmp(arguments[1], "crash") ? 0 : (cl_long)1 << 58;
    if (launch(queue, kernel, offset, !strcmp(arguments[1], "spin"))) return 1;
    if (clEnqueueReadBuffer(queue, cell, CL_TRUE, 0, sizeof value, &value, 0, NULL, NULL)) return 1;
    printf("%d\n", value);
    return 0;
}
