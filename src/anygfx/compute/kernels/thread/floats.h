// What the math library knows of f32 and f64: their formats, doubled precision, exact operations and roots.

#include "anygfx/platform/floating.h"
#include "anygfx/platform/intrinsics.h"
#include "anygfx/platform/numeric.h"

namespace anygfx {
namespace math {

template <class T> struct Format;
template <> struct Format<f32> {
  using Bits = u32;
  using SignedBits = i32;
  static constexpr int WIDTH = 32, FRACTION = 23, BIAS = 127;
};
template <> struct Format<f64> {
  using Bits = u64;
  using SignedBits = i64;
  static constexpr int WIDTH = 64, FRACTION = 52, BIAS = 1023;
};

template <class T> constexpr bool is_single = is_same<T, f32>;

template <class T> ANYGFX_FUNCTION T infinity() { return T(bit_cast<f32>(0x7F800000)); }
template <class T> ANYGFX_FUNCTION T not_a_number() { return T(bit_cast<f32>(0x7FC00000)); }
template <class T> ANYGFX_FUNCTION auto bits_of(T x) { return bit_cast<typename Format<T>::Bits>(x); }

template <class T> ANYGFX_FUNCTION T two_to_the(int exponent) {
  return bit_cast<T>(typename Format<T>::Bits(exponent + Format<T>::BIAS) << Format<T>::FRACTION);
}

template <class T> ANYGFX_FUNCTION T smallest_normal() { return two_to_the<T>(1 - Format<T>::BIAS); }

// Adding this rounds a number to a whole one, which then also stands in the sum's lowest bits.
template <class T> ANYGFX_FUNCTION T rounding_bias() { return T(1.5) * two_to_the<T>(Format<T>::FRACTION); }

template <class T> ANYGFX_FUNCTION bool isnan(T x) { return x != x; }
template <class T> ANYGFX_FUNCTION bool isinf(T x) { return magnitude(x) == infinity<T>(); }
template <class T> ANYGFX_FUNCTION bool isfinite(T x) { return magnitude(x) < infinity<T>(); }
template <class T> ANYGFX_FUNCTION bool is_positive_finite(T x) { return x > 0 && x < infinity<T>(); }
template <class T> ANYGFX_FUNCTION bool signbit(T x) { return bits_of(x) >> (Format<T>::WIDTH - 1); }

template <class T> ANYGFX_FUNCTION T fabs(T x) { return magnitude(x); }
template <class T> ANYGFX_FUNCTION T copysign(T x, T sign) { return with_sign_of(x, sign); }
template <class T> ANYGFX_FUNCTION T fma(T a, T b, T c) { return fused_multiply_add(a, b, c); }
template <class T> ANYGFX_FUNCTION T floor(T x) { return round_down(x); }
template <class T> ANYGFX_FUNCTION T ceil(T x) { return -round_down(-x); }

// The compiler may fuse a plain product into a later sum, and so skip its rounding.
template <class T> ANYGFX_FUNCTION T rounded_product(T a, T b) { return fma(a, b, T(0)); }

// 1 / x to an ulp, where neither is denormal. In f32 an exact quotient takes ten instructions.
template <class T> ANYGFX_FUNCTION T fast_reciprocal(T x) {
  if constexpr (is_single<T>) return native_reciprocal(x);
  else return 1 / x;
}

// The highest power's coefficient comes first.
template <class T, class... Rest> ANYGFX_FUNCTION T horner(T x, T sum, Rest... coefficients) {
  ((sum = fma(sum, x, coefficients)), ...);
  return sum;
}

// A number of twice the precision, as a sum.
template <class T> struct Doubled {
  T high, low;
  ANYGFX_FUNCTION T rounded() const { return high + low; }
};

// `a` must be zero, or at least as large as `b`.
template <class T> ANYGFX_FUNCTION Doubled<T> operator+(Doubled<T> a, Doubled<T> b) {
  const T high = a.high + b.high;
  return {high, (b.high - (high - a.high)) + (a.low + b.low)};
}

template <class T> ANYGFX_FUNCTION Doubled<T> operator*(Doubled<T> a, Doubled<T> b) {
  const T high = rounded_product(a.high, b.high);
  return {high, fma(a.high, b.low, fma(a.low, b.high, fma(a.high, b.high, -high)))};
}

template <class T> ANYGFX_FUNCTION Doubled<T> operator*(Doubled<T> a, T b) {
  const T high = rounded_product(a.high, b);
  return {high, fma(a.low, b, fma(a.high, b, -high))};
}

// Halves round away from zero.
template <class T> ANYGFX_FUNCTION T round(T x) {
  const T whole = trunc(x);
  return whole + copysign(T(magnitude(x - whole) >= T(0.5) ? 1 : 0), x);
}

template <class T> ANYGFX_FUNCTION int exponent_of(T x) {
  int exponent;
  frexp(x, &exponent);
  return exponent;
}

template <class T> ANYGFX_FUNCTION T nextafter(T from, T to) {
  if (isnan(from) || isnan(to)) return from + to;
  if (from == to) return to;
  if (from == 0) return copysign(bit_cast<T>(typename Format<T>::Bits(1)), to);
  return bit_cast<T>((from < to) == (from > 0) ? bits_of(from) + 1 : bits_of(from) - 1);
}

// Long division, with digits almost as wide as the fraction. Every step is exact.
template <class T> ANYGFX_FUNCTION T fmod(T a, T b) {
  const T divisor = magnitude(b);
  if (!(divisor > 0) || !isfinite(a)) return not_a_number<T>();
  T left = magnitude(a);
  while (left >= divisor) {
    const T step = ldexp(divisor, max(exponent_of(left) - exponent_of(divisor) - (Format<T>::FRACTION - 1), 0));
    left = fma(-trunc(left / step), step, left);
    if (left < 0) left += step;  // the quotient was rounded up to a whole number
  }
  return copysign(left, a);
}

template <class T> ANYGFX_FUNCTION T sqrt(T x) {
  if (is_single<T> && SQUARE_ROOT_IS_NATIVE && x < smallest_normal<T>()) return square_root(x * 0x1p24f) * 0x1p-12f;
  return square_root(x);
}

template <class T> ANYGFX_FUNCTION T rsqrt(T x) {
  if constexpr (is_single<T>) {
    const T boost = x < smallest_normal<T>() ? 0x1p12f : 1;
    return native_rsqrt(x * boost * boost) * boost;
  } else {
    return 1 / sqrt(x);
  }
}

// Newton's method, from the hardware's estimate for a number between 1/8 and 4.
template <class T> ANYGFX_FUNCTION T cbrt(T x) {
  const int third = exponent_of(x) / 3;
  const T cube = ldexp(magnitude(x), -3 * third);
  T root = native_exp2(native_log2(f32(cube)) * (1.0f / 3));
  const T slope = fast_reciprocal(3 * root * root);
  ANYGFX_UNROLL for (int step = 0; step < (is_single<T> ? 1 : 2); ++step) {
    const Doubled<T> square = Doubled<T>{root, 0} * root;
    root = fma(-slope, fma(square.low, root, fma(square.high, root, -cube)), root);
  }
  return is_positive_finite(magnitude(x)) ? copysign(ldexp(root, third), x) : x;
}

template <class T> ANYGFX_FUNCTION T hypot(T a, T b) {
  if (isinf(a) || isinf(b)) return infinity<T>();  // even beside a NaN
  const int exponent = exponent_of(fmax(magnitude(a), magnitude(b)));
  a = ldexp(a, -exponent), b = ldexp(b, -exponent);
  return ldexp(sqrt(fma(a, a, b * b)), exponent);
}

}  // namespace math
}  // namespace anygfx
