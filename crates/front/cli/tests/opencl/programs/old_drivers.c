/* For two devices whose drivers have only OpenCL 1.1. */
#include "support.h"

int main(void) {
    char text[64];
    set_up();
    EXPECT(device_count, 2);
    cl_program program = program_from(ALL_KINDS);
    OK(clBuildProgram(program, 0, NULL, NULL, NULL, NULL));
    cl_kernel kernel = check_all_kinds(program);
    EXPECT(clSetKernelArg(kernel, 1, 4, text), CL_INVALID_ARG_SIZE);
    EXPECT(clGetKernelArgInfo(kernel, 0, CL_KERNEL_ARG_NAME, sizeof text, text, NULL), CL_KERNEL_ARG_INFO_NOT_AVAILABLE);
    OK(clGetProgramInfo(program, CL_PROGRAM_KERNEL_NAMES, sizeof text, text, NULL));
    OK(strcmp(text, "k"));
    EXPECT(clCompileProgram(program_from(""), 0, NULL, NULL, 0, NULL, NULL, NULL, NULL), CL_COMPILER_NOT_AVAILABLE);
    cl_device_partition_property equally[] = {CL_DEVICE_PARTITION_EQUALLY, 1, 0};
    EXPECT(clCreateSubDevices(devices[0], equally, 0, NULL, &(cl_uint){0}), CL_INVALID_VALUE);

    /* OpenCL 1.2's commands work all the same, and one vendor sees what the other did. */
    cl_int values[4];
    cl_event filled, marked;
    cl_mem buffer = buffer_of(sizeof values, 0, NULL);
    kernel = kernel_from("kernel void k(global int *values) { values[3] += 1; }", "k");
    OK(clSetKernelArg(kernel, 0, sizeof buffer, &buffer));
    OK(clEnqueueFillBuffer(queues[0], buffer, &(cl_int){41}, 4, 0, sizeof values, 0, NULL, &filled));
    OK(clEnqueueMigrateMemObjects(queues[1], 1, &buffer, 0, 1, &filled, NULL));
    OK(clEnqueueTask(queues[1], kernel, 0, NULL, NULL));
    OK(clEnqueueMarkerWithWaitList(queues[1], 0, NULL, &marked));
    OK(clEnqueueBarrierWithWaitList(queues[0], 1, &marked, NULL));
    OK(clEnqueueReadBuffer(queues[0], buffer, CL_TRUE, 0, sizeof values, values, 0, NULL, NULL));
    EXPECT(values[0] * 100 + values[3], 4142);
}
