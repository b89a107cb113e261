// A queue between threads: a pipe, or a stream between kernels or tasks.
#pragma once

#include <condition_variable>
#include <cstring>
#include <vector>

#include "process.h"

struct kernway_channel {
    // The most that a channel holds once its depth is lifted.
    static constexpr size_t most_bytes = size_t(256) << 20;

    kernway_channel(std::string name, size_t bytes, size_t depth, bool may_deepen)
        : name(std::move(name)), bytes(bytes), depth(depth), may_deepen(may_deepen) {}

    const std::string name;
    const size_t bytes;
    // Changed under `mutex`, and read without it.
    std::atomic<size_t> depth, written{0}, taken{0};
    bool may_deepen; // under the watchdog's lock

    std::mutex mutex;
    std::condition_variable changed;

    size_t count() const {
        size_t gone = taken;
        return written - gone;
    }
    bool is_ready(bool writing) const { return writing ? count() < depth : count() > 0; }

    // Moves one element in or out, if it can.
    bool transfer(bool writing, void *element, size_t element_bytes) {
        Lock lock(mutex);
        if (!is_ready(writing)) return false;
        if (writing && count() == slots_) grow();
        std::atomic<size_t> &position = writing ? written : taken;
        char *slot = &memory_[(position & (slots_ - 1)) * bytes];
        size_t common = element_bytes < bytes ? element_bytes : bytes;
        writing ? std::memcpy(slot, element, common) : std::memcpy(element, slot, common);
        position.store(position + 1, std::memory_order_release);
        lock.unlock();
        changed.notify_all();
        return true;
    }

    void wake() {
        Lock lock(mutex);
        changed.notify_all();
    }

  private:
    void grow() {
        size_t slots = slots_ ? 2 * slots_ : 16;
        std::vector<char> memory(slots * bytes);
        for (size_t index = taken; index != written; ++index)
            std::memcpy(&memory[(index & (slots - 1)) * bytes], &memory_[(index & (slots_ - 1)) * bytes], bytes);
        memory_.swap(memory);
        slots_ = slots;
    }

    std::vector<char> memory_;
    size_t slots_ = 0;
};
