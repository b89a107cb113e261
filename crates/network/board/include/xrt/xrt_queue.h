// Functions that run one after another on a thread of their own.
#pragma once
#pragma GCC system_header

#include <xrt/kernway_base.h>

#include <condition_variable>
#include <deque>
#include <future>
#include <thread>

namespace xrt {
namespace detail {

class worker {
  public:
    ~worker() {
        add(nullptr);
        thread.join();
    }

    // An empty task ends the thread.
    void add(std::function<void()> task) {
        std::lock_guard<std::mutex> guard(mutex);
        tasks.push_back(std::move(task));
        added.notify_one();
    }

  private:
    std::function<void()> next() {
        std::unique_lock<std::mutex> guard(mutex);
        added.wait(guard, [this] { return !tasks.empty(); });
        auto task = std::move(tasks.front());
        tasks.pop_front();
        return task;
    }

    std::mutex mutex;
    std::condition_variable added;
    std::deque<std::function<void()>> tasks;
    std::thread thread{[this] {
        while (auto task = next()) task();
    }};
};

} // namespace detail

class queue : public detail::handle<detail::worker> {
  public:
    // The end of a task, whatever it returns.
    class event {
      public:
        event() = default;
        template <typename T> event(std::shared_future<T> end) : waiter([end] { end.wait(); }) {}
        explicit operator bool() const { return bool(waiter); }

        void wait() const {
            if (waiter) waiter();
        }

      private:
        std::function<void()> waiter;
    };

    queue() { shared = std::make_shared<detail::worker>(); }

    template <typename Function> auto enqueue(Function function) -> std::shared_future<decltype(function())> {
        auto task = std::make_shared<std::packaged_task<decltype(function())()>>(std::move(function));
        auto end = task->get_future().share();
        state_of().add([task] { (*task)(); });
        return end;
    }

    std::shared_future<void> enqueue(event other) {
        return enqueue([other] { other.wait(); });
    }
};

} // namespace xrt
