// OpenCL C's functions on numbers, for scalars and vectors.
#ifndef KERNWAY_OPENCL_MATH_H
#define KERNWAY_OPENCL_MATH_H

#include "opencl_vectors.h"

#define CHAR_BIT 8
#define CHAR_MAX 127
#define CHAR_MIN (-128)
#define SCHAR_MAX 127
#define SCHAR_MIN (-128)
#define UCHAR_MAX 255
#define SHRT_MAX 32767
#define SHRT_MIN (-32768)
#define USHRT_MAX 65535
#define INT_MAX __INT_MAX__
#define INT_MIN (-INT_MAX - 1)
#define UINT_MAX (~0u)
#define LONG_MAX __LONG_MAX__
#define LONG_MIN (-LONG_MAX - 1)
#define ULONG_MAX (~0ul)
#define FLT_MAX __FLT_MAX__
#define FLT_MIN __FLT_MIN__
#define FLT_EPSILON __FLT_EPSILON__
#define DBL_MAX __DBL_MAX__
#define DBL_MIN __DBL_MIN__
#define DBL_EPSILON __DBL_EPSILON__
#define MAXFLOAT FLT_MAX
#define INFINITY __builtin_inff()
#define HUGE_VALF INFINITY
#define HUGE_VAL __builtin_inf()
#define NAN __builtin_nanf("")

namespace kernway::opencl {

#define KERNWAY_CONSTANT(name, value) constexpr double name = value; constexpr float name##_F = value;
KERNWAY_CONSTANT(M_PI, 3.14159265358979323846)
KERNWAY_CONSTANT(M_PI_2, M_PI / 2)
KERNWAY_CONSTANT(M_PI_4, M_PI / 4)
KERNWAY_CONSTANT(M_1_PI, 1 / M_PI)
KERNWAY_CONSTANT(M_2_PI, 2 / M_PI)
KERNWAY_CONSTANT(M_E, 2.71828182845904523536)
KERNWAY_CONSTANT(M_LN2, 0.69314718055994530942)
KERNWAY_CONSTANT(M_LN10, 2.30258509299404568402)
KERNWAY_CONSTANT(M_LOG2E, 1 / M_LN2)
KERNWAY_CONSTANT(M_LOG10E, 1 / M_LN10)
KERNWAY_CONSTANT(M_SQRT2, 1.41421356237309504880)
KERNWAY_CONSTANT(M_SQRT1_2, M_SQRT2 / 2)

using wide = __int128;
template <class T> constexpr int bits = 8 * sizeof(T);
template <class T> constexpr wide highest = (wide(1) << (bits<T> - (T(-1) < T(0)))) - 1;
template <class T> constexpr wide lowest = T(-1) < T(0) ? -highest<T> - 1 : 0;
template <class T, class From> T saturate(From x) {
    return x != x ? T(0) : x <= From(lowest<T>) ? T(lowest<T>) : x >= From(highest<T>) ? T(highest<T>) : T(x);
}

// The type in which a function of these arguments is computed: a vector's lane type, else the usual promotion.
template <class A> auto common(const A &a) { return lane_of(a, 0); }
template <class A, class... Rest> auto common(const A &a, const Rest &...rest) {
    if constexpr (width<A> > 1) return common(a);
    else if constexpr (widest<Rest...>() > 1) return common(rest...);
    else return true ? a : common(rest...);
}
template <class T> auto real(T x) {
    if constexpr (is_float<T>) return x;
    else return float(x);
}

// Defines a function from its value for one lane, in which T is the type of the arguments.
#define KERNWAY_LANES(name, type, parameters, ...)                                                                     \
    template <class... A> auto name(const A &...arguments) {                                                           \
        using T = decltype(type(common(arguments...)));                                                                \
        return each<widest<A...>()>([] parameters { return __VA_ARGS__; }, arguments...);                              \
    }
#define KERNWAY_1(name, ...) KERNWAY_LANES(name, , (T x), __VA_ARGS__)
#define KERNWAY_2(name, ...) KERNWAY_LANES(name, , (T x, T y), __VA_ARGS__)
#define KERNWAY_3(name, ...) KERNWAY_LANES(name, , (T x, T y, T z), __VA_ARGS__)
#define KERNWAY_REAL_1(name, ...) KERNWAY_LANES(name, real, (T x), T(__VA_ARGS__))
#define KERNWAY_REAL_2(name, ...) KERNWAY_LANES(name, real, (T x, T y), T(__VA_ARGS__))
#define KERNWAY_REAL_3(name, ...) KERNWAY_LANES(name, real, (T x, T y, T z), T(__VA_ARGS__))
#define KERNWAY_LIBM(name, ...) (sizeof(T) == 4 ? __builtin_##name##f(__VA_ARGS__) : __builtin_##name(__VA_ARGS__))
#define KERNWAY_LIBM_1(name) KERNWAY_REAL_1(name, KERNWAY_LIBM(name, x))
#define KERNWAY_LIBM_2(name) KERNWAY_REAL_2(name, KERNWAY_LIBM(name, x, y))

KERNWAY_LIBM_1(acos) KERNWAY_LIBM_1(acosh) KERNWAY_LIBM_1(asin) KERNWAY_LIBM_1(asinh) KERNWAY_LIBM_1(atan)
KERNWAY_LIBM_1(atanh) KERNWAY_LIBM_1(cbrt) KERNWAY_LIBM_1(ceil) KERNWAY_LIBM_1(cos) KERNWAY_LIBM_1(cosh)
KERNWAY_LIBM_1(erf) KERNWAY_LIBM_1(erfc) KERNWAY_LIBM_1(exp) KERNWAY_LIBM_1(exp2) KERNWAY_LIBM_1(expm1)
KERNWAY_LIBM_1(fabs) KERNWAY_LIBM_1(floor) KERNWAY_LIBM_1(lgamma) KERNWAY_LIBM_1(log) KERNWAY_LIBM_1(log10)
KERNWAY_LIBM_1(log1p) KERNWAY_LIBM_1(log2) KERNWAY_LIBM_1(logb) KERNWAY_LIBM_1(rint) KERNWAY_LIBM_1(round)
KERNWAY_LIBM_1(sin) KERNWAY_LIBM_1(sinh) KERNWAY_LIBM_1(sqrt) KERNWAY_LIBM_1(tan) KERNWAY_LIBM_1(tanh)
KERNWAY_LIBM_1(tgamma) KERNWAY_LIBM_1(trunc)
KERNWAY_LIBM_2(atan2) KERNWAY_LIBM_2(copysign) KERNWAY_LIBM_2(fdim) KERNWAY_LIBM_2(fmax) KERNWAY_LIBM_2(fmin)
KERNWAY_LIBM_2(fmod) KERNWAY_LIBM_2(hypot) KERNWAY_LIBM_2(nextafter) KERNWAY_LIBM_2(pow) KERNWAY_LIBM_2(remainder)
KERNWAY_REAL_1(rsqrt, 1 / __builtin_sqrt(x))
KERNWAY_REAL_1(recip, 1 / x)
KERNWAY_REAL_1(exp10, __builtin_pow(10, x))
KERNWAY_REAL_1(sinpi, __builtin_sin(M_PI * __builtin_remainder(x, 2)))
KERNWAY_REAL_1(cospi, __builtin_cos(M_PI * __builtin_remainder(x, 2)))
KERNWAY_REAL_1(degrees, x * (180 / M_PI))
KERNWAY_REAL_1(radians, x * (M_PI / 180))
KERNWAY_REAL_1(sign, x > 0 ? 1 : x < 0 ? -1 : x == x ? x : 0)
KERNWAY_REAL_2(powr, pow(x, y))
KERNWAY_REAL_2(pown, pow(x, y))
KERNWAY_REAL_2(ldexp, __builtin_ldexp(x, saturate<int>(y)))
KERNWAY_REAL_2(divide, x / y)
KERNWAY_REAL_2(step, y < x ? 0 : 1)
KERNWAY_REAL_3(fma, KERNWAY_LIBM(fma, x, y, z))
KERNWAY_REAL_3(mad, x * y + z)
KERNWAY_REAL_3(mix, x + (y - x) * z)

#define KERNWAY_FAST(name)                                                                                             \
    template <class... A> auto native_##name(const A &...arguments) { return name(arguments...); }                     \
    template <class... A> auto half_##name(const A &...arguments) { return name(arguments...); }
KERNWAY_FAST(cos) KERNWAY_FAST(divide) KERNWAY_FAST(exp) KERNWAY_FAST(exp2) KERNWAY_FAST(exp10) KERNWAY_FAST(log)
KERNWAY_FAST(log2) KERNWAY_FAST(log10) KERNWAY_FAST(powr) KERNWAY_FAST(recip) KERNWAY_FAST(rsqrt) KERNWAY_FAST(sin)
KERNWAY_FAST(sqrt) KERNWAY_FAST(tan)

KERNWAY_2(min, y < x ? y : x)
KERNWAY_2(max, x < y ? y : x)
KERNWAY_3(clamp, min(max(x, y), z))
KERNWAY_1(abs, unsigned_of<T>(x < 0 ? -wide(x) : wide(x)))
KERNWAY_2(abs_diff, unsigned_of<T>(x < y ? wide(y) - x : wide(x) - y))
KERNWAY_2(add_sat, saturate<T>(wide(x) + y))
KERNWAY_2(sub_sat, saturate<T>(wide(x) - y))
KERNWAY_2(hadd, T((wide(x) + y) >> 1))
KERNWAY_2(rhadd, T((wide(x) + y + 1) >> 1))
KERNWAY_2(mul_hi, T((wide(x) * y) >> bits<T>))
KERNWAY_3(mad_hi, T(mul_hi(x, y) + z))
KERNWAY_2(mul24, T(x * y))
KERNWAY_3(mad24, T(x * y + z))
KERNWAY_1(popcount, T(__builtin_popcountl(unsigned_of<T>(x))))
KERNWAY_1(clz, T(x ? __builtin_clzl(unsigned_of<T>(x)) - (64 - bits<T>) : bits<T>))
KERNWAY_2(rotate, T(unsigned_of<T>(x) << (y & (bits<T> - 1)) | unsigned_of<T>(x) >> (-y & (bits<T> - 1))))

template <class To, class From> To reinterpret(const From &value) {
    if constexpr (width<From> > 1) {
        static_assert(sizeof value.lane == sizeof(To), "as_TYPE needs a value of the same size");
    } else {
        static_assert(sizeof value == sizeof(To), "as_TYPE needs a value of the same size");
    }
    To result;
    __builtin_memcpy(&result, &value, sizeof result);
    return result;
}
template <class T> unsigned_of<T> raw(T x) { return reinterpret<unsigned_of<T>>(x); }
KERNWAY_3(bitselect, reinterpret<T>(unsigned_of<T>((raw(x) & ~raw(z)) | (raw(y) & raw(z)))))

// A test gives 1 for a scalar, and all bits in a vector's lane.
template <class T, int N> auto truth(bool holds) {
    if constexpr (N == 1) return int(holds);
    else return signed_of<T>(-holds);
}
KERNWAY_1(isnan, truth<T, widest<A...>()>(x != x))
KERNWAY_1(isinf, truth<T, widest<A...>()>(__builtin_isinf(x)))
KERNWAY_1(isfinite, truth<T, widest<A...>()>(__builtin_isfinite(x)))
KERNWAY_1(isnormal, truth<T, widest<A...>()>(__builtin_isnormal(x)))
KERNWAY_1(signbit, truth<T, widest<A...>()>(__builtin_signbit(x)))
KERNWAY_2(isequal, truth<T, widest<A...>()>(x == y))
KERNWAY_2(isnotequal, truth<T, widest<A...>()>(x != y))
KERNWAY_2(isgreater, truth<T, widest<A...>()>(x > y))
KERNWAY_2(isgreaterequal, truth<T, widest<A...>()>(x >= y))
KERNWAY_2(isless, truth<T, widest<A...>()>(x < y))
KERNWAY_2(islessequal, truth<T, widest<A...>()>(x <= y))

template <class A, class B, class C> auto select(const A &no, const B &yes, const C &test) {
    using T = decltype(common(no, yes));
    auto choose = [](T x, T y, auto z) { return (width<C> == 1 ? z != 0 : signed_of<decltype(z)>(z) < 0) ? y : x; };
    return each<width<C>>(choose, no, yes, test);
}
template <class A> int any(const A &test) {
    for (int i = 0; i < width<A>; ++i)
        if (lane_of(test, i) < 0) return 1;
    return 0;
}
template <class A> int all(const A &test) { return !any(~test); }

template <class A, class B> auto dot(const A &a, const B &b) {
    auto sum = lane_of(a, 0) * lane_of(b, 0);
    for (int i = 1; i < width<A>; ++i) sum += lane_of(a, i) * lane_of(b, i);
    return sum;
}
template <class A> auto length(const A &a) { return sqrt(dot(a, a)); }
template <class A, class B> auto distance(const A &a, const B &b) { return length(a - b); }
template <class A> auto normalize(const A &a) { return length(a) == 0 ? +a : a / length(a); }
template <class A> auto fast_length(const A &a) { return length(a); }
template <class A, class B> auto fast_distance(const A &a, const B &b) { return distance(a, b); }
template <class A> auto fast_normalize(const A &a) { return normalize(a); }
template <class T, int N> vec<T, N> cross(const vec<T, N> &a, const vec<T, N> &b) {
    vec<T, N> result(0);
    for (int i = 0; i < 3; ++i) result[i] = a[(i + 1) % 3] * b[(i + 2) % 3] - a[(i + 2) % 3] * b[(i + 1) % 3];
    return result;
}
template <class A, class R> auto sincos(const A &x, R *cosine) { return *cosine = cos(x), sin(x); }

template <class T, int M, class I, int N> vec<T, N> shuffle(const vec<T, M> &from, const vec<I, N> &index) {
    return each<N>([&](I i) { return from[i % M]; }, index);
}
template <class T, int M, class I, int N>
vec<T, N> shuffle2(const vec<T, M> &first, const vec<T, M> &second, const vec<I, N> &index) {
    return each<N>([&](I i) { return (i & M ? second : first)[i % M]; }, index);
}

enum class rounding { usual, rte, rtz, rtp, rtn };

template <class To, bool Saturates, rounding Mode, class From> To convert_lane(From x) {
    if constexpr (is_float<To>) {
        To nearest = To(x);
        long double exact = x;
        bool down = Mode == rounding::rtn || (Mode == rounding::rtz && x > 0);
        bool up = Mode == rounding::rtp || (Mode == rounding::rtz && x < 0);
        if (down && nearest > exact) return nextafter(nearest, To(-INFINITY));
        return up && nearest < exact ? nextafter(nearest, To(INFINITY)) : nearest;
    } else if constexpr (is_float<From>) {
        if (Mode == rounding::rte) return saturate<To>(rint(x));
        return saturate<To>(Mode == rounding::rtp ? ceil(x) : Mode == rounding::rtn ? floor(x) : x);
    } else {
        return Saturates ? saturate<To>(wide(x)) : To(x);
    }
}

#define KERNWAY_CONVERT(name, T, N, saturates, mode)                                                                   \
    template <class A> auto name(const A &value) {                                                                     \
        return each<N>([](auto x) { return convert_lane<T, saturates, rounding::mode>(x); }, value);                   \
    }
#define KERNWAY_ROUNDINGS(name, T, N, saturates)                                                                       \
    KERNWAY_CONVERT(name, T, N, saturates, usual)                                                                      \
    KERNWAY_CONVERT(name##_rte, T, N, saturates, rte) KERNWAY_CONVERT(name##_rtz, T, N, saturates, rtz)                \
    KERNWAY_CONVERT(name##_rtp, T, N, saturates, rtp) KERNWAY_CONVERT(name##_rtn, T, N, saturates, rtn)
#define KERNWAY_CASTS(name, T, N)                                                                                      \
    KERNWAY_ROUNDINGS(convert_##name, T, N, false)                                                                     \
    KERNWAY_ROUNDINGS(convert_##name##_sat, T, N, true)                                                                \
    template <class A> name as_##name(const A &value) { return reinterpret<name>(value); }
#define KERNWAY_VECTOR_CASTS(T, N) KERNWAY_CASTS(T##N, T, N)
#define KERNWAY_ALL_CASTS(T) KERNWAY_CASTS(T, T, 1) KERNWAY_EACH_WIDTH(KERNWAY_VECTOR_CASTS, T)
KERNWAY_EACH_TYPE(KERNWAY_ALL_CASTS)

} // namespace kernway::opencl

#endif
