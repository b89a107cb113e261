// Runs an OpenCL range on one thread, in order. Where there are barriers, a group's work-items take turns as fibers.
#pragma once

#include <memory>
#include <vector>

#include "kernway_kernels.h"
#include "process.h"

namespace {

using Entry = void (*)(void **arguments, const kernway_services *);

struct WorkGroup {
    WorkGroup(const kernway_launch &launch, bool has_barriers) {
        item.dimensions = launch.dimensions;
        for (int axis = 0; axis < 3; ++axis) {
            item.global_offset[axis] = launch.global_offset[axis];
            item.global_size[axis] = launch.global_size[axis];
            item.local_size[axis] = launch.local_size[axis];
            groups_[axis] = launch.global_size[axis] / launch.local_size[axis];
        }
        size_ = item.local_size[0] * item.local_size[1] * item.local_size[2];
        if (has_barriers && size_ > 1)
            for (size_t index = 0; index < size_; ++index) fibers_.emplace_back(new Fiber);
    }

    kernway_work_item item{};

    void run_all(Entry entry, void **arguments, const kernway_services *services) {
        entry_ = entry, arguments_ = arguments, services_ = services;
        for (size_t group = 0; group < groups_[0] * groups_[1] * groups_[2]; ++group) {
            locate(group, groups_, item.group);
            if (fibers_.empty()) run_in_turn();
            else run_as_fibers();
        }
    }

    void barrier() {
        if (running_) swapcontext(&running_->context, &scheduler_);
    }

  private:
    struct Fiber {
        Stack stack{size_t(64) << 20};
        ucontext_t context;
        bool is_done;
    };

    static void locate(size_t index, const size_t *sizes, size_t *position) {
        for (int axis = 0; axis < 3; index /= sizes[axis++]) position[axis] = index % sizes[axis];
    }

    void run_in_turn() {
        for (size_t index = 0; index < size_; ++index) {
            locate(index, item.local_size, item.local);
            entry_(arguments_, services_);
        }
    }

    static void run_fiber() {
        WorkGroup &group = *current->group;
        Process::guarded([&] { group.entry_(group.arguments_, group.services_); });
        group.running_->is_done = true;
    }

    void run_as_fibers() {
        for (auto &fiber : fibers_) {
            fiber->is_done = false;
            fiber->stack.prepare(fiber->context, run_fiber, scheduler_);
        }
        for (size_t left = size_; left > 0;) {
            for (size_t index = 0; index < size_; ++index) {
                running_ = fibers_[index].get();
                if (running_->is_done) continue;
                locate(index, item.local_size, item.local);
                swapcontext(&scheduler_, &running_->context);
                left -= running_->is_done;
            }
        }
    }

    size_t groups_[3], size_;
    std::vector<std::unique_ptr<Fiber>> fibers_;
    Fiber *running_ = nullptr;
    ucontext_t scheduler_;
    Entry entry_ = nullptr;
    void **arguments_ = nullptr;
    const kernway_services *services_ = nullptr;
};

} // namespace
