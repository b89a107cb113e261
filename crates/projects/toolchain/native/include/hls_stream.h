// hls::stream. Within a kernel it is a plain queue without a limit; between kernels or tasks the runtime carries it.
// The guard is the vendor's, so that a project's own copy of their header is passed over.
#ifndef X_HLS_STREAM_SIM_H
#define X_HLS_STREAM_SIM_H

// Kernels count on the vendor's header for these.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <new>
#include <stdint.h>
#include <string>

#include "kernway/entry.h"

namespace kernway {

[[noreturn]] inline void fail(const std::string &message) {
    if (kernway_runtime) kernway_runtime->fail(message.c_str());
    std::fprintf(stderr, "error: %s\n", message.c_str());
    std::exit(1);
}

// ap_axi_sdata.h adds the elements that have side channels.
template <class T> struct element {
    static constexpr unsigned payload_bytes = sizeof(T);
    static void prepare(T &) {}
};

// Looks into empty streams since the last write to any.
inline unsigned &fruitless_polls() {
    static unsigned count;
    return count;
}

} // namespace kernway

namespace hls {

template <class T, int Depth = 0> class stream;

template <class T> class stream<T, 0> {
  public:
    using value_type = T;

    stream(const char *name = nullptr, const char *file = __builtin_FILE(), int line = __builtin_LINE())
        : name_(name ? name : ""), file_(file), line_(line) {}
    stream(const std::string &name) : stream(name.c_str(), nullptr, 0) {}
    stream(const stream &) = delete;
    stream &operator=(const stream &) = delete;
    ~stream() {
        while (count_) drop();
        std::free(slots_);
    }

    void write(const T &value) {
        if (channel_) return (void)kernway_runtime->write(channel_, address(value), sizeof(T), 1);
        if (count_ == capacity_) grow();
        new (slot(count_++)) T(value);
        __atomic_store_n(&kernway::fruitless_polls(), 0, __ATOMIC_RELAXED);
    }
    bool write_nb(const T &value) {
        if (channel_) return kernway_runtime->write(channel_, address(value), sizeof(T), 0);
        write(value);
        return true;
    }
    void operator<<(const T &value) { write(value); }

    T read() {
        if (channel_) {
            T value;
            receive(value, true);
            return value;
        }
        if (!count_) starve();
        T value(*slot(0));
        drop();
        return value;
    }
    void read(T &value) { value = read(); }
    bool read_nb(T &value) {
        if (channel_) {
            T received;
            if (!receive(received, false)) return false;
            value = received;
            return true;
        }
        if (empty()) return false;
        value = read();
        return true;
    }
    void operator>>(T &value) { read(value); }

    bool empty() const {
        if (channel_) return !kernway_runtime->ready(channel_, 0);
        if (!count_) note_fruitless_poll();
        return !count_;
    }
    bool full() const { return channel_ && !kernway_runtime->ready(channel_, 1); }
    size_t size() const { return channel_ ? kernway_runtime->count(channel_) : count_; }
    size_t capacity() const { return ~0u >> 1; }
    void set_name(const char *name) { name_ = name; }

    void kernway_connect(kernway_channel *channel) { channel_ = channel; }

    // Makes it safe to use from a task's thread.
    void kernway_share() {
        if (channel_) return;
        channel_ = kernway_runtime->stream(describe().c_str(), sizeof(T));
        for (; count_; drop()) write(*slot(0));
    }

  private:
    static void *address(const T &value) { return (void *)__builtin_addressof(value); }

    T *slot(size_t index) const { return slots_ + ((head_ + index) & (capacity_ - 1)); }

    void drop() {
        slot(0)->~T();
        ++head_;
        --count_;
    }

    bool receive(T &value, bool blocking) {
        kernway::element<T>::prepare(value);
        return kernway_runtime->read(channel_, address(value), sizeof(T), blocking);
    }

    __attribute__((noinline)) void grow() {
        const size_t largest = size_t(1) << 32, capacity = capacity_ ? 2 * capacity_ : 16;
        void *memory = nullptr;
        const size_t bytes = capacity * sizeof(T), alignment = alignof(T) < 64 ? 64 : alignof(T);
        if (bytes > largest || posix_memalign(&memory, alignment, bytes))
            kernway::fail(describe() + " has outgrown the memory for it, and nothing reads it: " + in_order());
        for (size_t index = 0; index < count_; ++index) {
            new (static_cast<T *>(memory) + index) T(*slot(index));
            slot(index)->~T();
        }
        std::free(slots_);
        slots_ = static_cast<T *>(memory);
        capacity_ = capacity;
        head_ = 0;
    }

    void note_fruitless_poll() const {
        unsigned polls = __atomic_load_n(&kernway::fruitless_polls(), __ATOMIC_RELAXED) + 1;
        __atomic_store_n(&kernway::fruitless_polls(), polls, __ATOMIC_RELAXED);
        if (polls % 65536 == 0 && kernway_runtime) kernway_runtime->idle(describe().c_str());
    }

    [[noreturn]] __attribute__((noinline)) void starve() const {
        kernway::fail("deadlock: " + describe() + " is read while empty, and nothing else can write it: " + in_order());
    }

    static const char *in_order() { return "the functions and loops of a dataflow region run one after another"; }

    __attribute__((noinline)) std::string describe() const {
        std::string text = name_.empty() ? "the stream" : "stream '" + name_ + "'";
        return file_ ? text + " declared at " + file_ + ":" + std::to_string(line_) : text;
    }

    T *slots_ = nullptr;
    size_t head_ = 0, count_ = 0, capacity_ = 0;
    kernway_channel *channel_ = nullptr;
    std::string name_;
    const char *file_;
    int line_;
};

template <class T, int Depth> class stream : public stream<T, 0> {
  public:
    stream(const char *name = nullptr, const char *file = __builtin_FILE(), int line = __builtin_LINE())
        : stream<T, 0>(name, file, line) {}
    stream(const std::string &name) : stream<T, 0>(name) {}
    size_t capacity() const { return Depth; }
};

} // namespace hls

namespace kernway {

template <class T, int Depth> struct parameter<hls::stream<T, Depth> &> {
    static constexpr kernway_parameter describe() {
        return {kernway_by_stream, sizeof(T), element<T>::payload_bytes, 0};
    }
    // It outlives the launch, because the kernel's tasks keep it.
    template <int> static hls::stream<T, Depth> &get(void *channel) {
        static auto *port = new hls::stream<T, Depth>;
        port->kernway_connect(static_cast<kernway_channel *>(channel));
        return *port;
    }
};

template <class T, int Depth> struct parameter<hls::stream<T, Depth> *> : parameter<hls::stream<T, Depth> &> {
    template <int Index> static hls::stream<T, Depth> *get(void *channel) {
        return &parameter<hls::stream<T, Depth> &>::template get<Index>(channel);
    }
};

} // namespace kernway

#endif
