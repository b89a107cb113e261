/* Prints nothing unless the headers and the device have the first version of the extension. */
#include "support.h"

#include <CL/cl_ext.h>

#if defined(CL_COMMAND_BUFFER_STATE_INVALID_KHR)
#define FETCH(name) name##_fn name = clGetExtensionFunctionAddressForPlatform(platform, #name)

int main(void) {
    static char extensions[1 << 14];
    set_up();
    OK(clGetDeviceInfo(devices[0], CL_DEVICE_EXTENSIONS, sizeof extensions, extensions, NULL));
    if (!strstr(extensions, "cl_khr_command_buffer")) return 0;
    FETCH(clCreateCommandBufferKHR);
    FETCH(clCommandFillBufferKHR);
    FETCH(clCommandNDRangeKernelKHR);
    FETCH(clCommandCopyBufferKHR);
    FETCH(clFinalizeCommandBufferKHR);
    FETCH(clEnqueueCommandBufferKHR);
    FETCH(clReleaseCommandBufferKHR);

    cl_int values[4] = {0};
    cl_mem sums = buffer_of(sizeof values, CL_MEM_COPY_HOST_PTR, values), steps = buffer_of(sizeof values, 0, NULL);
    cl_kernel add = kernel_from("kernel void k(global int *sums, global int *steps, int times) {\n"
                                "    sums[get_global_id(0)] += steps[get_global_id(0)] * times;\n}", "k");
    OK(clSetKernelArg(add, 0, sizeof sums, &sums) | clSetKernelArg(add, 1, sizeof steps, &steps));
    OK(clSetKernelArg(add, 2, 4, &(cl_int){10}));

    cl_sync_point_khr filled, added;
    cl_command_buffer_khr recorded = clCreateCommandBufferKHR(1, queues, NULL, &code);
    OK(clCommandFillBufferKHR(recorded, NULL, steps, &(cl_int){3}, 4, 0, sizeof values, 0, NULL, &filled, NULL));
    OK(clCommandNDRangeKernelKHR(recorded, NULL, NULL, add, 1, NULL, &(size_t){2}, NULL, 1, &filled, &added, NULL));
    OK(clCommandCopyBufferKHR(recorded, NULL, sums, sums, 0, 12, 4, 1, &added, NULL, NULL));
    EXPECT(clCommandCopyBufferKHR(recorded, NULL, sums, steps, 0, 0, 4, 1, &(cl_sync_point_khr){99}, NULL, NULL),
           CL_INVALID_SYNC_POINT_WAIT_LIST_KHR);
    EXPECT(clEnqueueCommandBufferKHR(0, NULL, recorded, 0, NULL, NULL), CL_INVALID_OPERATION);
    OK(clFinalizeCommandBufferKHR(recorded));
    EXPECT(clCommandCopyBufferKHR(recorded, NULL, sums, steps, 0, 0, 4, 0, NULL, NULL, NULL), CL_INVALID_OPERATION);

    /* The recording keeps the arguments as they were. */
    OK(clSetKernelArg(add, 2, 4, &(cl_int){0}));
    for (int i = 0; i < 2; i++) {
        cl_event done;
        OK(clEnqueueCommandBufferKHR(0, NULL, recorded, 0, NULL, &done));
        OK(clWaitForEvents(1, &done) | clFinish(queues[0]));
    }
    OK(clEnqueueReadBuffer(queues[0], sums, CL_TRUE, 0, sizeof values, values, 0, NULL, NULL));
    OK(memcmp(values, (cl_int[]){60, 60, 0, 60}, sizeof values));
    OK(clReleaseCommandBufferKHR(recorded));
    puts("replayed");
}
#else
int main(void) {}
#endif
