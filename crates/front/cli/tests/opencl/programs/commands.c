/* Scenarios on one node. */
#include <pthread.h>

#include "rig.h"

static cl_mem zeros(size_t size) {
    void *bytes = calloc(size, 1);
    cl_mem buffer = buffer_of(size, CL_MEM_COPY_HOST_PTR, bytes);
    free(bytes);
    return buffer;
}

static void many_launches(void) {
    cl_kernel advance = new_kernel("advance");
    cl_mem buffer = zeros(64);
    cl_uint expected = 0;
    meet("ready");
    for (cl_uint i = 0; i < 10000; i++) {
        OK(clReleaseEvent(launch(queues[0], advance, buffer, i, 1, NULL)));
        expected = expected * 31u + i;
    }
    HOLDS(first_word(queues[0], buffer) == expected);
}

enum { WRITE = 64 << 10, WRITES = 3000, MOST_AHEAD = 1500 };

static void endless(void) {
    static char bytes[WRITE];
    static cl_event events[WRITES];
    cl_mem buffer = zeros(WRITE);
    launch(queues[0], new_kernel("spin"), buffer, 300000000, 1, NULL);
    for (int i = 0; i < WRITES; i++) {
        OK(clEnqueueWriteBuffer(queues[0], buffer, CL_FALSE, 0, WRITE, bytes, 0, NULL, &events[i]));
        HOLDS(i < MOST_AHEAD || status_of(events[i - MOST_AHEAD]) == CL_COMPLETE);
    }
    OK(clFinish(queues[0]));
}

static void endless_new_buffers(void) {
    enum { BUFFERS = 8, MOST_KEPT = 6 };
    cl_kernel advance = new_kernel("advance");
    cl_event events[BUFFERS];
    launch(queues[0], new_kernel("spin"), zeros(64), 1000000000, 1, NULL);
    for (int i = 0; i < BUFFERS; i++) {
        cl_mem buffer = zeros(64 << 20);
        events[i] = launch(queues[0], advance, buffer, 1, 1, NULL);
        OK(clReleaseMemObject(buffer));
        HOLDS(i < MOST_KEPT || status_of(events[i - MOST_KEPT]) == CL_COMPLETE);
    }
    OK(clFinish(queues[0]));
}

static cl_mem result_in_host_memory(void) {
    static cl_uint words[16];
    cl_mem buffer = buffer_of(sizeof words, CL_MEM_USE_HOST_PTR, words);
    launch(queues[0], new_kernel("advance"), buffer, 3, 1, NULL);
    OK(clFinish(queues[0]));
    return buffer;
}

static void result_held(void) { result_in_host_memory(); }

static void results_released(void) {
    for (int i = 0; i < 2; i++) OK(clReleaseMemObject(result_in_host_memory()));
}

static void result_mapped(void) {
    cl_mem buffer = result_in_host_memory();
    HOLDS(*(cl_uint *)clEnqueueMapBuffer(queues[0], buffer, CL_TRUE, CL_MAP_READ, 0, 4, 0, NULL, NULL, NULL) == 3);
}

static void endless_behind_a_user_event(void) {
    static cl_uint words[WRITE / 4];
    cl_mem buffer = zeros(WRITE);
    cl_event gate = clCreateUserEvent(context, NULL);
    for (int i = 0; i < WRITES; i++)
        OK(clEnqueueWriteBuffer(queues[0], buffer, CL_FALSE, 0, WRITE, words, 1, &gate, NULL));
    words[0] = 5;
    OK(clSetUserEventStatus(gate, CL_COMPLETE));
    HOLDS(first_word(queues[0], buffer) == 5);
}

static atomic_int heard = 1;

static void CL_CALLBACK hear(cl_event event, cl_int status, void *buffer) {
    if (buffer) HOLDS(first_word(queues[0], buffer) == 3 * 31 + 4);
    heard = status;
}

static void no_flush(void) {
    cl_kernel advance = new_kernel("advance");
    cl_mem buffer = zeros(64);
    cl_event polled = launch(queues[0], advance, buffer, 3, 1, NULL);
    while (status_of(polled) != CL_COMPLETE) nap();
    OK(clSetEventCallback(launch(queues[0], advance, buffer, 4, 1, NULL), CL_COMPLETE, hear, buffer));
    while (heard != CL_COMPLETE) nap();
    launch(queues[0], advance, buffer, 5, 1, NULL);
    meet("enqueued");
}

static void *fail_event(void *event) {
    OK(clSetUserEventStatus(event, -77));
    return NULL;
}

static void failed_user_event(void) {
    cl_mem buffer = zeros(64);
    cl_event gate = clCreateUserEvent(context, NULL);
    cl_event held = launch(queues[0], new_kernel("advance"), buffer, 3, 1, gate);
    pthread_t thread;
    OK(clSetEventCallback(held, CL_COMPLETE, hear, NULL));
    pthread_create(&thread, NULL, fail_event, gate);
    HOLDS(clWaitForEvents(1, &held) == CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
    pthread_join(thread, NULL);
    while (heard > 0) nap();
    HOLDS(heard < 0 && status_of(held) < 0 && status_of(gate) == -77);
    HOLDS(first_word(queues[0], buffer) == 0);
}

/* The node allows less memory than the large buffer needs. */
static void late_error(void) {
    cl_mem small = zeros(64), large = buffer_of(900 << 20, 0, NULL);
    cl_uint word;
    cl_event copy;
    OK(clEnqueueCopyBuffer(queues[0], large, small, 0, 32, 4, 0, NULL, &copy));
    HOLDS(clEnqueueReadBuffer(queues[0], small, CL_TRUE, 0, 4, &word, 0, NULL, NULL) < 0);
    HOLDS(status_of(copy) == CL_MEM_OBJECT_ALLOCATION_FAILURE);
    OK(clEnqueueFillBuffer(queues[0], large, &word, 4, 0, 4, 0, NULL, NULL));
    HOLDS(clFinish(queues[0]) == CL_MEM_OBJECT_ALLOCATION_FAILURE);
    HOLDS(first_word(queues[0], small) == 0);
    while (!context_errors) nap();
}

static void printing(void) {
    cl_kernel say = new_kernel("say");
    setvbuf(stdout, NULL, _IONBF, 0);
    for (cl_uint i = 0; i < 3; i++) {
        cl_event said = launch(queues[0], say, zeros(64), i, 1, NULL);
        OK(clWaitForEvents(1, &said));
        printf("host says %u\n", i);
    }
}

static void write_of_what_was_just_read(void) {
    cl_mem from = zeros(64), to = zeros(64);
    cl_uint word = 0;
    launch(queues[0], new_kernel("advance"), from, 9, 1, NULL);
    OK(clEnqueueReadBuffer(queues[0], from, CL_FALSE, 0, 4, &word, 0, NULL, NULL));
    OK(clEnqueueWriteBuffer(queues[0], to, CL_FALSE, 0, 4, &word, 0, NULL, NULL));
    HOLDS(first_word(queues[0], to) == 9);
}

static void large_transfers(void) {
    enum { WORDS = (9 << 20) / 4 + 3 };
    cl_uint *in = malloc(4 * WORDS), *out = calloc(4, WORDS);
    cl_mem buffer = buffer_of(4 * WORDS + 12, 0, NULL);
    for (cl_uint i = 0; i < WORDS; i++) in[i] = i * 2654435761u;
    OK(clEnqueueWriteBuffer(queues[0], buffer, CL_FALSE, 12, 4 * WORDS, in, 0, NULL, NULL));
    launch(queues[0], new_kernel("advance"), buffer, 1, 4, NULL);
    OK(clEnqueueReadBuffer(queues[0], buffer, CL_TRUE, 12, 4 * WORDS, out, 0, NULL, NULL));
    in[0] = in[0] * 31u + 1;
    HOLDS(!memcmp(in, out, 4 * WORDS));
}

static void CL_CALLBACK destroyed(cl_mem buffer, void *order) { heard = heard * 10 + (int)(intptr_t)order; }

static void destructors(void) {
    cl_mem buffer = zeros(64);
    cl_event gate = clCreateUserEvent(context, NULL);
    OK(clSetMemObjectDestructorCallback(buffer, destroyed, (void *)2));
    OK(clSetMemObjectDestructorCallback(buffer, destroyed, (void *)3));
    launch(queues[0], new_kernel("advance"), buffer, 3, 1, gate);
    OK(clReleaseMemObject(buffer));
    HOLDS(heard == 1);
    OK(clSetUserEventStatus(gate, CL_COMPLETE));
    while (heard < 100) nap();
    HOLDS(heard == 132);
}

static void *work_alone(void *shares_a_queue) {
    cl_command_queue queue = shares_a_queue ? queues[0] : new_queue(0, 0);
    cl_kernel advance = new_kernel("advance");
    cl_mem buffer = zeros(64);
    for (cl_uint i = 0, expected = 0; i < 200; i++) {
        OK(clReleaseEvent(launch(queue, advance, buffer, i, 1, NULL)));
        expected = expected * 31u + i;
        if (i % 3 == 0) HOLDS(first_word(queue, buffer) == expected);
    }
    return NULL;
}

static void threads(void) {
    pthread_t all[6];
    for (intptr_t i = 0; i < 6; i++) pthread_create(&all[i], NULL, work_alone, (void *)(i % 2));
    for (int i = 0; i < 6; i++) pthread_join(all[i], NULL);
    launch(queues[0], new_kernel("hang"), zeros(64), 1, 1, NULL);
}

int main(int argc, char **argv) {
    SCENARIO(many_launches);
    SCENARIO(endless);
    SCENARIO(endless_new_buffers);
    SCENARIO(result_held);
    SCENARIO(results_released);
    SCENARIO(result_mapped);
    SCENARIO(endless_behind_a_user_event);
    SCENARIO(no_flush);
    SCENARIO(failed_user_event);
    SCENARIO(late_error);
    SCENARIO(printing);
    SCENARIO(write_of_what_was_just_read);
    SCENARIO(large_transfers);
    SCENARIO(destructors);
    SCENARIO(threads);
    return 2;
}
