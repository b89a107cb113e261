/* SDSoC's runtime for programs that run natively. Accelerators are ordinary functions here, so each call has finished
 * when it returns, and any memory will do. */
#ifndef KERNWAY_SDS_LIB_H
#define KERNWAY_SDS_LIB_H

#include <stddef.h>
#include <stdlib.h>
#include <time.h>

/* Under -std=c99 the system's headers hide these two functions, and CLOCK_MONOTONIC. */
enum { kernway_sds_monotonic = 1 };
struct kernway_sds_time {
    long seconds, nanoseconds;
};
extern int kernway_sds_read_clock(int clock, struct kernway_sds_time *now) __asm__("clock_gettime");
extern int kernway_sds_allocate(void **memory, size_t alignment, size_t size) __asm__("posix_memalign");

static inline void *sds_alloc(size_t size) {
    void *memory = NULL;
    return kernway_sds_allocate(&memory, 4096, size) == 0 ? memory : NULL;
}
static inline void *sds_alloc_cacheable(size_t size) { return sds_alloc(size); }
static inline void *sds_alloc_non_cacheable(size_t size) { return sds_alloc(size); }
static inline void sds_free(void *memory) { free(memory); }

/* There is no physical memory to map: the caller's own mapping is kept, or else the call fails with NULL. */
static inline void *sds_mmap(void *physical, size_t size, void *mapped) {
    (void)physical, (void)size;
    return mapped;
}
static inline void sds_munmap(void *mapped) { (void)mapped; }
static inline int sds_register_dmabuf(void *mapped, int file) { return (void)mapped, (void)file, 0; }
static inline int sds_unregister_dmabuf(void *mapped, int file) { return (void)mapped, (void)file, 0; }

static inline void sds_wait(unsigned int id) { (void)id; }
static inline int sds_try_wait(unsigned int id) { return (void)id, 1; }

/* Weak, so that all of a program's files share one counter. */
__attribute__((weak)) unsigned long long kernway_sds_counter_offset;

static inline unsigned long long sds_clock_frequency(void) { return 1000000000ull; }
static inline unsigned long long sds_clock_counter(void) {
    struct kernway_sds_time now;
    kernway_sds_read_clock(kernway_sds_monotonic, &now);
    return now.seconds * sds_clock_frequency() + now.nanoseconds + kernway_sds_counter_offset;
}
static inline void sds_set_counter(unsigned long long value) {
    kernway_sds_counter_offset += value - sds_clock_counter();
}

#endif
