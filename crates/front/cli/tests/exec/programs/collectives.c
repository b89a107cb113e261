/* Broadcast and reduce over three devices, against the host's arithmetic. */
#include "common.h"
#include <CL/cl_wwu_collective.h>

#define NO_EVENTS 0, NULL, NULL
enum { COUNT = 1 << 18, BYTES = COUNT * sizeof(cl_uint) };
static cl_uint host[COUNT];
static const size_t SIZE[] = {COUNT};

/* Folding is not commutative, so the order of the sources shows. */
static const char *SOURCE =
    "kernel void make(global uint *to, uint seed) { to[get_global_id(0)] = get_global_id(0) * seed + 1; }"
    "kernel void fold(global uint *result, global const uint *next, uint by) {"
    "    size_t i = get_global_id(0); result[i] = result[i] * by + next[i]; }"
    "kernel void marked(uint by, global const uint *next, global uint *result) {"
    "    size_t i = get_global_id(0); result[i] = result[i] * by + next[i]; }";

static cl_uint made(cl_uint i, cl_uint seed) { return i * seed + 1; }

static cl_mem make_on(int device, cl_uint seed, cl_event *event) {
    static cl_kernel kernel;
    if (!kernel) kernel = kernel_from(SOURCE, "make");
    cl_mem buffer = buffer_of(BYTES, 0, NULL);
    OK(clSetKernelArg(kernel, 0, sizeof buffer, &buffer));
    OK(clSetKernelArg(kernel, 1, sizeof seed, &seed));
    OK(clEnqueueNDRangeKernel(queues[device], kernel, 1, NULL, SIZE, NULL, 0, NULL, event));
    OK(event ? clFlush(queues[device]) : clFinish(queues[device]));
    return buffer;
}

static void fetch(int device, cl_mem buffer, size_t bytes) {
    OK(clEnqueueReadBuffer(queues[device], buffer, CL_TRUE, 0, bytes, host, NO_EVENTS));
}

static void wait_for(cl_event event, cl_command_type expected) {
    cl_command_type type;
    OK(clWaitForEvents(1, &event));
    OK(clGetEventInfo(event, CL_EVENT_COMMAND_TYPE, sizeof type, &type, NULL));
    EXPECT(type, expected);
    OK(clReleaseEvent(event));
}

static void broadcast(void) {
    cl_event ready, done;
    cl_mem source = make_on(1, 3, &ready), targets[3];
    for (int d = 0; d < 3; d++) targets[d] = make_on(d, 0, NULL);
    size_t offsets[] = {0, 4, 8};
    OK(clEnqueueBroadcastBufferWWU(queues, source, 3, targets, 8, offsets, BYTES - 8, 1, &ready, &done));
    wait_for(done, CL_COMMAND_BROADCAST_BUFFER_WWU);
    for (cl_uint d = 0; d < 3; d++) {
        fetch(d, targets[d], BYTES);
        for (cl_uint i = 0; i < COUNT; i++) EXPECT(host[i], i >= d && i < COUNT - 2 + d ? made(i - d + 2, 3) : 1);
    }

    /* A call that is refused changes no target. */
    EXPECT(clEnqueueBroadcastBufferWWU(queues, source, 3, targets, 0, offsets, BYTES - 4, NO_EVENTS), CL_INVALID_VALUE);
    EXPECT(clEnqueueBroadcastBufferWWU(queues, source, 2, (cl_mem[]){targets[0], NULL}, 0, NULL, 4, NO_EVENTS),
           CL_INVALID_MEM_OBJECT);
    EXPECT(clEnqueueBroadcastBufferWWU(queues, source, 2, (cl_mem[]){targets[0], targets[0]}, 0, NULL, 4, NO_EVENTS),
           CL_INVALID_VALUE);
    EXPECT(clEnqueueBroadcastBufferWWU(queues, source, 2, (cl_mem[]){targets[0], source}, 0, NULL, 4, NO_EVENTS),
           CL_MEM_COPY_OVERLAP);
    cl_command_queue one_missing[] = {queues[0], NULL};
    EXPECT(clEnqueueBroadcastBufferWWU(one_missing, source, 2, targets, 0, NULL, 4, NO_EVENTS),
           CL_INVALID_COMMAND_QUEUE);
    EXPECT(clEnqueueBroadcastBufferWWU(NULL, source, 3, targets, 0, NULL, 4, NO_EVENTS), CL_INVALID_VALUE);
    fetch(0, targets[0], 4);
    EXPECT(host[0], made(2, 3));

    cl_uint word = 842;
    OK(clEnqueueWriteBuffersWWU(queues, 3, targets, NULL, 4, &word, 0, NULL, &done));
    word = 0;
    wait_for(done, CL_COMMAND_BROADCAST_BUFFER_WWU);
    for (int d = 0; d < 3; d++) {
        fetch(d, targets[d], 4);
        EXPECT(host[0], 842);
    }
}

static void expect_folded(int device, cl_mem result) {
    fetch(device, result, BYTES);
    for (cl_uint i = 0; i < COUNT; i++) EXPECT(host[i], (made(i, 5) * 31 + made(i, 6)) * 31 + made(i, 7));
}

static void reduce(void) {
    clEnqueueReduceBufferWWU_fn found = clGetExtensionFunctionAddressForPlatform(platform, "clEnqueueReduceBufferWWU");
    cl_event ready[3], done;
    cl_mem sources[3], result = buffer_of(BYTES, 0, NULL);
    for (int d = 0; d < 3; d++) sources[d] = make_on(d, 5 + d, &ready[d]);
    cl_uint by = 31;
    cl_kernel fold = kernel_from(SOURCE, "fold");
    OK(clSetKernelArg(fold, 2, sizeof by, &by));
    OK(found(queues[2], 3, sources, result, fold, 1, NULL, SIZE, NULL, 3, ready, &done));
    wait_for(done, CL_COMMAND_REDUCE_BUFFER_WWU);
    expect_folded(2, result);

    EXPECT(found(queues[2], 3, sources, result, fold, 4, NULL, SIZE, NULL, NO_EVENTS), CL_INVALID_WORK_DIMENSION);
    EXPECT(found(queues[2], 3, sources, buffer_of(4, 0, NULL), fold, 1, NULL, SIZE, NULL, NO_EVENTS), CL_INVALID_VALUE);
    EXPECT(found(queues[2], 0, sources, result, fold, 1, NULL, SIZE, NULL, NO_EVENTS), CL_INVALID_VALUE);
    EXPECT(found(queues[2], 3, sources, result, NULL, 1, NULL, SIZE, NULL, NO_EVENTS), CL_INVALID_KERNEL);
    expect_folded(2, result);

    /* With marked arguments, on a queue that keeps no order, into one of the sources. */
    cl_command_queue loose = clCreateCommandQueue(context, devices[0], CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, NULL);
    cl_kernel marked = kernel_from(SOURCE, "marked");
    cl_mem second = (cl_mem)CL_KERNEL_ARG_2;
    OK(clSetKernelArg(marked, 0, sizeof by, &by));
    OK(clSetKernelArg(marked, 1, sizeof second, &second));
    OK(clSetKernelArg(marked, 2, sizeof(cl_mem), (void *)CL_KERNEL_ARG_1));
    EXPECT(clEnqueueNDRangeKernel(loose, marked, 1, NULL, SIZE, NULL, NO_EVENTS), CL_INVALID_KERNEL_ARGS);
    OK(clEnqueueReduceBufferWWU(loose, 3, sources, sources[1], marked, 1, NULL, SIZE, NULL, 0, NULL, &done));
    wait_for(done, CL_COMMAND_REDUCE_BUFFER_WWU);
    expect_folded(0, sources[1]);
}

int main(void) {
    set_up();
    EXPECT(device_count, 3);
    broadcast();
    reduce();
    puts("right");
}
