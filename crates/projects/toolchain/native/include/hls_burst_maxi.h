// hls::burst_maxi: memory that is read and written in bursts which the kernel requests itself.
#ifndef KERNWAY_HLS_BURST_MAXI_H
#define KERNWAY_HLS_BURST_MAXI_H

#include <deque>
#include <memory>

#include "hls_stream.h"

namespace hls {

template <class T> class burst_maxi {
  public:
    burst_maxi(T *memory) : memory_(memory), port_(std::make_shared<Port>()) {}

    void read_request(size_t offset, unsigned length) {
        if (length) port_->reads.push_back({offset, length});
    }
    T read() { return memory_[next(port_->reads, "read")]; }

    void write_request(size_t offset, unsigned length) {
        if (length) port_->writes.push_back({offset, length});
        ++port_->unanswered;
    }
    void write(const T &value) { memory_[next(port_->writes, "write")] = value; }
    template <class Mask> void write(const T &value, const Mask &enabled_bytes) {
        char *target = reinterpret_cast<char *>(memory_ + next(port_->writes, "write"));
        for (unsigned byte = 0; byte < sizeof(T); ++byte)
            if ((enabled_bytes >> byte) & 1) target[byte] = reinterpret_cast<const char *>(&value)[byte];
    }
    void write_response() {
        if (port_->unanswered <= port_->writes.size())
            kernway::fail("deadlock: hls::burst_maxi::write_response waits for a burst that has not been written");
        --port_->unanswered;
    }

  private:
    struct Burst {
        size_t offset;
        unsigned length;
    };
    // Copies share it: the object is passed by value from function to function.
    struct Port {
        std::deque<Burst> reads, writes;
        size_t unanswered = 0;
    };

    static size_t next(std::deque<Burst> &bursts, const char *verb) {
        if (bursts.empty())
            kernway::fail(std::string("deadlock: hls::burst_maxi::") + verb + " goes beyond its " + verb + "_request");
        size_t offset = bursts.front().offset++;
        if (!--bursts.front().length) bursts.pop_front();
        return offset;
    }

    T *memory_;
    std::shared_ptr<Port> port_;
};

} // namespace hls

namespace kernway {

template <class T> struct parameter<hls::burst_maxi<T>> : parameter<T *> {};

} // namespace kernway

#endif
