#include <sched.h>

#include "support.h"

static void mark(cl_context context, void *ended) { __atomic_store_n((int *)ended, 1, __ATOMIC_SEQ_CST); }

int main(void) {
    cl_device_partition_property equally[] = {CL_DEVICE_PARTITION_EQUALLY, 1, 0};
    cl_device_partition_property one[] = {CL_DEVICE_PARTITION_BY_COUNTS, 1, CL_DEVICE_PARTITION_BY_COUNTS_LIST_END, 0};
    cl_device_id root, parent;
    cl_uint number = 0;
    set_up();
    root = devices[0];
    SHOW(clCreateSubDevices(root, equally, 0, NULL, &number));
    SHOW(number);
    if (number < 2) return 0;
    SHOW(clCreateSubDevices(root, equally, 1, devices, NULL));
    OK(clCreateSubDevices(root, one, 1, devices, NULL));
    OK(clGetDeviceInfo(devices[0], CL_DEVICE_PARENT_DEVICE, sizeof parent, &parent, NULL));
    EXPECT(parent, root);
    OK(clGetDeviceInfo(devices[0], CL_DEVICE_MAX_COMPUTE_UNITS, sizeof number, &number, NULL));
    EXPECT(number, 1);
    OK(clRetainDevice(devices[0]));
    OK(clGetDeviceInfo(devices[0], CL_DEVICE_REFERENCE_COUNT, sizeof number, &number, NULL));
    EXPECT(number, 2);

    static int ended;
    context = clCreateContext(NULL, 1, devices, NULL, NULL, NULL);
    OK(clSetContextDestructorCallback(context, mark, &ended));
    queues[0] = clCreateCommandQueue(context, devices[0], 0, NULL);
    cl_program program = program_from("kernel void k(global long *out) { *out = 7; }");
    OK(clBuildProgram(program, 0, NULL, NULL, NULL, NULL));
    EXPECT(result_of(program), 7);
    OK(clReleaseContext(context) | clReleaseCommandQueue(queues[0]));
    EXPECT(ended, 0);
    OK(clReleaseProgram(program));
    while (!__atomic_load_n(&ended, __ATOMIC_SEQ_CST)) sched_yield();
}
