// hls::vector: a fixed number of elements with arithmetic on each.
#ifndef KERNWAY_HLS_VECTOR_H
#define KERNWAY_HLS_VECTOR_H

#include <array>
#include <cassert>
#include <cstddef>
#include <initializer_list>
#include <stdint.h>

namespace hls {

// Aligned to the largest power of two that divides its size, so it has no padding.
template <class T, size_t N> class alignas((N * sizeof(T)) & -(N * sizeof(T))) vector {
  public:
    using value_type = T;

    vector() = default;
    vector(const T &value) { elements_.fill(value); }
    vector(const std::array<T, N> &elements) : elements_(elements) {}
    vector(std::initializer_list<T> values) : elements_() {
        assert(values.size() == N && "an hls::vector takes one value for each element");
        for (size_t i = 0; i < N && i < values.size(); ++i) elements_[i] = values.begin()[i];
    }

    T &operator[](size_t index) { return elements_[index]; }
    const T &operator[](size_t index) const { return elements_[index]; }
    static constexpr size_t size() { return N; }
    T *begin() { return elements_.data(); }
    T *end() { return begin() + N; }
    const T *begin() const { return elements_.data(); }
    const T *end() const { return begin() + N; }

#define KERNWAY_OPERATOR(op)                                                                                           \
    vector &operator op##=(const vector &other) {                                                                      \
        for (size_t i = 0; i < N; ++i) elements_[i] op## = other[i];                                                   \
        return *this;                                                                                                  \
    }                                                                                                                  \
    friend vector operator op(const vector &left, const vector &right) { return vector(left) op## = right; }
    KERNWAY_OPERATOR(+)
    KERNWAY_OPERATOR(-)
    KERNWAY_OPERATOR(*)
    KERNWAY_OPERATOR(/)
    KERNWAY_OPERATOR(%)
    KERNWAY_OPERATOR(&)
    KERNWAY_OPERATOR(|)
    KERNWAY_OPERATOR(^)
    KERNWAY_OPERATOR(<<)
    KERNWAY_OPERATOR(>>)
#undef KERNWAY_OPERATOR

#define KERNWAY_REDUCTION(name, op)                                                                                    \
    T reduce_##name() const {                                                                                          \
        T result = elements_[0];                                                                                       \
        for (size_t i = 1; i < N; ++i) result op elements_[i];                                                         \
        return result;                                                                                                 \
    }
    KERNWAY_REDUCTION(add, +=)
    KERNWAY_REDUCTION(mult, *=)
    KERNWAY_REDUCTION(and, &=)
    KERNWAY_REDUCTION(or, |=)
    KERNWAY_REDUCTION(xor, ^=)
#undef KERNWAY_REDUCTION

    // Comparisons are lexicographic.
#define KERNWAY_COMPARISON(op)                                                                                         \
    friend bool operator op(const vector &left, const vector &right) { return left.elements_ op right.elements_; }
    KERNWAY_COMPARISON(==)
    KERNWAY_COMPARISON(!=)
    KERNWAY_COMPARISON(<)
    KERNWAY_COMPARISON(<=)
    KERNWAY_COMPARISON(>)
    KERNWAY_COMPARISON(>=)
#undef KERNWAY_COMPARISON

    vector operator-() const { return vector(T(0)) - *this; }
    vector &operator++() { return *this += T(1); }
    vector &operator--() { return *this -= T(1); }
    vector operator++(int) {
        vector before = *this;
        ++*this;
        return before;
    }
    vector operator--(int) {
        vector before = *this;
        --*this;
        return before;
    }

  private:
    std::array<T, N> elements_;
};

} // namespace hls

#endif
