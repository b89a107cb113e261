// How a kernel waits for a channel: blocked, or polling.
#pragma once

#include <unistd.h>

#include "watchdog.h"

namespace {

// Notes that the kernel has looked for work many times over, and lets the others run.
void idle(const char *what) {
    Process &process = this_process();
    {
        Lock lock(watchdog.mutex);
        process.polled = what;
    }
    process.last_poll = now();
    ++process.fruitless_polls;
    usleep(20);
    if (!process.is_free_running) watchdog.inspect();
    process.leave_if_cancelled();
}

void note_fruitless_poll(const char *what) {
    if (++this_process().fruitless_polls % 1024 == 0) idle(what);
}

void block(Process &process, kernway_channel &channel, bool writing) {
    // The other side is often in mid-stride, and sleeping costs far more than a short spin.
    for (int spin = 0; spin < 2000; ++spin)
        if (channel.is_ready(writing)) return;
    process.is_writing = writing;
    process.blocked_on = &channel;
    auto may_go_on = [&] { return channel.is_ready(writing) || process.is_cancelled; };
    for (Lock lock(channel.mutex); !may_go_on();) {
        if (process.is_free_running) {
            channel.changed.wait(lock);
        } else if (!channel.changed.wait_for(lock, std::chrono::milliseconds(25), may_go_on)) {
            lock.unlock();
            watchdog.inspect();
            lock.lock();
        }
    }
    process.blocked_on = nullptr;
}

int transfer(kernway_channel *channel, bool writing, void *element, size_t bytes, bool blocking) {
    Process &process = this_process();
    for (;;) {
        process.leave_if_cancelled();
        if (channel->is_ready(writing) && channel->transfer(writing, element, bytes)) break;
        if (!blocking) return note_fruitless_poll(channel->name.c_str()), 0;
        block(process, *channel, writing);
    }
    process.fruitless_polls.store(0, std::memory_order_relaxed);
    return 1;
}

int ready(kernway_channel *channel, int writing) {
    if (channel->is_ready(writing)) return 1;
    note_fruitless_poll(channel->name.c_str());
    return 0;
}

} // namespace
