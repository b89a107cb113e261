// Tells a deadlock from a wait. It has no thread: the kernels that wait call `inspect` now and then.
#pragma once

#include <algorithm>

#include "channel.h"

namespace {

class Watchdog {
  public:
    // Guards the lists. It is taken before a channel's.
    std::mutex mutex;
    std::vector<Process *> processes;
    std::vector<kernway_channel *> channels;
    // Compute units with streams or pipes that the host has not started.
    size_t idle_partners = 0;
    // Why free-running kernels have ended.
    std::string casualties;
    // See kernway_kernels_announce.
    std::atomic<int> queued{0}, hosts_waiting{0};

    // The lock is held for these three.
    void enter(Process &process) {
        processes.push_back(&process);
        ++events_;
    }
    void leave(Process &process) {
        processes.erase(std::find(processes.begin(), processes.end(), &process));
        ++events_;
    }
    void wake_all() {
        for (kernway_channel *channel : channels) channel->wake();
    }

    void inspect() {
        Lock lock(mutex);
        const double time = now();
        size_t progress = events_;
        for (kernway_channel *channel : channels) progress += channel->written + channel->taken;
        int launches = 0;
        bool all_stalled = true, any_polls = false;
        for (Process *process : processes) {
            launches += !process->is_free_running;
            kernway_channel *channel = process->blocked_on;
            bool polls = !channel && process->fruitless_polls > 0 && time - process->last_poll < 1;
            any_polls |= polls;
            all_stalled &= polls || (channel && !channel->is_ready(process->is_writing));
        }
        if (!all_stalled || progress != progress_ || queued > launches) {
            progress_ = progress;
            stalled_since_ = host_seen_ = time;
            has_warned_ = false;
            return;
        }
        // While the host runs, it may yet start the kernel that the others wait for.
        if (idle_partners > 0 && hosts_waiting == 0) host_seen_ = time;
        const double stalled = time - stalled_since_, hopeless = time - host_seen_;
        if ((hopeless > 0.1 || stalled > 2) && deepen_a_stream(hopeless > 0.1)) return;
        // A kernel that polls may be counting to a time-out, and a second thread of the host may be about to act.
        const double patience = any_polls ? 2 * patience_ : idle_partners > 0 ? patience_ : 0.2;
        if (hopeless > patience) return end_launches();
        if (stalled > 6 * patience_ && !has_warned_) {
            std::fprintf(stderr, "warning: deadlock, unless the host starts another kernel:%s\n", waits().c_str());
            has_warned_ = true;
        }
    }

  private:
    // The vendor's emulator puts no limit on streams, and a kernel's dataflow functions overlap on the card but not
    // here. So a full stream is no proof of a fault.
    bool deepen_a_stream(bool warns) {
        for (Process *process : processes) {
            kernway_channel *channel = process->blocked_on;
            if (!channel || !process->is_writing || !channel->may_deepen) continue;
            if (warns)
                std::fprintf(stderr,
                             "warning: %s is full at %zu elements and no kernel can read it; emulation goes on with a "
                             "deeper one, but the card may deadlock here\n",
                             channel->name.c_str(), channel->count());
            channel->may_deepen = false;
            channel->depth += kernway_channel::most_bytes / channel->bytes;
            channel->wake();
            ++events_;
            return true;
        }
        return false;
    }

    void end_launches() {
        std::string report = "deadlock: no kernel can go on" + waits() + casualties;
        if (idle_partners > 0)
            report += "\n  kernels that feed each other must run at once: start them all before waiting, on an "
                      "out-of-order queue or on a queue each";
        for (Process *process : processes)
            if (!process->is_free_running) process->cancel(report);
        ++events_;
        wake_all();
    }

    std::string waits() {
        std::string text;
        for (Process *process : processes) {
            kernway_channel *channel = process->blocked_on;
            text += "\n  " + process->name;
            if (!channel) text += " keeps polling " + process->polled;
            else if (!process->is_writing) text += " waits to read " + channel->name + ", which is empty";
            else text += " waits to write " + channel->name + ", which is full at " + std::to_string(channel->count());
        }
        return text;
    }

    static double patience_from_environment() {
        const char *text = std::getenv("KERNWAY_DEADLOCK_SECONDS");
        double seconds = text ? std::atof(text) : 0;
        return seconds > 0 ? seconds : 5;
    }

    const double patience_ = patience_from_environment();
    size_t events_ = 0, progress_ = 0;
    double stalled_since_ = 0, host_seen_ = 0;
    bool has_warned_ = false;
};

// Never destroyed: free-running kernels outlive the host's `main`.
Watchdog &watchdog = *new Watchdog;

} // namespace
