/* Prints the same however many devices there are. */
#include "support.h"

static void describe(cl_kernel kernel) {
    char text[64];
    cl_ulong number;
    for (cl_uint index = 0; index <= 8; index++) {
        code = clGetKernelArgInfo(kernel, index, CL_KERNEL_ARG_TYPE_NAME, sizeof text, text, NULL);
        printf("argument %u: %d %s\n", index, code, code ? "" : text);
    }
    for (cl_uint name = CL_KERNEL_WORK_GROUP_SIZE; name <= CL_KERNEL_GLOBAL_WORK_SIZE; name++) {
        code = clGetKernelWorkGroupInfo(kernel, devices[0], name, sizeof text, text, NULL);
        memcpy(&number, text, sizeof number);
        printf("%x: %d %lu\n", name, code, code ? 0 : number);
    }
}

static void clone(void) {
    cl_kernel kernel = kernel_from("kernel void k(global long *out, long value) { *out = value; }", "k");
    OK(clSetKernelArg(kernel, 1, 8, &(cl_long){1}));
    cl_kernel copy = clCloneKernel(kernel, NULL);
    OK(clSetKernelArg(kernel, 1, 8, &(cl_long){2}));
    EXPECT(result_on(queues[0], copy), 1);
    EXPECT(result_on(queues[0], kernel), 2);
}

static void cast_const_away(void) {
    cl_kernel kernel = kernel_from("kernel void k(const global int *in) { ++*(global int *)in; }", "k");
    cl_int value = 0;
    cl_mem buffer = buffer_of(sizeof value, CL_MEM_COPY_HOST_PTR, &value);
    OK(clSetKernelArg(kernel, 0, sizeof buffer, &buffer));
    for (int i = 0; i < 4; i++) {
        OK(clEnqueueTask(queues[i % device_count], kernel, 0, NULL, NULL));
        OK(clFinish(queues[i % device_count]));
    }
    OK(clEnqueueReadBuffer(queues[0], buffer, CL_TRUE, 0, sizeof value, &value, 0, NULL, NULL));
    EXPECT(value, 4);
}

int main(void) {
    set_up();
    const char *options[] = {NULL, "-w", "-cl-kernel-arg-info"};
    cl_program program;
    for (int i = 0; i < 3; i++) {
        program = program_from(ALL_KINDS);
        OK(clBuildProgram(program, 0, NULL, options[i], NULL, NULL));
        describe(check_all_kinds(program));
    }
    program = from_binaries_of(program);
    OK(clBuildProgram(program, 0, NULL, "-w", NULL, NULL));
    describe(check_all_kinds(program));
    clone();
    cast_const_away();
}
