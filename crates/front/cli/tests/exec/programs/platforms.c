/* Prints each platform's name and how many devices it has, once data has gone to the first device and back. */
#include "common.h"

int main(void) {
    cl_platform_id platforms[8];
    cl_uint count;
    OK(clGetPlatformIDs(8, platforms, &count));
    set_up();
    int sent = 25025, received = 0;
    cl_mem buffer = buffer_of(sizeof sent, 0, NULL);
    OK(clEnqueueWriteBuffer(queues[0], buffer, CL_TRUE, 0, sizeof sent, &sent, 0, NULL, NULL));
    OK(clEnqueueReadBuffer(queues[0], buffer, CL_TRUE, 0, sizeof sent, &received, 0, NULL, NULL));
    EXPECT(received, sent);
    for (cl_uint i = 0; i < count; i++) {
        char name[256];
        OK(clGetPlatformInfo(platforms[i], CL_PLATFORM_NAME, sizeof name, name, NULL));
        OK(clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, 0, NULL, &device_count));
        printf("%s: %u\n", name, device_count);
    }
}
