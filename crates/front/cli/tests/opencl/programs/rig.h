/* A few kernels, and what the scenarios of commands share. */
#include <stdatomic.h>
#include <stdint.h>
#include <time.h>

#include "../../exec/programs/common.h"

#define HOLDS(condition) EXPECT(condition, 1)

static cl_program program;
static atomic_int context_errors;

static const char *rig_source =
    "kernel void advance(global uint *p, uint v) { size_t i = get_global_id(0); p[i] = p[i] * 31u + v; }\n"
    "kernel void blend(global uint *p, global const uint *q, uint v) {\n"
    "    size_t i = get_global_id(0); p[i] = p[i] * 3u + q[i] + v; }\n"
    "kernel void spin(volatile global uint *p, uint v) { for (uint i = 0; i < v; i++) p[1] = p[1] * 31u + i; }\n"
    "kernel void hang(volatile global uint *p, uint v) { while (v) p[1]++; }\n"
    "kernel void say(global uint *p, uint v) { printf(\"kernel says %u\\n\", v); }\n";

static void CL_CALLBACK count_error(const char *text, const void *data, size_t size, void *user) { context_errors++; }

static inline cl_command_queue new_queue(cl_uint device, cl_command_queue_properties properties) {
    cl_int code;
    cl_command_queue queue = clCreateCommandQueue(context, devices[device % device_count], properties, &code);
    OK(code);
    return queue;
}

static inline void open_rig(void) {
    cl_int code;
    on_error = count_error, queue_properties = CL_QUEUE_PROFILING_ENABLE;
    set_up();
    program = clCreateProgramWithSource(context, 1, &rig_source, NULL, &code);
    OK(clBuildProgram(program, 0, NULL, NULL, NULL, NULL));
}

static inline cl_kernel new_kernel(const char *name) {
    cl_int code;
    cl_kernel kernel = clCreateKernel(program, name, &code);
    OK(code);
    return kernel;
}

static inline cl_mem new_part(cl_mem buffer, size_t start, size_t size) {
    cl_int code;
    cl_mem part = clCreateSubBuffer(buffer, 0, CL_BUFFER_CREATE_TYPE_REGION, &(cl_buffer_region){start, size}, &code);
    OK(code);
    return part;
}

/* For kernels that take a buffer and a number. `after` may be null. */
static inline cl_event launch(cl_command_queue queue, cl_kernel kernel, cl_mem buffer, cl_uint value, size_t items,
                              cl_event after) {
    cl_event event;
    size_t one = 1;
    OK(clSetKernelArg(kernel, 0, sizeof buffer, &buffer));
    OK(clSetKernelArg(kernel, 1, sizeof value, &value));
    OK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &items, &one, after != NULL, after ? &after : NULL, &event));
    return event;
}

static inline cl_uint first_word(cl_command_queue queue, cl_mem buffer) {
    cl_uint word;
    OK(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, sizeof word, &word, 0, NULL, NULL));
    return word;
}

static inline cl_int status_of(cl_event event) {
    cl_int status;
    OK(clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL));
    return status;
}

static inline void nap(void) { nanosleep(&(struct timespec){0, 1000000}, NULL); }

/* Tells the test where the program is, and waits for its word to go on. */
static inline void meet(const char *place) {
    puts(place);
    fflush(stdout);
    HOLDS(getchar() == '\n');
}

/* Runs the scenario that the first argument names. */
#define SCENARIO(name) if (!strcmp(argv[1], #name)) return open_rig(), name(), 0
