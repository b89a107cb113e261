/* Heat spreading on a torus, with one strip of rows on each device. It checks its result against the host's.
 *
 * This is plain OpenCL. Nothing in it copies an edge row: the driver moves each from the node that wrote it to the
 * node that reads it. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WIDTH = 256, ROWS = 32, STEPS = 40, MAX_DEVICES = 64 };
enum { ROW_BYTES = WIDTH * sizeof(cl_uint), STRIP_BYTES = ROWS * ROW_BYTES };

static const char *SOURCE =
    "kernel void spread(global const uint *old, global const uint *above, global const uint *below,\n"
    "                   global uint *next, global uint *top, global uint *bottom) {\n"
    "    int x = get_global_id(0), y = get_global_id(1), width = get_global_size(0), rows = get_global_size(1);\n"
    "    global const uint *row = old + y * width;\n"
    "    uint north = y == 0 ? above[x] : row[x - width], south = y == rows - 1 ? below[x] : row[x + width];\n"
    "    uint heat = (4 * row[x] + north + south + row[(x + 1) % width] + row[(x + width - 1) % width]) / 8;\n"
    "    next[y * width + x] = heat;\n"
    "    if (y == 0) top[x] = heat;\n"
    "    if (y == rows - 1) bottom[x] = heat;\n"
    "}\n";

/* Each step reads one of the two copies and writes the other. */
struct strip {
    cl_command_queue queue;
    cl_mem cells[2], top[2], bottom[2];
    cl_event written[2];
};

static void check(cl_int code, const char *what) {
    if (code != CL_SUCCESS) {
        fprintf(stderr, "stencil: %s failed with %d\n", what, code);
        exit(1);
    }
}

static cl_mem buffer_of(cl_context context, cl_uint *cells, size_t bytes) {
    cl_int code;
    cl_mem buffer = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, bytes, cells, &code);
    check(code, "clCreateBuffer");
    return buffer;
}

static void step_on_devices(cl_kernel kernel, struct strip *strips, int count, int step) {
    int old = step % 2, next = 1 - old;
    for (int i = 0; i < count; i++) {
        struct strip *own = &strips[i], *above = &strips[(i + count - 1) % count], *below = &strips[(i + 1) % count];
        cl_mem arguments[] = {own->cells[old],  above->bottom[old], below->top[old],
                              own->cells[next], own->top[next],     own->bottom[next]};
        for (int a = 0; a < 6; a++) check(clSetKernelArg(kernel, a, sizeof(cl_mem), &arguments[a]), "clSetKernelArg");
        cl_event neighbours[] = {above->written[old], below->written[old]};
        size_t size[] = {WIDTH, ROWS};
        if (own->written[next]) clReleaseEvent(own->written[next]);
        check(clEnqueueNDRangeKernel(own->queue, kernel, 2, NULL, size, NULL, step ? 2 : 0, step ? neighbours : NULL,
                                     &own->written[next]),
              "clEnqueueNDRangeKernel");
        clFlush(own->queue);
    }
}

static void step_on_host(cl_uint *grid, cl_uint *old, int height) {
    memcpy(old, grid, height * ROW_BYTES);
#define OLD(x, y) old[((y) + height) % height * WIDTH + ((x) + WIDTH) % WIDTH]
    for (int y = 0; y < height; y++)
        for (int x = 0; x < WIDTH; x++)
            grid[y * WIDTH + x] = (4 * OLD(x, y) + OLD(x, y - 1) + OLD(x, y + 1) + OLD(x - 1, y) + OLD(x + 1, y)) / 8;
}

int main(void) {
    cl_platform_id platform;
    cl_device_id devices[MAX_DEVICES];
    cl_uint count;
    cl_int code;
    check(clGetPlatformIDs(1, &platform, NULL), "clGetPlatformIDs");
    check(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, MAX_DEVICES, devices, &count), "clGetDeviceIDs");
    if (count > MAX_DEVICES) count = MAX_DEVICES;
    cl_context context = clCreateContext(NULL, count, devices, NULL, NULL, &code);
    check(code, "clCreateContext");
    cl_program program = clCreateProgramWithSource(context, 1, &SOURCE, NULL, NULL);
    check(clBuildProgram(program, 0, NULL, "", NULL, NULL), "clBuildProgram");
    cl_kernel kernel = clCreateKernel(program, "spread", &code);
    check(code, "clCreateKernel");

    int height = count * ROWS;
    cl_uint *expected = malloc(height * ROW_BYTES), *result = malloc(height * ROW_BYTES);
    for (int i = 0; i < height * WIDTH; i++) expected[i] = rand() % (1 << 24);
    static struct strip strips[MAX_DEVICES];
    for (cl_uint i = 0; i < count; i++) {
        cl_uint *cells = expected + i * ROWS * WIDTH;
        strips[i].queue = clCreateCommandQueue(context, devices[i], 0, &code);
        check(code, "clCreateCommandQueue");
        for (int copy = 0; copy < 2; copy++) {
            strips[i].cells[copy] = buffer_of(context, cells, STRIP_BYTES);
            strips[i].top[copy] = buffer_of(context, cells, ROW_BYTES);
            strips[i].bottom[copy] = buffer_of(context, cells + (ROWS - 1) * WIDTH, ROW_BYTES);
        }
    }

    for (int step = 0; step < STEPS; step++) step_on_devices(kernel, strips, count, step);
    for (int step = 0; step < STEPS; step++) step_on_host(expected, result, height);
    for (cl_uint i = 0; i < count; i++)
        check(clEnqueueReadBuffer(strips[i].queue, strips[i].cells[STEPS % 2], CL_TRUE, 0, STRIP_BYTES,
                                  result + i * ROWS * WIDTH, 0, NULL, NULL),
              "clEnqueueReadBuffer");

    int wrong = 0;
    for (int i = 0; i < height * WIDTH; i++) wrong += result[i] != expected[i];
    printf("%d steps on %u devices: %d of %d cells differ from the host's\n", STEPS, count, wrong, height * WIDTH);
    return wrong != 0;
}
