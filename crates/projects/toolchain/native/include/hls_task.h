// hls::task: a function that runs again and again on a thread of its own.
#ifndef KERNWAY_HLS_TASK_H
#define KERNWAY_HLS_TASK_H

#include "hls_stream.h"

// Each compute unit has its own static variables.
#define hls_thread_local static

namespace kernway {

// A task holds its streams by reference, and copies of its other arguments.
template <class T> struct kept {
    T value;
    T &get() { return value; }
};
template <class T> struct shared {
    T *value;
    T &get() { return *value; }
};
template <class T> auto keep(T &stream, int) -> decltype(stream.kernway_share(), shared<T>()) {
    stream.kernway_share();
    return {&stream};
}
template <class T> kept<T> keep(T value, long) { return {value}; }

} // namespace kernway

namespace hls {

class task {
  public:
    task() = default;
    template <class Function, class... Arguments> task(Function function, Arguments &&...arguments) {
        (*this)(function, arguments...);
    }

    template <class Function, class... Arguments> void operator()(Function function, Arguments &&...arguments) {
        if (!kernway_runtime) kernway::fail("hls::task runs only within a kernel");
        if (!started_) start(function, kernway::keep(arguments, 0)...);
        started_ = true;
    }

  private:
    template <class Function, class... Kept> static void start(Function function, Kept... kept) {
        auto body = [=]() mutable { function(kept.get()...); };
        using Body = decltype(body);
        kernway_runtime->spawn([](void *context) { (*static_cast<Body *>(context))(); }, new Body(body));
    }

    bool started_ = false;
};

} // namespace hls

#endif
