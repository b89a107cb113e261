#include "support.h"

int main(void) {
    set_up();
    size_t size, one = 1;
    cl_kernel kernel = kernel_from("kernel void k(global long *out) { *out = 7; }", "k");
    cl_mem buffer = buffer_of(8, 0, NULL), released = buffer_of(8, 0, NULL);
    cl_sampler sampler = clCreateSampler(context, CL_FALSE, CL_ADDRESS_NONE, CL_FILTER_NEAREST, NULL);
    OK(clReleaseMemObject(released));
    void *bad[] = {NULL, released, sampler, (void *)0xdeadbeef, (void *)-8, &size, (char *)buffer + 8};
    for (int i = 0; i < 7; i++) {
        void *handle = bad[i];
        EXPECT(clGetDeviceInfo(handle, CL_DEVICE_NAME, 0, NULL, &size), CL_INVALID_DEVICE);
        EXPECT_CODE(clCreateContext(NULL, 1, (void *)&handle, NULL, NULL, &code), CL_INVALID_DEVICE);
        EXPECT_CODE(clCreateBuffer(handle, 0, 8, NULL, &code), CL_INVALID_CONTEXT);
        EXPECT(clFinish(handle), CL_INVALID_COMMAND_QUEUE);
        EXPECT(clReleaseMemObject(handle), CL_INVALID_MEM_OBJECT);
        EXPECT(clEnqueueReadBuffer(queues[0], handle, CL_TRUE, 0, 8, &size, 0, NULL, NULL), CL_INVALID_MEM_OBJECT);
        EXPECT(clBuildProgram(handle, 0, NULL, NULL, NULL, NULL), CL_INVALID_PROGRAM);
        EXPECT(clEnqueueNDRangeKernel(queues[0], handle, 1, NULL, &one, NULL, 0, NULL, NULL), CL_INVALID_KERNEL);
        EXPECT(clWaitForEvents(1, (void *)&handle), CL_INVALID_EVENT);
        EXPECT(clEnqueueMarkerWithWaitList(queues[0], 1, (void *)&handle, NULL), CL_INVALID_EVENT_WAIT_LIST);
        if (!handle) continue;
        EXPECT(clGetPlatformInfo(handle, CL_PLATFORM_NAME, 0, NULL, &size), CL_INVALID_PLATFORM);
        EXPECT(clSetKernelArg(kernel, 0, sizeof handle, &handle), CL_INVALID_MEM_OBJECT);
    }
    EXPECT(clRetainSampler((void *)buffer), CL_INVALID_SAMPLER);

    /* PoCL does not give the specification's codes for these. */
    cl_image_format format = {CL_RGBA, CL_FLOAT};
    EXPECT_CODE(clCreateImage2D(context, 0, &format, 1 << 24, 1, 0, NULL, &code), CL_INVALID_IMAGE_SIZE);
    EXPECT(clGetImageInfo(buffer, CL_IMAGE_WIDTH, 0, NULL, &size), CL_INVALID_MEM_OBJECT);
    EXPECT_CODE(clCreateSampler(context, CL_TRUE, 0, CL_FILTER_NEAREST, &code), CL_INVALID_VALUE);

    /* A kernel does not keep its argument alive. */
    OK(clSetKernelArg(kernel, 0, sizeof buffer, &buffer));
    OK(clReleaseMemObject(buffer));
    EXPECT(clEnqueueTask(queues[0], kernel, 0, NULL, NULL), CL_INVALID_KERNEL_ARGS);

    /* A queue keeps its context alive, but that reference is not the program's to release. */
    OK(clReleaseContext(context));
    EXPECT(clReleaseContext(context), CL_INVALID_CONTEXT);
    EXPECT(result_on(queues[0], kernel), 7);

    EXPECT(clSVMAlloc(context, 0, 8, 0), NULL);
    EXPECT_CODE(clCreatePipe(context, 0, 4, 4, NULL, &code), CL_INVALID_OPERATION);
}
