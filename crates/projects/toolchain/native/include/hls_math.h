// The functions of <cmath> in namespace hls. Fixed-point arguments are computed in double precision, so the last bits
// can differ from those of the vendor's circuits.
#ifndef KERNWAY_HLS_MATH_H
#define KERNWAY_HLS_MATH_H

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <math.h>
#include <stdint.h>
#include <type_traits>

#if !__has_include(<kernway_lacks_ap_int.h>)
#include <ap_fixed.h>
#include <ap_int.h>
#endif

namespace kernway {

// T, if it is one of the ap_int and ap_fixed types.
template <class T> using arbitrary = typename std::conditional<true, T, decltype(&T::to_double)>::type;

} // namespace kernway

namespace hls {

#define KERNWAY_UNARY(name)                                                                                            \
    using std::name;                                                                                                   \
    using ::name##f;                                                                                                   \
    template <class T> kernway::arbitrary<T> name(const T &x) { return T(std::name(x.to_double())); }
#define KERNWAY_BINARY(name)                                                                                           \
    using std::name;                                                                                                   \
    using ::name##f;                                                                                                   \
    template <class T> kernway::arbitrary<T> name(const T &x, const T &y) {                                            \
        return T(std::name(x.to_double(), y.to_double()));                                                             \
    }
KERNWAY_UNARY(acos) KERNWAY_UNARY(acosh) KERNWAY_UNARY(asin) KERNWAY_UNARY(asinh) KERNWAY_UNARY(atan)
KERNWAY_UNARY(atanh) KERNWAY_UNARY(cbrt) KERNWAY_UNARY(ceil) KERNWAY_UNARY(cos) KERNWAY_UNARY(cosh) KERNWAY_UNARY(erf)
KERNWAY_UNARY(erfc) KERNWAY_UNARY(exp) KERNWAY_UNARY(exp2) KERNWAY_UNARY(expm1) KERNWAY_UNARY(fabs) KERNWAY_UNARY(floor)
KERNWAY_UNARY(lgamma) KERNWAY_UNARY(log) KERNWAY_UNARY(log10) KERNWAY_UNARY(log1p) KERNWAY_UNARY(log2)
KERNWAY_UNARY(logb) KERNWAY_UNARY(nearbyint) KERNWAY_UNARY(rint) KERNWAY_UNARY(round) KERNWAY_UNARY(sin)
KERNWAY_UNARY(sinh) KERNWAY_UNARY(sqrt) KERNWAY_UNARY(tan) KERNWAY_UNARY(tanh) KERNWAY_UNARY(tgamma)
KERNWAY_UNARY(trunc)
KERNWAY_BINARY(atan2) KERNWAY_BINARY(copysign) KERNWAY_BINARY(fdim) KERNWAY_BINARY(fmax) KERNWAY_BINARY(fmin)
KERNWAY_BINARY(fmod) KERNWAY_BINARY(hypot) KERNWAY_BINARY(nextafter) KERNWAY_BINARY(pow) KERNWAY_BINARY(remainder)
#undef KERNWAY_UNARY
#undef KERNWAY_BINARY

using std::abs;
using std::fma;
using std::fpclassify;
using std::frexp;
using std::ilogb;
using std::isfinite;
using std::isinf;
using std::isnan;
using std::isnormal;
using std::ldexp;
using std::llrint;
using std::llround;
using std::lrint;
using std::lround;
using std::max;
using std::min;
using std::modf;
using std::scalbn;
using std::signbit;
using ::fmaf;
using ::frexpf;
using ::ldexpf;
using ::modff;

template <class T> kernway::arbitrary<T> abs(const T &x) { return x < 0 ? T(-x) : x; }
template <class T> T rsqrt(const T &x) { return T(1 / std::sqrt(double(x))); }
template <class T> T recip(const T &x) { return T(1 / double(x)); }
template <class T> T exp10(const T &x) { return T(std::pow(10.0, double(x))); }
template <class T> T sinpi(const T &x) { return T(std::sin(M_PI * double(x))); }
template <class T> T cospi(const T &x) { return T(std::cos(M_PI * double(x))); }
template <class T> T pown(const T &x, int n) { return T(std::pow(double(x), n)); }
template <class T> T powr(const T &x, const T &y) { return T(std::pow(double(x), double(y))); }
template <class T> T divide(const T &x, const T &y) { return x / y; }
template <class T> T mad(const T &x, const T &y, const T &z) { return x * y + z; }
template <class T, class R> void sincos(const T &x, R *sine, R *cosine) {
    *sine = R(std::sin(double(x)));
    *cosine = R(std::cos(double(x)));
}
inline float rsqrtf(float x) { return rsqrt(x); }
inline float recipf(float x) { return recip(x); }
inline void sincosf(float x, float *sine, float *cosine) { sincos(x, sine, cosine); }

} // namespace hls

#endif
