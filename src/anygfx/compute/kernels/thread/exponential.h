// exp, log and pow for f32 and f64, since kernels link no math library. Each works in its own precision:
// most Radeons do f64 at a sixteenth of the speed, or less.

#include "anygfx/platform/intrinsics.h"
#include "anygfx/platform/numeric.h"

namespace anygfx {
namespace exponential {

template <class T> struct Format;
template <> struct Format<f32> {
  using Bits = u32;
  static constexpr int FRACTION = 23, BIAS = 127, EXP_TERMS = 8, LOG_TERMS = 6;
  static constexpr f32 LN2_LOW = -0x1.05c61p-29f;
};
template <> struct Format<f64> {
  using Bits = u64;
  static constexpr int FRACTION = 52, BIAS = 1023, EXP_TERMS = 14, LOG_TERMS = 12;
  static constexpr f64 LN2_LOW = 0x1.abc9e3b39803fp-56;
};

constexpr f64 LN2 = 0x1.62e42fefa39efp-1, ROOT_2 = 0x1.6a09e667f3bcdp0;

template <class T> ANYGFX_FUNCTION T infinity() { return T(bit_cast<f32>(0x7F800000)); }
template <class T> ANYGFX_FUNCTION T not_a_number() { return T(bit_cast<f32>(0x7FC00000)); }

template <class T> ANYGFX_FUNCTION T two_to_the(int exponent) {
  return bit_cast<T>(typename Format<T>::Bits(exponent + Format<T>::BIAS) << Format<T>::FRACTION);
}

// A number of twice the precision, as a sum. A power multiplies its logarithm's error by up to 700.
template <class T> struct Doubled {
  T high, low;
};

// `a` must be zero, or at least as large as `b`.
template <class T> ANYGFX_FUNCTION Doubled<T> operator+(Doubled<T> a, Doubled<T> b) {
  const T high = a.high + b.high;
  return {high, (b.high - (high - a.high)) + (a.low + b.low)};
}

template <class T> ANYGFX_FUNCTION Doubled<T> operator*(Doubled<T> a, Doubled<T> b) {
  const T high = fused_multiply_add(a.high, b.high, T(0));  // a plain product could be fused into a later sum
  return {high, fused_multiply_add(a.high, b.high, -high) + (a.high * b.low + a.low * b.high)};
}

template <class T> ANYGFX_FUNCTION Doubled<T> quotient(T a, Doubled<T> b) {
  const T high = a / b.high;
  return {high, (fused_multiply_add(-high, b.high, a) - high * b.low) / b.high};
}

// For finite x above 0. With x = m * 2^e and s = (m - 1) / (m + 1), log m = 2 (s + s^3 / 3 + s^5 / 5 + ...).
template <class T> ANYGFX_FUNCTION Doubled<T> doubled_log(T x) {
  using F = Format<T>;
  const int boost = x < two_to_the<T>(1 - F::BIAS) ? F::FRACTION : 0;
  const auto bits = bit_cast<typename F::Bits>(x * two_to_the<T>(boost));
  const auto field = bits >> F::FRACTION;
  T m = bit_cast<T>(bits - ((field - F::BIAS) << F::FRACTION)), e = int(field) - F::BIAS - boost;
  if (m > T(ROOT_2)) m /= 2, e += 1;

  const Doubled<T> s = quotient(m - 1, Doubled<T>{2, 0} + Doubled<T>{m - 1, 0}), square = s * s;
  T tail = 0;
  ANYGFX_UNROLL for (int term = F::LOG_TERMS; term >= 2; --term) tail = (tail + T(1) / (2 * term + 1)) * square.high;
  const Doubled<T> series = s + s * square * (quotient(T(1), Doubled<T>{3, 0}) + Doubled<T>{tail, 0});
  return Doubled<T>{e, 0} * Doubled<T>{T(LN2), F::LN2_LOW} + Doubled<T>{2 * series.high, 2 * series.low};
}

// With x = k log 2 + r, Taylor's series for exp r.
template <class T> ANYGFX_FUNCTION T doubled_exp(Doubled<T> x) {
  using F = Format<T>;
  if (!(magnitude(x.high) < T((F::BIAS + 2 * F::FRACTION) * LN2))) return x.high < 0 ? 0 : x.high * infinity<T>();
  const T k = round_down(x.high * T(1 / LN2) + T(0.5));
  const T r = fused_multiply_add(-k, T(LN2), x.high) + (x.low - k * F::LN2_LOW);
  T sum = 1;
  ANYGFX_UNROLL for (int term = F::EXP_TERMS; term >= 2; --term) sum = fused_multiply_add(sum, r * (T(1) / term), T(1));
  // Two factors, since 2^k itself may be out of range.
  return fused_multiply_add(sum, r, T(1)) * two_to_the<T>(int(k) / 2) * two_to_the<T>(int(k) - int(k) / 2);
}

template <class T> ANYGFX_FUNCTION bool is_ordinary(T x) { return x > 0 && x < infinity<T>(); }

template <class T> ANYGFX_FUNCTION T exp(T x) { return doubled_exp(Doubled<T>{x, 0}); }

template <class T> ANYGFX_FUNCTION T log(T x) {
  if (!is_ordinary(x)) return x == 0 ? -infinity<T>() : x > 0 ? x : not_a_number<T>();
  const Doubled<T> result = doubled_log(x);
  return result.high + result.low;
}

// The special cases are C's.
template <class T> ANYGFX_FUNCTION T pow(T x, T y) {
  const T size = magnitude(x);
  const bool is_whole = round_down(y) == y, is_odd = is_whole && round_down(y / 2) != y / 2;
  if (y == 0 || x == 1) return 1;
  if (x < 0 && size < infinity<T>() && !is_whole) return not_a_number<T>();
  const Doubled<T> logarithm = is_ordinary(size) ? doubled_log(size) : Doubled<T>{log(size), 0};
  const T result = size == 1 ? 1 : doubled_exp(logarithm * Doubled<T>{y, 0});
  return is_odd ? with_sign_of(result, x) : result;
}

}  // namespace exponential
}  // namespace anygfx
