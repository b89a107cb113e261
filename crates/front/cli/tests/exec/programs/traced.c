/* Work of known size, for trace.rs. The first argument picks it. */
#include "common.h"
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#define NO_EVENTS 0, NULL, NULL
static cl_uint host[1000];

static cl_kernel widen(cl_mem from, cl_mem to) {
    cl_kernel kernel = kernel_from("kernel void widen(global const uint *from, global ulong *to, ulong add) {"
                                   "    to[get_global_id(0)] = from[get_global_id(0)] + add; }", "widen");
    cl_ulong add = 7;
    OK(clSetKernelArg(kernel, 0, sizeof from, &from));
    OK(clSetKernelArg(kernel, 1, sizeof to, &to));
    OK(clSetKernelArg(kernel, 2, sizeof add, &add));
    return kernel;
}

static void launch(cl_command_queue queue, cl_kernel kernel, cl_event *event) {
    OK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, (size_t[]){1000}, (size_t[]){10}, 0, NULL, event));
}

/* Three writes of 4000 bytes, five kernels with 4000 bytes in and 8000 out, and two reads of 1000 bytes. */
static void counted(void) {
    cl_mem from = buffer_of(4000, CL_MEM_READ_ONLY, NULL), to = buffer_of(8000, CL_MEM_WRITE_ONLY, NULL);
    cl_kernel kernel = widen(from, to);
    for (int i = 0; i < 3; i++) OK(clEnqueueWriteBuffer(queues[0], from, CL_FALSE, 0, 4000, host, NO_EVENTS));
    for (int i = 0; i < 5; i++) launch(queues[0], kernel, NULL);
    EXPECT(clEnqueueReadBuffer(queues[0], to, CL_TRUE, 7999, 1000, host, NO_EVENTS), CL_INVALID_VALUE);
    for (int i = 0; i < 2; i++) OK(clEnqueueReadBuffer(queues[0], to, CL_TRUE, 0, 1000, host, NO_EVENTS));
    EXPECT(host[0], 7);
}

static void shapes(void) {
    cl_command_queue queue = queues[0];
    size_t zero[3] = {0}, region[] = {8, 5, 1};
    cl_mem buffer = buffer_of(4000, CL_MEM_COPY_HOST_PTR, host), other = buffer_of(2000, 0, NULL);
    cl_image_desc shape = {.image_type = CL_MEM_OBJECT_IMAGE2D, .image_width = 16, .image_height = 16};
    cl_mem image = clCreateImage(context, 0, &(cl_image_format){CL_RGBA, CL_UNSIGNED_INT8}, &shape, NULL, NULL);
    OK(clEnqueueWriteImage(queue, image, CL_TRUE, zero, region, 0, 0, host, NO_EVENTS));
    OK(clEnqueueReadBufferRect(queue, buffer, CL_TRUE, zero, zero, region, 100, 0, 0, 0, host, NO_EVENTS));
    OK(clEnqueueFillBuffer(queue, other, host, 4, 0, 2000, NO_EVENTS));
    OK(clEnqueueCopyBuffer(queue, buffer, other, 0, 0, 300, NO_EVENTS));
    cl_map_flags ways[] = {CL_MAP_READ, CL_MAP_WRITE_INVALIDATE_REGION};
    for (int i = 0; i < 2; i++) {
        void *mapped = clEnqueueMapBuffer(queue, buffer, CL_TRUE, ways[i], 0, 500 + i, NO_EVENTS, NULL);
        OK(clEnqueueUnmapMemObject(queue, buffer, mapped, NO_EVENTS));
    }
    OK(clEnqueueMigrateMemObjects(queue, 2, (cl_mem[]){buffer, other}, CL_MIGRATE_MEM_OBJECT_HOST, NO_EVENTS));
    OK(clFinish(queue));
}

/* Prints all that a tracer might disturb. */
static void observant(void) {
    cl_kernel kernel = widen(buffer_of(4000, 0, NULL), buffer_of(8000, 0, NULL));
    cl_queue_properties lists[][3] = {{0}, {CL_QUEUE_PROPERTIES, 0}, {CL_QUEUE_PROPERTIES, CL_QUEUE_PROFILING_ENABLE}};
    for (int i = 0; i < 5; i++) {
        cl_command_queue queue = queues[0];
        if (i < 4) queue = clCreateCommandQueueWithProperties(context, devices[0], i < 3 ? lists[i] : NULL, NULL);
        cl_ulong flags = 9, list[8] = {0}, time;
        size_t size = 9;
        cl_uint references;
        cl_event event;
        OK(clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES, sizeof flags, &flags, NULL));
        OK(clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES_ARRAY, sizeof list, list, &size));
        launch(queue, kernel, &event);
        OK(clGetEventInfo(event, CL_EVENT_REFERENCE_COUNT, sizeof references, &references, NULL));
        OK(clWaitForEvents(1, &event));
        cl_int code = clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof time, &time, NULL);
        printf("flags %lu, list %zu %lu, references %u, profiling %d\n", flags, size, list[1], references, code);
    }
}

/* One write fails, and the program ends with another still waiting. */
static void stuck(void) {
    cl_mem buffer = buffer_of(4000, 0, NULL);
    cl_event failed = clCreateUserEvent(context, NULL), never = clCreateUserEvent(context, NULL);
    OK(clEnqueueWriteBuffer(queues[0], buffer, CL_FALSE, 0, 4000, host, 1, &failed, NULL));
    OK(clSetUserEventStatus(failed, -1));
    clFinish(queues[0]);
    cl_command_queue queue = clCreateCommandQueue(context, devices[0], 0, NULL);
    OK(clEnqueueWriteBuffer(queue, buffer, CL_FALSE, 0, 4000, host, 1, &never, NULL));
}

static void *fill_often(void *queue) {
    cl_mem buffer = buffer_of(4, 0, NULL);
    for (int i = 0; i < 7000; i++) OK(clEnqueueFillBuffer(queue, buffer, &i, 4, 0, 4, NO_EVENTS));
    OK(clFinish(queue));
    return NULL;
}

static void threads(void) {
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, fill_often, queues[0]);
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
}

/* The second device needs what the first one wrote. */
static void relay(void) {
    cl_mem first = buffer_of(4000, 0, NULL), second = buffer_of(8000, 0, NULL);
    cl_kernel kernel = widen(first, second);
    OK(clEnqueueFillBuffer(queues[0], first, host, 4, 0, 4000, NO_EVENTS));
    OK(clFinish(queues[0]));
    launch(queues[1], kernel, NULL);
    OK(clFinish(queues[1]));
}

int main(int count, char **arguments) {
    const char *mode = count > 1 ? arguments[1] : "counted";
    set_up();
    if (!strcmp(mode, "shapes")) shapes();
    else if (!strcmp(mode, "observant")) observant();
    else if (!strcmp(mode, "stuck")) stuck();
    else if (!strcmp(mode, "threads")) threads();
    else if (!strcmp(mode, "relay")) relay();
    else counted();
    if (!strcmp(mode, "killed")) raise(SIGKILL);
    if (!strcmp(mode, "forked") && fork() > 0) wait(NULL);
}
