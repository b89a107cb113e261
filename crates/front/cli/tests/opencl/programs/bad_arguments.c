/* Prints the codes of calls that are wrong, or only just right. */
#include "support.h"

#define NO_EVENTS 0, NULL, NULL
#define THREE(...) ((size_t[3]){__VA_ARGS__})

static char host[4096];

static void contexts_and_queues(void) {
    cl_context_properties twice[] = {CL_CONTEXT_PLATFORM, (size_t)platform, CL_CONTEXT_PLATFORM, (size_t)platform, 0};
    SHOW(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 0, devices, NULL));
    SHOW(clGetDeviceIDs(platform, CL_DEVICE_TYPE_GPU, 1, devices + 1, NULL));
    SHOW(clGetDeviceInfo(devices[0], CL_DEVICE_NAME, 1, host, NULL));
    SHOW_CODE(clCreateContext(twice, 1, devices, NULL, NULL, &code));
    SHOW_CODE(clCreateContext(NULL, 1, devices, NULL, host, &code));
    SHOW(clGetContextInfo(context, 0, sizeof host, host, NULL));
    SHOW_CODE(clCreateCommandQueue(context, devices[0], 1 << 20, &code));
    cl_event event = clCreateUserEvent(context, NULL);
    SHOW(clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, 8, host, NULL));
    SHOW(clSetUserEventStatus(event, CL_RUNNING));
    SHOW(clSetUserEventStatus(event, CL_COMPLETE));
    SHOW(clSetUserEventStatus(event, CL_COMPLETE));
    SHOW(clEnqueueMarkerWithWaitList(queues[0], 0, &event, NULL));
    SHOW(clEnqueueMarkerWithWaitList(queues[0], 1, NULL, NULL));
}

static void buffers(void) {
    cl_command_queue queue = queues[0];
    SHOW_CODE(clCreateBuffer(context, 0, 0, NULL, &code));
    SHOW_CODE(clCreateBuffer(context, 0, -1, NULL, &code));
    SHOW_CODE(clCreateBuffer(context, CL_MEM_READ_WRITE | CL_MEM_READ_ONLY, 8, NULL, &code));
    SHOW_CODE(clCreateBuffer(context, CL_MEM_USE_HOST_PTR | CL_MEM_COPY_HOST_PTR, 8, host, &code));
    SHOW_CODE(clCreateBuffer(context, CL_MEM_USE_HOST_PTR, 8, NULL, &code));
    SHOW_CODE(clCreateBuffer(context, 0, 8, host, &code));
    cl_mem buffer = buffer_of(1024, CL_MEM_READ_ONLY, NULL), hidden = buffer_of(1024, CL_MEM_HOST_NO_ACCESS, NULL);
    SHOW_CODE(clCreateSubBuffer(buffer, 0, CL_BUFFER_CREATE_TYPE_REGION, THREE(1, 8), &code));
    SHOW_CODE(clCreateSubBuffer(buffer, 0, CL_BUFFER_CREATE_TYPE_REGION, THREE(512, 513), &code));
    SHOW_CODE(clCreateSubBuffer(buffer, 0, CL_BUFFER_CREATE_TYPE_REGION, THREE(0, 0), &code));
    SHOW_CODE(clCreateSubBuffer(buffer, CL_MEM_READ_WRITE, CL_BUFFER_CREATE_TYPE_REGION, THREE(0, 8), &code));
    cl_mem part = clCreateSubBuffer(buffer, 0, CL_BUFFER_CREATE_TYPE_REGION, THREE(512, 256), NULL);
    SHOW_CODE(clCreateSubBuffer(part, 0, CL_BUFFER_CREATE_TYPE_REGION, THREE(0, 8), &code));
    SHOW(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 1, 1024, host, NO_EVENTS));
    SHOW(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, 8, NULL, NO_EVENTS));
    SHOW(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, 0, host, NO_EVENTS));
    SHOW(clEnqueueWriteBuffer(queue, buffer, CL_TRUE, 0, 0, host, NO_EVENTS));
    SHOW(clEnqueueReadBuffer(queue, hidden, CL_TRUE, 0, 8, host, NO_EVENTS));
    SHOW(clEnqueueWriteBuffer(queue, hidden, CL_TRUE, 0, 8, host, NO_EVENTS));
    SHOW(clEnqueueCopyBuffer(queue, buffer, hidden, 0, 0, 0, NO_EVENTS));
    SHOW(clEnqueueCopyBuffer(queue, buffer, buffer, 0, 7, 8, NO_EVENTS));
    SHOW(clEnqueueCopyBuffer(queue, buffer, buffer, 0, 8, 8, NO_EVENTS));
    SHOW(clEnqueueFillBuffer(queue, buffer, host, 3, 0, 6, NO_EVENTS));
    SHOW(clEnqueueFillBuffer(queue, buffer, host, 4, 2, 8, NO_EVENTS));
    SHOW_CODE(clEnqueueMapBuffer(queue, hidden, CL_TRUE, CL_MAP_READ, 0, 8, NO_EVENTS, &code));
    SHOW_CODE(clEnqueueMapBuffer(queue, buffer, CL_TRUE, CL_MAP_READ, 0, 0, NO_EVENTS, &code));
    SHOW(clEnqueueUnmapMemObject(queue, buffer, host, NO_EVENTS));
    SHOW(clEnqueueMigrateMemObjects(queue, 0, &buffer, 0, NO_EVENTS));
    SHOW(clEnqueueReadBufferRect(queue, buffer, CL_TRUE, THREE(0), THREE(0), THREE(8, 2, 1), 4, 0, 0, 0, host, NO_EVENTS));
    SHOW(clEnqueueReadBufferRect(queue, buffer, CL_TRUE, THREE(1), THREE(0), THREE(512, 2, 1), 0, 0, 0, 0, host, NO_EVENTS));
    SHOW(clEnqueueCopyBufferRect(queue, buffer, buffer, THREE(0), THREE(8), THREE(8, 4, 1), 16, 0, 16, 0, NO_EVENTS));
    SHOW(clEnqueueCopyBufferRect(queue, buffer, buffer, THREE(0), THREE(7, 3), THREE(8, 4, 1), 16, 0, 16, 0, NO_EVENTS));
    cl_context other = clCreateContext(NULL, 1, devices, NULL, NULL, NULL);
    SHOW(clEnqueueReadBuffer(queue, clCreateBuffer(other, 0, 8, NULL, NULL), CL_TRUE, 0, 8, host, NO_EVENTS));
}

static void images(void) {
    cl_command_queue queue = queues[0];
    cl_image_format format = {CL_RGBA, CL_FLOAT};
    cl_image_desc small = {CL_MEM_OBJECT_IMAGE2D, 4, 4};
    SHOW_CODE(clCreateImage(context, 0, NULL, &small, NULL, &code));
    SHOW_CODE(clCreateImage(context, 0, &format, NULL, NULL, &code));
    cl_mem image = image_of(4, 4, NULL), floats = clCreateImage(context, 0, &format, &small, NULL, NULL);
    cl_mem buffer = buffer_of(64, 0, NULL);
    SHOW(clEnqueueReadImage(queue, image, CL_TRUE, THREE(1), THREE(4, 4, 1), 0, 0, host, NO_EVENTS));
    SHOW(clEnqueueReadImage(queue, image, CL_TRUE, THREE(0), THREE(4, 4, 2), 0, 0, host, NO_EVENTS));
    SHOW(clEnqueueReadImage(queue, buffer, CL_TRUE, THREE(0), THREE(1, 1, 1), 0, 0, host, NO_EVENTS));
    SHOW(clEnqueueCopyImage(queue, image, floats, THREE(0), THREE(0), THREE(1, 1, 1), NO_EVENTS));
    SHOW(clEnqueueCopyImageToBuffer(queue, image, buffer, THREE(0), THREE(4, 2, 1), 0, NO_EVENTS));
    SHOW(clEnqueueFillImage(queue, image, NULL, THREE(0), THREE(1, 1, 1), NO_EVENTS));
    SHOW_CODE(clEnqueueMapImage(queue, image, CL_TRUE, CL_MAP_READ, THREE(0), THREE(1, 1, 1), NULL, NULL, NO_EVENTS, &code));
}

static void kernels(void) {
    cl_command_queue queue = queues[0];
    cl_program program = program_from("kernel void k(global int *a, local int *b, int c) {}\n"
                                      "kernel __attribute__((reqd_work_group_size(2, 1, 1))) void pairs() {}");
    SHOW_CODE(clCreateKernel(program, "k", &code));
    SHOW(clBuildProgram(program, 0, NULL, "-no-such-option", NULL, NULL));
    SHOW(clBuildProgram(program, 1, NULL, "", NULL, NULL));
    SHOW(clBuildProgram(program, 0, NULL, "", NULL, NULL));
    SHOW_CODE(clCreateKernel(program, "absent", &code));
    cl_kernel kernel = clCreateKernel(program, "k", NULL), pairs = clCreateKernel(program, "pairs", NULL);
    SHOW(clBuildProgram(program, 0, NULL, "", NULL, NULL));
    SHOW(clSetKernelArg(kernel, 3, 4, host));
    SHOW(clSetKernelArg(kernel, 0, 4, host));
    SHOW(clSetKernelArg(kernel, 1, 4, host));
    SHOW(clSetKernelArg(kernel, 1, 0, NULL));
    SHOW(clSetKernelArg(kernel, 2, 8, host));
    SHOW(clSetKernelArg(kernel, 2, 4, NULL));
    SHOW(clEnqueueTask(queue, kernel, NO_EVENTS));
    SHOW(clEnqueueNDRangeKernel(queue, pairs, 0, NULL, THREE(4), THREE(2), NO_EVENTS));
    SHOW(clEnqueueNDRangeKernel(queue, pairs, 4, NULL, THREE(4), THREE(2), NO_EVENTS));
    SHOW(clEnqueueNDRangeKernel(queue, pairs, 1, NULL, THREE(4), THREE(4), NO_EVENTS));
    SHOW(clEnqueueNDRangeKernel(queue, pairs, 1, NULL, THREE(5), THREE(2), NO_EVENTS));
    SHOW(clEnqueueNDRangeKernel(queue, pairs, 1, NULL, THREE(0), THREE(2), NO_EVENTS));
    OK(clSetKernelArg(kernel, 0, sizeof(cl_mem), NULL) | clSetKernelArg(kernel, 1, 4, NULL));
    OK(clSetKernelArg(kernel, 2, 4, host));
    SHOW(clEnqueueNDRangeKernel(queue, kernel, 2, NULL, THREE(256, 256), THREE(256, 256), NO_EVENTS));
    SHOW(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, THREE(1 << 20), THREE(1 << 20), NO_EVENTS));
}

int main(void) {
    set_up();
    contexts_and_queues();
    buffers();
    images();
    kernels();
    SHOW(clFinish(queues[0]));
}
