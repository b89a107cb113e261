// Calls a kernel with the board's arguments. The compiler works out how each is passed from the function's type.
#ifndef KERNWAY_ENTRY_H
#define KERNWAY_ENTRY_H

#include "services.h"

#ifdef __cplusplus
namespace kernway {

// In order of preference: an `ap_` type, what can be added to a pointer, and all else.
template <class T> constexpr auto is_integer(T *value, int) -> decltype(void(value->to_uint64()), true) { return true; }
template <class T> constexpr auto is_integer(T *value, long) -> decltype(void((char *)value + *value), true) {
    return !__is_class(T);
}
template <class T> constexpr bool is_integer(T *, ...) { return __is_enum(T); }

// hls_stream.h and hls_burst_maxi.h add their types.
template <class T> struct parameter {
    static constexpr kernway_parameter describe() { return {kernway_by_value, sizeof(T), 0, is_integer((T *)0, 0)}; }
    template <int> static T &get(void *data) { return *static_cast<T *>(data); }
};

template <class T> struct parameter<T *> {
    static constexpr kernway_parameter describe() { return {kernway_by_pointer, sizeof(T *), 0, 0}; }
    template <int> static T *get(void *data) { return (T *)data; }
};

template <class T> struct parameter<T &> {
    static constexpr kernway_parameter describe() { return {kernway_by_reference, sizeof(T), 0, is_integer((T *)0, 0)}; }
    template <int> static T &get(void *data) { return *static_cast<T *>(data); }
};

template <class T, kernway_size N> struct parameter<T (&)[N]> : parameter<T *> {
    template <int> static T (&get(void *data))[N] { return *(T(*)[N])data; }
};

template <int N> struct parameter_list {
    kernway_parameter parameters[N + 1];
};

template <class R, class... P> constexpr parameter_list<sizeof...(P)> describe(R (*)(P...)) {
    return {{parameter<P>::describe()..., {}}};
}

template <int... Index, class R, class... P> void call(R (*kernel)(P...), void **arguments) {
    kernel(parameter<P>::template get<Index>(arguments[Index])...);
}

} // namespace kernway
#endif

#endif
