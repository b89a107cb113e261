// Adds two vectors on the accelerator, and checks the sums.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <vector>

static void check(cl_int status, const char *step) {
    if (status != CL_SUCCESS) {
        std::fprintf(stderr, "%s failed with OpenCL error %d\n", step, status);
        std::exit(1);
    }
}

int main(int argc, char **argv) {
    const int count = argc > 2 ? std::atoi(argv[2]) : 1024;
    std::ifstream file(argc > 1 ? argv[1] : "", std::ios::binary);
    if (!file || count <= 0) {
        std::fprintf(stderr, "usage: %s CONTAINER [COUNT]\n", argv[0]);
        return 2;
    }
    const std::vector<unsigned char> container(std::istreambuf_iterator<char>(file), {});

    cl_int status;
    cl_platform_id platform;
    cl_device_id device;
    check(clGetPlatformIDs(1, &platform, nullptr), "finding the platform");
    check(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ACCELERATOR, 1, &device, nullptr), "finding the accelerator");
    cl_context context = clCreateContext(nullptr, 1, &device, nullptr, nullptr, &status);
    check(status, "making a context");
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, &status);
    check(status, "making a queue");
    const unsigned char *binary = container.data();
    const size_t length = container.size();
    cl_program program = clCreateProgramWithBinary(context, 1, &device, &length, &binary, nullptr, &status);
    check(status, "loading the container");
    cl_kernel kernel = clCreateKernel(program, "add", &status);
    check(status, "finding the kernel");

    std::vector<int> left(count), right(count), sums(count);
    for (int i = 0; i < count; i++) {
        left[i] = i;
        right[i] = 2 * i;
    }
    int *arrays[] = {left.data(), right.data(), sums.data()};
    cl_mem buffers[3];
    for (int i = 0; i < 3; i++) {
        buffers[i] = clCreateBuffer(context, CL_MEM_USE_HOST_PTR, count * sizeof(int), arrays[i], &status);
        check(status, "making a buffer");
        check(clSetKernelArg(kernel, i, sizeof(cl_mem), &buffers[i]), "passing a buffer");
    }
    check(clSetKernelArg(kernel, 3, sizeof count, &count), "passing the count");

    check(clEnqueueMigrateMemObjects(queue, 2, buffers, 0, 0, nullptr, nullptr), "sending the vectors");
    check(clEnqueueTask(queue, kernel, 0, nullptr, nullptr), "starting the kernel");
    check(clEnqueueMigrateMemObjects(queue, 1, &buffers[2], CL_MIGRATE_MEM_OBJECT_HOST, 0, nullptr, nullptr),
          "fetching the sums");
    check(clFinish(queue), "waiting");

    for (cl_mem buffer : buffers) {
        clReleaseMemObject(buffer);
    }
    clReleaseKernel(kernel);
    clReleaseProgram(program);
    clReleaseCommandQueue(queue);
    clReleaseContext(context);

    for (int i = 0; i < count; i++) {
        if (sums[i] != 3 * i) {
            std::printf("TEST FAILED: sum %d is %d, not %d\n", i, sums[i], 3 * i);
            return 1;
        }
    }
    std::printf("TEST PASSED: %d sums are right\n", count);
}
