/* What the board calls in a container's native library.
 *
 * Each program made from a container loads a private copy of the library, so its state can be global. Any function but
 * open and close may be called from many threads at once. Those that return int give 0 on success; otherwise they
 * write a zero-terminated message into `error`. No exception may leave them. */
#ifndef KERNWAY_KERNELS_H
#define KERNWAY_KERNELS_H

#include <stddef.h>
#include <stdint.h>

#define KERNWAY_KERNELS_VERSION 1
#define KERNWAY_KERNELS_EXPORT __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* scalar: its bytes, aligned to 64, and their count: the size in the container, or the host's if that is 0.
 * global, constant: the buffer's memory (null for a null buffer) and its size.
 * local: null and the size.   stream: null and 0. */
struct kernway_argument {
    void *data;
    size_t size;
};

struct kernway_launch {
    const char *kernel;
    const char *compute_unit;
    const struct kernway_argument *arguments; /* one for each of the kernel's, streams included */
    size_t argument_count;
    size_t dimensions;                        /* 1 to 3; the sizes of the others are 1 and their offsets 0 */
    size_t global_offset[3];
    size_t global_size[3];
    size_t local_size[3];                     /* never 0, and divides global_size */
};

/* Makes the streams and pipes and starts the free-running kernels. `version` is the board's KERNWAY_KERNELS_VERSION. */
KERNWAY_KERNELS_EXPORT int kernway_kernels_open(uint32_t version, char *error, size_t error_size);

/* For telling a deadlock from a wait. `queued` changes the count of launches that can start, or soon will, without any
 * running kernel ending first: +1 before, and -1 once kernway_kernels_run has returned or the launch is dropped. So
 * while the count is above the number of calls inside kernway_kernels_run, another kernel is on its way.
 * `waiting` changes the count of host threads that are blocked until some command ends. While it is 0, the host may
 * yet queue the kernel that the others wait for. */
KERNWAY_KERNELS_EXPORT void kernway_kernels_announce(int32_t queued, int32_t waiting);

/* Runs one compute unit to its end. The board runs one launch at a time on each compute unit, from a thread with a
 * small stack. */
KERNWAY_KERNELS_EXPORT int kernway_kernels_run(const struct kernway_launch *launch, char *error, size_t error_size);

/* Stops the free-running kernels. No launch is running. The library stays loaded. */
KERNWAY_KERNELS_EXPORT void kernway_kernels_close(void);

#ifdef __cplusplus
}
#endif

#endif
