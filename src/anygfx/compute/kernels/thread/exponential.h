// Exponentials, logarithms and powers.

#include "anygfx/thread/coefficients.h"

namespace anygfx {
namespace math {

// ---- Exponentials

// e^x = 2^k (1 + excess)
template <class T> struct ReducedExp {
  int k;
  Doubled<T> excess;
};

template <class T> ANYGFX_FUNCTION ReducedExp<T> reduce_exp(Doubled<T> x) {
  const T k = rint(x.high * log2_e<T>().high);
  const T high = fma(-k, ln2<T>().high, x.high), low = fma(-k, ln2<T>().low, x.low), r = high + low;
  return {int(k), {high, fma(r * r, exp_polynomial(r), low)}};
}

// e^x 2^shift, which is in range wherever the result is.
template <class T> ANYGFX_FUNCTION T doubled_exp(Doubled<T> x, int shift = 0) {
  if (!(magnitude(x.high) < 2 * Format<T>::BIAS)) return x.high < 0 ? 0 : x.high * infinity<T>();
  const ReducedExp<T> reduced = reduce_exp(x);
  return ldexp((Doubled<T>{1, 0} + reduced.excess).rounded(), reduced.k + shift);
}

// e^x = scale 2^rest, where the scale is a power of two that lies between 2^-126 and 2^highest.
// The hardware's exp2 then sees a small argument, which keeps x's precision, and makes no denormal.
struct SplitExp { f32 scale, rest; };

template <class T> ANYGFX_FUNCTION SplitExp split_exp(T x, int highest) {
  const T bias = rounding_bias<T>() + Format<T>::BIAS;
  const T biased = clamp(fma(x, log2_e<T>().high, bias), bias - 126, bias + highest);
  const T rest = fma(x, log2_e<T>().low, fma(x, log2_e<T>().high, bias - biased));
  return {bit_cast<T>(bits_of(biased) << Format<T>::FRACTION), rest};
}

template <class T> ANYGFX_FUNCTION T exp(T x) {
  if constexpr (is_single<T>) {
    const SplitExp split = split_exp(x, 127);
    return split.scale * native_exp2(split.rest);
  } else {
    return doubled_exp(Doubled<T>{x, 0});
  }
}

template <class T> ANYGFX_FUNCTION T exp2(T x) {
  if constexpr (is_single<T>) {
    const bool is_denormal = x < -126;
    return native_exp2(x + (is_denormal ? 64 : 0)) * (is_denormal ? 0x1p-64f : 1);
  } else {
    return doubled_exp(ln2<T>() * x);
  }
}

template <class T> ANYGFX_FUNCTION T exp10(T x) { return doubled_exp(ln10<T>() * x); }

template <class T> ANYGFX_FUNCTION T expm1(T x) {
  const T overflowing = (Format<T>::BIAS + T(1.25)) * ln2<T>().high;
  const ReducedExp<T> reduced = reduce_exp(Doubled<T>{fmin(fmax(x, T(-64)), overflowing), 0});
  const T half_scale = two_to_the<T>(reduced.k - 1);  // 2^k itself may be out of range
  const T half = fma(half_scale, reduced.excess.low, fma(half_scale, reduced.excess.high, half_scale - T(0.5)));
  return magnitude(x) > T(0x1p-60) ? 2 * half : x;
}

// 1 / (1 + e^-x)
template <class T> ANYGFX_FUNCTION T sigmoid(T x) {
  if constexpr (is_single<T>) {
    const SplitExp split = split_exp(x, 64);
    return split.scale * native_reciprocal(split.scale + native_exp2(-split.rest));
  } else {
    const T small = exp(-magnitude(x));
    return (x < 0 ? small : 1) / (1 + small);
  }
}

// ---- Logarithms

// x = 2^k (1 + f), where 1 + f is within a factor of √2 of 1.
template <class T> struct ReducedLog { T k, f; };

template <class T> ANYGFX_FUNCTION ReducedLog<T> reduce_log(T x) {
  using F = Format<T>;
  const bool is_denormal = x < smallest_normal<T>();
  const auto bits = bits_of(is_denormal ? x * two_to_the<T>(F::FRACTION) : x);
  const int k = typename F::SignedBits(bits - bits_of(T(0.70710678))) >> F::FRACTION;
  return {T(is_denormal ? k - F::FRACTION : k), bit_cast<T>(bits - (typename F::Bits(k) << F::FRACTION)) - 1};
}

// log(1 + f) + addend. With s = f / (2 + f), the logarithm is 2 atanh s, and 2 s = f - s f.
template <class T> ANYGFX_FUNCTION T reduced_log(T f, T addend) {
  const T s = f * fast_reciprocal(2 + f), z = s * s;
  return f + fma(s, fma(z, fma(z, log_polynomial(z), T(2) / 3), -f), addend);
}

// For a positive, finite x. A power multiplies its logarithm's error by up to 700.
template <class T> ANYGFX_FUNCTION Doubled<T> doubled_log(T x) {
  const auto [k, f] = reduce_log(x);
  const T inverse = fast_reciprocal(2 + f), high = rounded_product(f, inverse);
  const Doubled<T> s{high, fma(-high, f, fma(T(-2), high, f)) * inverse}, z = s * s;
  const Doubled<T> tail = s * z * (two_thirds<T>() + Doubled<T>{rounded_product(z.high, log_polynomial(z.high)), 0});
  return ln2<T>() * k + (Doubled<T>{2 * s.high, 2 * s.low} + tail);
}

// Replaces a logarithm that was computed for a positive, finite x, if x is not one.
template <class T> ANYGFX_FUNCTION T with_log_limits(T x, T logarithm) {
  return is_positive_finite(x) ? logarithm : x == 0 ? -infinity<T>() : x > 0 ? x : not_a_number<T>();
}

template <class T> ANYGFX_FUNCTION T log2(T x) {
  if constexpr (is_single<T> && NATIVE_LOG2_IS_ACCURATE_NEAR_1) {
    const bool is_denormal = x < smallest_normal<T>();
    return native_log2(x * (is_denormal ? 0x1p32f : 1)) - (is_denormal ? 32 : 0);
  } else {
    const auto [k, f] = reduce_log(x);
    const T logarithm = reduced_log(f, T(0));
    return with_log_limits(x, k + fma(logarithm, log2_e<T>().high, logarithm * log2_e<T>().low));
  }
}

template <class T> ANYGFX_FUNCTION T log(T x) {
  if constexpr (is_single<T> && NATIVE_LOG2_IS_ACCURATE_NEAR_1) {
    return log2(x) * ln2<T>().rounded();
  } else {
    const auto [k, f] = reduce_log(x);
    return with_log_limits(x, fma(k, ln2<T>().high, reduced_log(f, k * ln2<T>().low)));
  }
}

// Doubled precision makes it exact at the powers of ten.
template <class T> ANYGFX_FUNCTION T log10(T x) {
  return with_log_limits(x, (doubled_log(x) * log10_e<T>()).rounded());
}

template <class T> ANYGFX_FUNCTION T log1p(T x) {
  const T sum = 1 + x, lost = (x - (sum - 1)) * fast_reciprocal(sum);
  const auto [k, f] = reduce_log(sum);
  const T rest = reduced_log(k == 0 ? x : f, k == 0 ? 0 : fma(k, ln2<T>().low, lost));
  return x == 0 ? x : with_log_limits(sum, fma(k, ln2<T>().high, rest));
}

// log(e^a + e^b)
template <class T> ANYGFX_FUNCTION T logaddexp(T a, T b) {
  return fmax(a, b) + log1p(exp(a == b ? 0 : -magnitude(a - b)));  // equal infinities have no difference
}

// ---- Powers

template <class T> ANYGFX_FUNCTION T pow(T x, T y) {
  const T size = magnitude(x);
  const bool is_whole = floor(y) == y, is_odd = is_whole && floor(y / 2) != y / 2;
  if (y == 0 || x == 1) return 1;
  if (x < 0 && isfinite(x) && !is_whole) return not_a_number<T>();
  Doubled<T> logarithm = doubled_log(size);
  logarithm.high = with_log_limits(size, logarithm.high);
  const T result = size == 1 ? 1 : doubled_exp(logarithm * y);
  return is_odd ? copysign(result, x) : result;
}

}  // namespace math

namespace exponential = math;  // its name in release 0.1.0

}  // namespace anygfx
