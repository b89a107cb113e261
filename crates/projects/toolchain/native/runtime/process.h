// A kernel while it runs: its stack, what it waits for, and the way out when it fails.
#pragma once

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <exception>
#include <mutex>
#include <string>
#include <sys/mman.h>
#include <ucontext.h>

#include <kernway/services.h>

namespace {

using Lock = std::unique_lock<std::mutex>;

double now() {
    timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

struct Failure {
    std::string message;
};

// Kernels keep whole images in local arrays. Only the pages that they touch take memory.
class Stack {
  public:
    explicit Stack(size_t wanted) {
        const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK;
        for (size_ = wanted; size_ > 4 * guard; size_ /= 2) {
            base_ = mmap(nullptr, size_, PROT_READ | PROT_WRITE, flags, -1, 0);
            if (base_ == MAP_FAILED) continue;
            mprotect(base_, guard, PROT_NONE);
            return;
        }
        throw Failure{"there is no memory for the kernel's stack"};
    }
    Stack(const Stack &) = delete;
    ~Stack() { munmap(base_, size_); }

    // Makes `context` run `body` here, and then go on with `after`.
    void prepare(ucontext_t &context, void (*body)(), ucontext_t &after) {
        getcontext(&context);
        context.uc_stack = {base_, 0, size_};
        context.uc_link = &after;
        makecontext(&context, body, 0);
    }

  private:
    static constexpr size_t guard = 64 << 10;
    void *base_;
    size_t size_;
};

constexpr size_t kernel_stack_bytes = size_t(4) << 30;

struct WorkGroup;
struct Process;
thread_local Process *current;

struct Process {
    Process(std::string name, bool is_free_running) : name(std::move(name)), is_free_running(is_free_running) {}

    const std::string name;
    const bool is_free_running;
    WorkGroup *group = nullptr;

    // What the watchdog reads.
    std::atomic<kernway_channel *> blocked_on{nullptr};
    std::atomic<bool> is_writing{false};
    std::atomic<size_t> fruitless_polls{0};
    std::atomic<double> last_poll{0};
    std::string polled; // under the watchdog's lock

    // Runs `body` on `stack`. If it fails, `failure` says why.
    template <class Body> void run(Stack &stack, Body body) {
        body_ = &body;
        call_ = [](void *erased) { (*static_cast<Body *>(erased))(); };
        current = this;
        ucontext_t inside;
        stack.prepare(inside, [] { guarded([] { current->call_(current->body_); }); }, outside_);
        swapcontext(&outside_, &inside);
        current = nullptr;
    }

    // Exceptions cannot pass the bottom of a stack of ours.
    template <class Body> static void guarded(Body body) {
        try {
            return body();
        } catch (const Failure &thrown) {
            current->cancel(thrown.message);
        } catch (const std::exception &thrown) {
            current->cancel(current->name + " threw an exception: " + thrown.what());
        } catch (...) {
            current->cancel(current->name + " threw an exception");
        }
        current->leave_if_cancelled();
    }

    // From any thread. The first reason stands.
    void cancel(const std::string &reason) {
        Lock lock(mutex_);
        if (!is_cancelled) failure_ = reason;
        is_cancelled = true;
    }

    // Abandons the kernel's frames: unwinding could be caught by the kernel, or meet a frame of C.
    void leave_if_cancelled() {
        if (is_cancelled) setcontext(&outside_);
    }

    std::string failure() {
        Lock lock(mutex_);
        return failure_;
    }

    std::atomic<bool> is_cancelled{false};

  private:
    std::mutex mutex_;
    std::string failure_;
    ucontext_t outside_;
    void *body_ = nullptr;
    void (*call_)(void *) = nullptr;
};

Process &this_process() {
    if (current) return *current;
    std::fputs("error: a thread that a kernel started itself uses a stream; use hls::task for it\n", stderr);
    std::abort();
}

void fail(const char *message) {
    Process &process = this_process();
    process.cancel(process.name + ": " + message);
    process.leave_if_cancelled();
}

} // namespace
