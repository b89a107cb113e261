// OpenCL C's vector types in C++17. The toolchain rewrites `(int4)(...)` to `int4(...)` and `v.xy` to `v.pick<0, 1>()`.
#ifndef KERNWAY_OPENCL_VECTORS_H
#define KERNWAY_OPENCL_VECTORS_H

namespace kernway::opencl {

using uchar = unsigned char;
using ushort = unsigned short;
using uint = unsigned int;
using ulong = unsigned long;
using size_t = __SIZE_TYPE__;
using ptrdiff_t = __PTRDIFF_TYPE__;
using intptr_t = __INTPTR_TYPE__;
using uintptr_t = __UINTPTR_TYPE__;

// T, where an argument must not take part in deducing it.
template <class T> struct identity { using type = T; };
template <class T> using same = typename identity<T>::type;

template <int Bytes> struct integer;
template <> struct integer<1> { using with_sign = char; using without_sign = uchar; };
template <> struct integer<2> { using with_sign = short; using without_sign = ushort; };
template <> struct integer<4> { using with_sign = int; using without_sign = uint; };
template <> struct integer<8> { using with_sign = long; using without_sign = ulong; };
template <class T> using signed_of = typename integer<sizeof(T)>::with_sign;
template <class T> using unsigned_of = typename integer<sizeof(T)>::without_sign;
template <class T> constexpr bool is_float = T(0.5) != T(0);

// Named members serve where a struct of the user's has a field of the same name, so that `.x` cannot be rewritten.
template <class T, int N> struct alignas(N * sizeof(T)) lanes {
    union {
        T lane[N];
        struct { T x, y, z, w; };
        struct { T s0, s1, s2, s3; };
    };
};
template <class T> struct alignas(2 * sizeof(T)) lanes<T, 2> {
    union {
        T lane[2];
        struct { T x, y; };
        struct { T s0, s1; };
    };
};

template <class T, int N> struct vec;
template <class T, int N> struct selection;

template <class T, int N> char (&lanes_of(const vec<T, N> *))[N];
char (&lanes_of(...))[1];
// 1 for a scalar.
template <class T> constexpr int width = sizeof(lanes_of((T *)nullptr));

template <class T> auto lane_of(const T &value, int index) {
    if constexpr (width<T> == 1) return value;
    else return value.lane[index];
}

#define KERNWAY_EACH for (int i = 0; i < N; ++i)

template <class T, int N> struct vec : lanes<T, N == 3 ? 4 : N> {
    using lanes<T, N == 3 ? 4 : N>::lane;
    using mask = vec<signed_of<T>, N>;

    vec() = default;
    vec(T value) { KERNWAY_EACH lane[i] = value; }
    template <class A, class B, class... Rest> vec(const A &a, const B &b, const Rest &...rest) {
        static_assert(((width<A> + width<B>) + ... + width<Rest>) == N, "a vector needs one value for each lane");
        int next = 0;
        auto append = [&](const auto &part, int count) {
            for (int i = 0; i < count; ++i) lane[next++] = lane_of(part, i);
        };
        append(a, width<A>), append(b, width<B>), (append(rest, width<Rest>), ...);
    }

    T &operator[](int index) { return lane[index]; }
    const T &operator[](int index) const { return lane[index]; }

    template <int... Index> decltype(auto) pick() const {
        static_assert(((Index < N) && ...), "the vector has no such component");
        if constexpr (sizeof...(Index) == 1) return (const_cast<T &>(lane[Index]), ...);
        else return selection<T, sizeof...(Index)>(lane, [](int i) { const int all[] = {Index...}; return all[i]; });
    }
    // lo and hi have a step of 1, even and odd of 2.
    template <int Step, bool Second> decltype(auto) half_of() const {
        constexpr int half = (N + 1) / 2;
        if constexpr (half == 1) return pick<Second>();
        else return selection<T, half>(lane, [](int i) { return i * Step + (Step == 1 ? half : 1) * Second; });
    }

#define KERNWAY_OPERATOR(op, operand)                                                                                  \
    vec &operator op##=(const vec &other) {                                                                            \
        KERNWAY_EACH lane[i] op## = operand;                                                                           \
        return *this;                                                                                                  \
    }                                                                                                                  \
    friend vec operator op(const vec &left, const vec &right) { return vec(left) op## = right; }
    KERNWAY_OPERATOR(+, other[i])
    KERNWAY_OPERATOR(-, other[i])
    KERNWAY_OPERATOR(*, other[i])
    KERNWAY_OPERATOR(/, other[i])
    KERNWAY_OPERATOR(%, other[i])
    KERNWAY_OPERATOR(&, other[i])
    KERNWAY_OPERATOR(|, other[i])
    KERNWAY_OPERATOR(^, other[i])
    KERNWAY_OPERATOR(<<, other[i] & (8 * sizeof(T) - 1))
    KERNWAY_OPERATOR(>>, other[i] & (8 * sizeof(T) - 1))
#undef KERNWAY_OPERATOR

#define KERNWAY_TEST(op)                                                                                               \
    friend mask operator op(const vec &left, const vec &right) {                                                       \
        mask result;                                                                                                   \
        KERNWAY_EACH result[i] = left[i] op right[i] ? -1 : 0;                                                         \
        return result;                                                                                                 \
    }
    KERNWAY_TEST(==) KERNWAY_TEST(!=) KERNWAY_TEST(<) KERNWAY_TEST(<=) KERNWAY_TEST(>) KERNWAY_TEST(>=)
    KERNWAY_TEST(&&) KERNWAY_TEST(||)
#undef KERNWAY_TEST

    vec operator+() const { return *this; }
    vec operator-() const { return *this * T(-1); }
    vec operator~() const { return *this ^ T(-1); }
    mask operator!() const { return *this == T(0); }
    vec &operator++() { return *this += T(1); }
    vec &operator--() { return *this -= T(1); }
    vec operator++(int) { vec before = *this; return ++*this, before; }
    vec operator--(int) { vec before = *this; return --*this, before; }
};

// A copy of some lanes. Those that the expression changes are written back at its end.
template <class T, int N> struct selection : vec<T, N> {
    template <class Index> selection(const T *from, Index index) {
        KERNWAY_EACH {
            source[i] = const_cast<T *>(from) + index(i);
            this->lane[i] = before[i] = *source[i];
        }
    }
    selection(const selection &) = default;
    ~selection() {
        KERNWAY_EACH if (__builtin_memcmp(&before[i], &this->lane[i], sizeof(T))) *source[i] = this->lane[i];
    }
    vec<T, N> &operator=(const vec<T, N> &value) { return vec<T, N>::operator=(value); }
    vec<T, N> &operator=(const selection &value) { return vec<T, N>::operator=(value); }

    T *source[N];
    T before[N];
};

// Applies a scalar function to each lane. Scalar arguments serve for every lane.
template <int N, class Function, class... Arguments> auto each(Function function, const Arguments &...arguments) {
    if constexpr (N == 1) {
        return function(arguments...);
    } else {
        vec<decltype(function(lane_of(arguments, 0)...)), N> result;
        KERNWAY_EACH result[i] = function(lane_of(arguments, i)...);
        return result;
    }
}

template <class... T> constexpr int widest() {
    int most = 1;
    return ((most = width<T> > most ? width<T> : most), ...);
}

#define KERNWAY_EACH_WIDTH(macro, T) macro(T, 2) macro(T, 3) macro(T, 4) macro(T, 8) macro(T, 16)
#define KERNWAY_EACH_TYPE(macro)                                                                                       \
    macro(char) macro(uchar) macro(short) macro(ushort) macro(int) macro(uint) macro(long) macro(ulong) macro(float)   \
    macro(double)
#define KERNWAY_VECTOR(T, N) using T##N = vec<T, N>;
#define KERNWAY_VECTORS(T) KERNWAY_EACH_WIDTH(KERNWAY_VECTOR, T)
KERNWAY_EACH_TYPE(KERNWAY_VECTORS)

} // namespace kernway::opencl

#endif
