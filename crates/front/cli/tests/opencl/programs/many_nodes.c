/* Scenarios on two nodes. */
#include <sys/mman.h>

#include "rig.h"

enum { SIZE = 8 << 20, WORDS = SIZE / 4 };

static cl_mem filled(cl_command_queue queue, size_t size, cl_uint word) {
    cl_mem buffer = buffer_of(size, 0, NULL);
    OK(clEnqueueFillBuffer(queue, buffer, &word, sizeof word, 0, size, 0, NULL, NULL));
    OK(clFinish(queue));
    return buffer;
}

static cl_event blend(cl_command_queue queue, cl_mem to, cl_mem from) {
    cl_kernel kernel = new_kernel("blend");
    cl_event event;
    size_t one = 1;
    OK(clSetKernelArg(kernel, 0, sizeof to, &to));
    OK(clSetKernelArg(kernel, 1, sizeof from, &from));
    OK(clSetKernelArg(kernel, 2, 4, &(cl_uint){0}));
    OK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &one, &one, 0, NULL, &event));
    return event;
}

/* The large buffer needs to move once: after that both nodes only read it. */
static void shared_input(void) {
    cl_mem input = filled(queues[0], SIZE, 7);
    for (int i = 1; i < 6; i++) {
        cl_mem output = filled(queues[i % 2], 64, 1);
        blend(queues[i % 2], output, input);
        HOLDS(first_word(queues[i % 2], output) == 10);
    }
}

/* The first node never ends its kernel on one half, and the second works on the other all the same. */
static void halves(void) {
    cl_mem whole = filled(queues[0], 8192, 1), low = new_part(whole, 0, 4096), high = new_part(whole, 4096, 4096);
    OK(clEnqueueMigrateMemObjects(queues[1], 1, &high, 0, 0, NULL, NULL));
    OK(clFinish(queues[1]));
    cl_event endless = launch(queues[0], new_kernel("hang"), low, 1, 1, NULL);
    launch(queues[1], new_kernel("advance"), high, 2, 1, NULL);
    HOLDS(first_word(queues[1], high) == 33 && status_of(endless) > CL_COMPLETE);
}

/* An image and the buffer under it are the same bytes, whichever node wrote them. */
static void image_over_buffer(void) {
    cl_mem whole = filled(queues[0], 8192, 3), part = new_part(whole, 4096, 4096);
    cl_image_format format = {CL_RGBA, CL_UNSIGNED_INT32};
    cl_image_desc shape = {CL_MEM_OBJECT_IMAGE1D_BUFFER, 256, .buffer = whole};
    cl_mem image = clCreateImage(context, 0, &format, &shape, NULL, NULL);
    size_t origin[] = {0, 0, 0}, region[] = {1, 1, 1};
    cl_uint pixel[4];
    OK(clEnqueueReadImage(queues[1], image, CL_TRUE, origin, region, 0, 0, pixel, 0, NULL, NULL));
    EXPECT(pixel[3], 3);
    OK(clEnqueueWriteImage(queues[1], image, CL_TRUE, origin, region, 0, 0, (cl_uint[]){9, 8, 7, 6}, 0, NULL, NULL));
    EXPECT(first_word(queues[0], whole), 9);
    EXPECT(first_word(queues[1], part), 3);
}

/* The layers of a one-dimensional array lie a slice's pitch apart. */
static void image_in_host_memory(void) {
    static cl_uint layers[3][32] = {[2][5] = 25};
    cl_image_format format = {CL_RGBA, CL_UNSIGNED_INT8};
    cl_image_desc shape = {CL_MEM_OBJECT_IMAGE1D_ARRAY, 8, 0, 0, 3, 64, sizeof layers[0]};
    cl_mem image = clCreateImage(context, CL_MEM_USE_HOST_PTR, &format, &shape, layers, NULL);
    size_t origin[] = {4, 1, 0}, region[] = {1, 2, 1}, row, slice;
    OK(clEnqueueWriteImage(queues[0], image, CL_TRUE, origin, region, 0, 0, (cl_uint[]){14, 24}, 0, NULL, NULL));
    region[0] = 2, layers[2][5] = 0;
    void *mapped =
        clEnqueueMapImage(queues[1], image, CL_TRUE, CL_MAP_READ, origin, region, &row, &slice, 0, NULL, NULL, NULL);
    HOLDS(mapped == &layers[1][4] && slice == sizeof layers[0]);
    HOLDS(layers[1][4] == 14 && layers[2][4] == 24 && layers[2][5] == 25);
}

static cl_ulong now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static cl_ulong time_of(cl_event event, cl_profiling_info name) {
    cl_ulong time;
    OK(clGetEventProfilingInfo(event, name, sizeof time, &time, NULL));
    return time;
}

static void one_clock(void) {
    cl_kernel advance = new_kernel("advance");
    cl_mem buffer = filled(queues[0], 64, 0);
    cl_event events[20];
    cl_ulong last_end = now();
    for (int i = 0; i < 20; i++) events[i] = launch(queues[i % 2], advance, buffer, i, 1, i ? events[i - 1] : NULL);
    OK(clWaitForEvents(20, events));
    for (int i = 0; i < 20; i++) {
        for (cl_profiling_info name = CL_PROFILING_COMMAND_QUEUED; name < CL_PROFILING_COMMAND_END; name++) {
            HOLDS(time_of(events[i], name) <= time_of(events[i], name + 1));
        }
        HOLDS(last_end <= time_of(events[i], CL_PROFILING_COMMAND_START));
        last_end = time_of(events[i], CL_PROFILING_COMMAND_END);
    }
    HOLDS(last_end <= now());
}

/* The second node goes away at the meeting. */
static void loss(void) {
    cl_kernel advance = new_kernel("advance");
    cl_mem copied = filled(queues[1], 64, 5), stale = filled(queues[0], 64, 1), own = filled(queues[0], 64, 2);
    cl_uint word = 8;
    HOLDS(first_word(queues[0], copied) == 5);
    launch(queues[1], advance, stale, 1, 1, NULL);
    OK(clFinish(queues[1]));
    cl_event running = launch(queues[1], new_kernel("hang"), filled(queues[1], 64, 0), 1, 1, NULL);
    cl_event waiting = launch(new_queue(0, 0), advance, own, 1, 1, running);
    meet("running");

    HOLDS(clFinish(queues[1]) < 0);
    HOLDS(clWaitForEvents(1, &waiting) < 0 && status_of(running) < 0);
    while (!context_errors) nap();
    HOLDS(clEnqueueReadBuffer(queues[1], own, CL_TRUE, 0, 4, &word, 0, NULL, NULL) < 0);
    HOLDS(clEnqueueReadBuffer(queues[0], stale, CL_TRUE, 0, 4, &word, 0, NULL, NULL) < 0);
    HOLDS(first_word(queues[0], copied) == 5);
    launch(queues[0], advance, own, 3, 1, NULL);
    HOLDS(first_word(queues[0], own) == 2 * 31 + 3);
    OK(clEnqueueWriteBuffer(queues[0], stale, CL_TRUE, 0, 4, &word, 0, NULL, NULL));
    HOLDS(first_word(queues[0], stale) == 8);
}

/* The second of three nodes has fallen silent at the meeting, with the latest copy of `shared` and the only one of `lost`. */
static void silent_source(void) {
    cl_mem shared = filled(queues[2], SIZE, 5), lost = filled(queues[1], 64, 6), own = filled(queues[0], 64, 7);
    OK(clEnqueueMigrateMemObjects(queues[1], 1, &shared, 0, 0, NULL, NULL));
    OK(clFinish(queues[1]));
    cl_kernel advance = new_kernel("advance");
    cl_command_queue unordered = new_queue(0, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE), other = new_queue(0, 0);
    cl_uint word, eight = 8;
    cl_event read, ended;
    meet("ready");

    cl_event silent = launch(queues[1], advance, buffer_of(64, 0, NULL), 1, 1, NULL);
    launch(queues[0], advance, shared, 2, 1, NULL);
    OK(clEnqueueReadBuffer(new_queue(0, 0), lost, CL_FALSE, 0, 4, &word, 0, NULL, &read));
    OK(clEnqueueWriteBuffer(other, lost, CL_FALSE, 0, 4, &eight, 0, NULL, NULL));
    launch(unordered, advance, own, 1, 1, silent);
    HOLDS(first_word(queues[0], shared) == 5 * 31 + 2);
    HOLDS(clWaitForEvents(1, &read) < 0 && first_word(other, lost) == 8);
    HOLDS(clWaitForEvents(1, &silent) < 0 && first_word(unordered, own) == 7);
    OK(clEnqueueBarrierWithWaitList(unordered, 0, NULL, NULL));
    OK(clEnqueueReadBuffer(unordered, own, CL_FALSE, 0, 4, &word, 0, NULL, &ended));
    HOLDS(clWaitForEvents(1, &ended) < 0);

    /* A command that fails for one buffer has done with the program's memory behind another. */
    void *bytes = mmap(NULL, 8 * SIZE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    cl_mem borrowed = buffer_of(8 * SIZE, CL_MEM_USE_HOST_PTR, bytes);
    cl_event failed = blend(queues[0], borrowed, lost);
    HOLDS(clWaitForEvents(1, &failed) < 0 && munmap(bytes, 8 * SIZE) == 0);
    OK(clEnqueueReadBuffer(queues[0], borrowed, CL_TRUE, 0, 4, &word, 0, NULL, NULL));
    EXPECT(word, 0);
}

int main(int argc, char **argv) {
    SCENARIO(shared_input);
    SCENARIO(halves);
    SCENARIO(image_over_buffer);
    SCENARIO(image_in_host_memory);
    SCENARIO(one_clock);
    SCENARIO(loss);
    SCENARIO(silent_source);
    return 2;
}
