/* Kernway's header for cl_wwu_collective: broadcast and reduce over many nodes. See docs/from-dopencl.md. */
#ifndef CL_WWU_COLLECTIVE_H_
#define CL_WWU_COLLECTIVE_H_

#include <CL/cl.h>

#ifdef __cplusplus
extern "C" {
#endif

#define cl_wwu_collective 1

/* Values of CL_EVENT_COMMAND_TYPE */
#define CL_COMMAND_BROADCAST_BUFFER_WWU 0x1300
#define CL_COMMAND_REDUCE_BUFFER_WWU 0x1301

/* In place of a cl_mem, these mark the arguments of a reduction's kernel: the running result, and the next source. */
#define CL_KERNEL_ARG_1 0x1
#define CL_KERNEL_ARG_2 0x2

/* Declares a function, and NAME_fn for the pointer that clGetExtensionFunctionAddressForPlatform gives. */
#define KERNWAY_FUNCTION(name, parameters)                  \
    extern CL_API_ENTRY cl_int CL_API_CALL name parameters; \
    typedef cl_int(CL_API_CALL *name##_fn) parameters

/* Copies `size` bytes of `source` to each target, on the queue of the same index. NULL offsets are all 0. */
KERNWAY_FUNCTION(clEnqueueBroadcastBufferWWU,
                 (cl_command_queue *queues, cl_mem source, cl_uint count, cl_mem *targets, size_t source_offset,
                  const size_t *target_offsets, size_t size, cl_uint waits, const cl_event *wait_list,
                  cl_event *event));

/* The same from host memory, which is read before the call returns. */
KERNWAY_FUNCTION(clEnqueueWriteBuffersWWU,
                 (cl_command_queue *queues, cl_uint count, cl_mem *targets, const size_t *target_offsets, size_t size,
                  const void *source, cl_uint waits, const cl_event *wait_list, cl_event *event));

/* Folds sources of one size into `target`, from first to last. Each run of `kernel` folds its second buffer into its
 * first. These are its arguments 0 and 1, unless the program has marked others. */
KERNWAY_FUNCTION(clEnqueueReduceBufferWWU,
                 (cl_command_queue queue, cl_uint count, cl_mem *sources, cl_mem target, cl_kernel kernel, cl_uint axes,
                  const size_t *global_offset, const size_t *global_size, const size_t *local_size, cl_uint waits,
                  const cl_event *wait_list, cl_event *event));

#undef KERNWAY_FUNCTION

#ifdef __cplusplus
}
#endif

#endif
