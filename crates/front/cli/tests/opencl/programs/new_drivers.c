/* For devices with sub-groups of 4, and an IL that is OpenCL C. */
#include "support.h"

int main(void) {
    const char il[] = "kernel void k(global long *out) { *out = 7; }";
    char copy[sizeof il];
    size_t local = 32, groups;
    set_up();
    cl_program program = clCreateProgramWithIL(context, il, strlen(il), &code);
    OK(code);
    OK(clGetProgramInfo(program, CL_PROGRAM_IL, sizeof copy, copy, NULL));
    OK(memcmp(il, copy, strlen(il)));
    OK(clSetProgramSpecializationConstant(program, 5, 1, "\5"));
    EXPECT(clSetProgramSpecializationConstant(program, 6, 1, "\5"), CL_INVALID_SPEC_ID);
    OK(clBuildProgram(program, 0, NULL, NULL, NULL, NULL));
    EXPECT(result_of(program), 7);

    cl_kernel kernel = clCreateKernel(program, "k", NULL);
    cl_uint name = CL_KERNEL_SUB_GROUP_COUNT_FOR_NDRANGE;
    OK(clGetKernelSubGroupInfo(kernel, devices[1], name, sizeof local, &local, sizeof groups, &groups, NULL));
    EXPECT(groups, 8);
    EXPECT(clGetKernelSubGroupInfo(kernel, devices[1], name, 0, NULL, sizeof groups, &groups, NULL), CL_INVALID_VALUE);

    /* A command's times lie between two readings of its device's timer. */
    cl_ulong before, host, start, after;
    cl_event event;
    cl_command_queue queue = clCreateCommandQueue(context, devices[0], CL_QUEUE_PROFILING_ENABLE, NULL);
    cl_mem out = buffer_of(8, 0, NULL);
    OK(clSetKernelArg(kernel, 0, sizeof out, &out));
    OK(clGetDeviceAndHostTimer(devices[0], &before, &host));
    OK(clEnqueueTask(queue, kernel, 0, NULL, &event) | clFinish(queue));
    OK(clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_START, sizeof start, &start, NULL));
    OK(clGetDeviceAndHostTimer(devices[0], &after, &host));
    EXPECT(before <= start && start <= after, 1);
}
