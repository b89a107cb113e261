// OpenCL C's built-in functions in C++17, for kernels that run as threads: work-items, memory and pipes.
#ifndef KERNWAY_OPENCL_H
#define KERNWAY_OPENCL_H

#include "entry.h"
#include "opencl_math.h"

#define NULL __null

namespace kernway::opencl {

inline const kernway_work_item &item() { return *kernway_runtime->work_item(); }

inline uint get_work_dim() { return item().dimensions; }
inline size_t get_global_size(uint axis) { return axis < 3 ? item().global_size[axis] : 1; }
inline size_t get_local_size(uint axis) { return axis < 3 ? item().local_size[axis] : 1; }
inline size_t get_num_groups(uint axis) { return get_global_size(axis) / get_local_size(axis); }
inline size_t get_global_offset(uint axis) { return axis < 3 ? item().global_offset[axis] : 0; }
inline size_t get_group_id(uint axis) { return axis < 3 ? item().group[axis] : 0; }
inline size_t get_local_id(uint axis) { return axis < 3 ? item().local[axis] : 0; }
inline size_t get_global_id(uint axis) {
    return get_global_offset(axis) + get_group_id(axis) * get_local_size(axis) + get_local_id(axis);
}

using cl_mem_fence_flags = uint;
constexpr cl_mem_fence_flags CLK_LOCAL_MEM_FENCE = 1, CLK_GLOBAL_MEM_FENCE = 2;
inline void barrier(cl_mem_fence_flags) { kernway_runtime->barrier(); }
inline void work_group_barrier(cl_mem_fence_flags flags) { barrier(flags); }
inline void mem_fence(cl_mem_fence_flags) { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
inline void read_mem_fence(cl_mem_fence_flags flags) { mem_fence(flags); }
inline void write_mem_fence(cl_mem_fence_flags flags) { mem_fence(flags); }

// The group's first work-item does the copy, and waiting for it is a barrier.
using event_t = int;
template <class T> event_t copy_for_group(T *to, size_t to_step, const T *from, size_t from_step, size_t count) {
    if (get_local_id(0) + get_local_id(1) + get_local_id(2) == 0)
        for (size_t i = 0; i < count; ++i) to[i * to_step] = from[i * from_step];
    return 1;
}
template <class T> event_t async_work_group_copy(T *to, const T *from, size_t count, event_t) {
    return copy_for_group(to, 1, from, 1, count);
}
inline void wait_group_events(int, event_t *) { barrier(0); }
inline void prefetch(const void *, size_t) {}

#define KERNWAY_LOAD_AND_STORE(unused, N)                                                                              \
    template <class T> vec<T, N> vload##N(size_t offset, const T *memory) {                                            \
        vec<T, N> result;                                                                                              \
        for (int i = 0; i < N; ++i) result[i] = memory[offset * N + i];                                                \
        return result;                                                                                                 \
    }                                                                                                                  \
    template <class T> void vstore##N(const vec<T, N> &value, size_t offset, T *memory) {                              \
        for (int i = 0; i < N; ++i) memory[offset * N + i] = value[i];                                                 \
    }
KERNWAY_EACH_WIDTH(KERNWAY_LOAD_AND_STORE, )

template <class T, class Change> T update(volatile T *place, Change change) {
    T seen = *place, wanted;
    do wanted = change(seen);
    while (!__atomic_compare_exchange(place, &seen, &wanted, true, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED));
    return seen;
}
#define KERNWAY_ATOMIC(name, result)                                                                                   \
    template <class T> T atomic_##name(volatile T *place, same<T> y = 1, same<T> z = 0) {                              \
        return update(place, [=](T x) { return T(result); });                                                          \
    }                                                                                                                  \
    template <class... A> auto atom_##name(A... arguments) { return atomic_##name(arguments...); }
KERNWAY_ATOMIC(add, x + y) KERNWAY_ATOMIC(sub, x - y) KERNWAY_ATOMIC(inc, x + y) KERNWAY_ATOMIC(dec, x - y)
KERNWAY_ATOMIC(and, x & y) KERNWAY_ATOMIC(or, x | y) KERNWAY_ATOMIC(xor, x ^ y) KERNWAY_ATOMIC(xchg, y)
KERNWAY_ATOMIC(min, min(x, y)) KERNWAY_ATOMIC(max, max(x, y)) KERNWAY_ATOMIC(cmpxchg, x == y ? z : x)

template <class... A> int printf(const char *format, A... arguments) {
    static_assert(((width<A> == 1) && ...), "printf cannot print a whole vector in a kernel that runs as a thread");
    return __builtin_printf(format, arguments...) < 0 ? -1 : 0;
}

template <class T> struct pipe_of {
    const char *name;
    size_t depth;
    kernway_channel *found = nullptr;

    kernway_channel *channel() {
        kernway_channel *known = __atomic_load_n(&found, __ATOMIC_ACQUIRE);
        if (!known) __atomic_store_n(&found, known = kernway_runtime->pipe(name, sizeof(T), depth), __ATOMIC_RELEASE);
        return known;
    }
};

#define KERNWAY_PIPE_CALL(name, verb, blocking)                                                                        \
    template <class T, class Element> int name(pipe_of<T> &pipe, Element *element) {                                   \
        static_assert(sizeof(Element) == sizeof(T), "the pointer's type is not the pipe's");                           \
        return kernway_runtime->verb(pipe.channel(), element, sizeof(T), blocking) ? 0 : -1;                           \
    }
KERNWAY_PIPE_CALL(read_pipe, read, false)
KERNWAY_PIPE_CALL(read_pipe_block, read, true)
KERNWAY_PIPE_CALL(write_pipe, write, false)
KERNWAY_PIPE_CALL(write_pipe_block, write, true)
template <class T> uint get_pipe_num_packets(pipe_of<T> &pipe) {
    return kernway_runtime->ready(pipe.channel(), false) ? kernway_runtime->count(pipe.channel()) : 0;
}
template <class T> uint get_pipe_max_packets(pipe_of<T> &pipe) { return pipe.depth; }

} // namespace kernway::opencl

#endif
