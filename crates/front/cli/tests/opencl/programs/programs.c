/* Prints the same however many devices there are. */
#include "support.h"

static void count(cl_program program, void *calls) { ++*(int *)calls; }

static cl_int state_of(cl_program program, cl_program_build_info name) {
    cl_int state;
    OK(clGetProgramBuildInfo(program, devices[device_count - 1], name, sizeof state, &state, NULL));
    return state;
}

static void from_source(void) {
    const char *pieces[] = {"kernel void k(global long *out) { *out = VALUE; }ignored", " kernel void other() {}"};
    char text[256];
    int calls = 0;
    cl_program program = clCreateProgramWithSource(context, 2, pieces, (size_t[]){49, 0}, NULL);
    SHOW(state_of(program, CL_PROGRAM_BUILD_STATUS));
    SHOW(clBuildProgram(program, 0, NULL, NULL, count, &calls));
    SHOW(state_of(program, CL_PROGRAM_BUILD_STATUS));
    SHOW(strstr(log_of(program), "undeclared identifier 'VALUE'") != NULL);
    OK(clBuildProgram(program, 0, NULL, "-DVALUE=1", count, &calls));
    EXPECT(result_of(program), 1);
    OK(clBuildProgram(program, device_count, devices, "-D VALUE=2", NULL, NULL));
    EXPECT(result_of(program), 2);
    SHOW(calls);
    OK(clGetProgramBuildInfo(program, devices[0], CL_PROGRAM_BUILD_OPTIONS, sizeof text, text, NULL));
    puts(text);
    OK(clGetProgramInfo(program, CL_PROGRAM_KERNEL_NAMES, sizeof text, text, NULL));
    puts(text);
    OK(clGetProgramInfo(program, CL_PROGRAM_SOURCE, sizeof text, text, NULL));
    puts(text);

    program = from_binaries_of(program);
    SHOW(state_of(program, CL_PROGRAM_BINARY_TYPE));
    OK(clBuildProgram(program, 0, NULL, NULL, NULL, NULL));
    EXPECT(result_of(program), 2);
    cl_int status;
    SHOW_CODE(clCreateProgramWithBinary(context, 1, devices, (size_t[]){40}, (void *)pieces, &status, &code));
    SHOW(status);
}

static void compiled_and_linked(void) {
    const char *name = "sub/seven.h";
    cl_program header = program_from("long seven(void);");
    cl_program user = program_from("#include \"sub/seven.h\"\nkernel void k(global long *out) { *out = seven(); }");
    cl_program seven = program_from("long seven(void) { return 7; }");
    OK(clCompileProgram(user, 0, NULL, NULL, 1, &header, &name, NULL, NULL));
    SHOW_CODE(clLinkProgram(context, 0, NULL, NULL, 2, (cl_program[]){user, seven}, NULL, NULL, &code));
    OK(clCompileProgram(seven, 0, NULL, NULL, 0, NULL, NULL, NULL, NULL));
    SHOW(state_of(user, CL_PROGRAM_BINARY_TYPE));
    SHOW_CODE(clLinkProgram(context, 0, NULL, NULL, 1, &user, NULL, NULL, &code));
    cl_program library = clLinkProgram(context, 0, NULL, "-create-library", 1, &seven, NULL, NULL, NULL);
    SHOW(state_of(library, CL_PROGRAM_BINARY_TYPE));
    cl_program inputs[] = {from_binaries_of(user), library};
    cl_program whole = clLinkProgram(context, 0, NULL, NULL, 2, inputs, NULL, NULL, &code);
    OK(code);
    SHOW(state_of(whole, CL_PROGRAM_BINARY_TYPE));
    EXPECT(result_of(whole), 7);
}

static void built_in(void) {
    SHOW_CODE(clCreateProgramWithBuiltInKernels(context, 1, devices, "absent", &code));
    cl_program program = clCreateProgramWithBuiltInKernels(context, 1, devices, "pocl.add.i8", &code);
    /* Debian's PoCL lists kernels whose sources it lacks. */
    if (code == CL_SUCCESS) code = clBuildProgram(program, 0, NULL, NULL, NULL, NULL);
    SHOW(code);
    if (code != CL_SUCCESS) return;
    char bytes[2] = {3, 4};
    size_t two = 2;
    cl_mem in = buffer_of(2, CL_MEM_COPY_HOST_PTR, bytes), out = buffer_of(2, 0, NULL);
    cl_kernel add = clCreateKernel(program, "pocl.add.i8", NULL);
    for (int i = 0; i < 3; i++) OK(clSetKernelArg(add, i, sizeof in, i < 2 ? &in : &out));
    OK(clEnqueueNDRangeKernel(queues[0], add, 1, NULL, &two, NULL, 0, NULL, NULL));
    OK(clEnqueueReadBuffer(queues[0], out, CL_TRUE, 0, 2, bytes, 0, NULL, NULL));
    SHOW(bytes[1]);
}

int main(void) {
    set_up();
    from_source();
    compiled_and_linked();
    built_in();
}
