// Trigonometric functions and their inverses. The hardware's sine has no relative error bound, so none uses it.

#include "anygfx/thread/coefficients.h"

namespace anygfx {
namespace math {

// An angle of quadrant π/2 + rest, where |rest| is at most about π/4. Only the quadrant's lowest two bits count.
template <class T> struct ReducedAngle {
  T rest;
  u32 quadrant;
};

// A word of 2/π, whose first bit has the weight 2^-place.
template <class Bits> ANYGFX_FUNCTION Bits two_over_pi_bits(int place) {
  const int index = (place + 63) / 64, shift = (place + 63) % 64;
  const u64 word = two_over_pi_word(index) << shift | two_over_pi_word(index + 1) >> 1 >> (63 - shift);
  return Bits(word >> (64 - 8 * sizeof(Bits)));
}

// Payne and Hanek's reduction. With x = mantissa 2^exponent, the bits of 2/π above 2^(1 - exponent) add only
// whole turns, so three words from there on give the quadrant and the rest in fixed point.
template <class T> ANYGFX_OUT_OF_LINE ReducedAngle<T> reduce_huge_angle(T x) {
  using F = Format<T>;
  using Bits = typename F::Bits;
  constexpr int Width = F::WIDTH, Half = Width / 2;
  constexpr Bits Implicit = Bits(1) << F::FRACTION, LowerHalf = (Bits(1) << Half) - 1;
  if (isinf(x)) return {not_a_number<T>(), 0};

  const Bits mantissa = bits_of(x) % Implicit + Implicit;
  const int place = int(bits_of(magnitude(x)) >> F::FRACTION) - F::BIAS - F::FRACTION - 1;
  const Bits middle = two_over_pi_bits<Bits>(place + Width);
  const Bits carried = multiply_high(mantissa, two_over_pi_bits<Bits>(place + 2 * Width));
  const Bits low = mantissa * middle + carried;
  const Bits high = mantissa * two_over_pi_bits<Bits>(place) + multiply_high(mantissa, middle) + Bits(low < carried);

  // Read as a signed number, the fraction counts from the nearest quadrant. Half words convert exactly.
  const Bits upper = high << 2 | low >> (Width - 2), lower = low << 2;
  const u32 quadrant = (high >> (Width - 2)) + (upper >> (Width - 1));
  const T unit = two_to_the<T>(-Half);
  Doubled<T> fraction{i32(typename F::SignedBits(upper) >> Half) * unit, 0};
  fraction = fraction + Doubled<T>{u32(upper & LowerHalf) * (unit * unit), 0};
  fraction = fraction + Doubled<T>{T(lower) * two_to_the<T>(-2 * Width), 0};
  const T rest = (fraction * half_pi<T>()).rounded();
  return x < 0 ? ReducedAngle<T>{-rest, 0 - quadrant} : ReducedAngle<T>{rest, quadrant};
}

template <class T> ANYGFX_FUNCTION ReducedAngle<T> reduce_angle(T x) {
  const T biased = fma(x, 1 / half_pi<T>().rounded(), rounding_bias<T>()), k = biased - rounding_bias<T>();
  const T rest = fma(-k, half_pi_remainder<T>(), fma(-k, half_pi<T>().low, fma(-k, half_pi<T>().high, x)));
  ReducedAngle<T> angle{rest, u32(bits_of(biased))};
  if (__builtin_expect(magnitude(x) > two_to_the<T>(Format<T>::WIDTH / 2), false)) angle = reduce_huge_angle(x);
  return angle;
}

// The angle π x, for a finite x.
template <class T> ANYGFX_FUNCTION ReducedAngle<T> reduce_half_turns(T x) {
  const T quarter_turns = 4 * (x / 2 - trunc(x / 2)), k = rint(quarter_turns);
  return {(half_pi<T>() * (magnitude(x) < T(0.25) ? 2 * x : quarter_turns - k)).rounded(), u32(int(k))};
}

// For a reduced angle. The rounded product is never -0, which keeps the sign of a zero.
template <class T> ANYGFX_FUNCTION T reduced_sin(T r) {
  return fma(r, rounded_product(r * r, sin_polynomial(r * r)), r);
}
template <class T> ANYGFX_FUNCTION T reduced_cos(T r) { return fma(r * r, cos_polynomial(r * r), T(1)); }

template <class T> ANYGFX_FUNCTION T sin(ReducedAngle<T> angle) {
  const T sine = reduced_sin(angle.rest), cosine = reduced_cos(angle.rest), result = angle.quadrant & 1 ? cosine : sine;
  return angle.quadrant & 2 ? -result : result;
}

template <class T> ANYGFX_FUNCTION T cos(ReducedAngle<T> angle) {
  return sin(ReducedAngle<T>{angle.rest, angle.quadrant + 1});
}

template <class T> ANYGFX_FUNCTION T tan(ReducedAngle<T> angle) {
  const T sine = reduced_sin(angle.rest), cosine = reduced_cos(angle.rest);
  return (angle.quadrant & 1 ? -cosine : sine) / (angle.quadrant & 1 ? sine : cosine);
}

template <class T> ANYGFX_FUNCTION T sin(T x) { return sin(reduce_angle(x)); }
template <class T> ANYGFX_FUNCTION T cos(T x) { return cos(reduce_angle(x)); }
template <class T> ANYGFX_FUNCTION T tan(T x) { return tan(reduce_angle(x)); }

// ---- Inverses

// quadrants π/2 + angle
template <class T> ANYGFX_FUNCTION T plus_quadrants(T quadrants, T angle) {
  return fma(quadrants, half_pi<T>().high, fma(quadrants, half_pi<T>().low, angle));
}

// asin a up to 1/2, and half of acos a beyond, which is asin √((1 - a) / 2).
template <class T> ANYGFX_FUNCTION T reduced_asin(T a) {
  const T z = a > T(0.5) ? fma(a, T(-0.5), T(0.5)) : a * a, s = a > T(0.5) ? sqrt(z) : a;
  return fma(s * z, asin_polynomial(z), s);
}

template <class T> ANYGFX_FUNCTION T asin(T x) {
  const T angle = reduced_asin(magnitude(x));
  return copysign(magnitude(x) > T(0.5) ? fma(T(-2), angle, half_pi<T>().high) + half_pi<T>().low : angle, x);
}

template <class T> ANYGFX_FUNCTION T acos(T x) {
  const T angle = copysign(reduced_asin(magnitude(x)), x);
  return magnitude(x) > T(0.5) ? plus_quadrants(T(x < 0 ? 2 : 0), 2 * angle) : plus_quadrants(T(1), -angle);
}

template <class T> ANYGFX_FUNCTION T atan2(T y, T x) {
  const T rise = magnitude(y), run = magnitude(x);
  const bool is_steep = rise > run, is_left = signbit(x);
  T slope = (is_steep ? run : rise) / (is_steep ? rise : run);
  if (rise == run) slope = rise == 0 ? 0 : 1;  // zeros and infinities have no quotient
  const T z = slope * slope, angle = fma(slope * z, atan_polynomial(z), slope);
  return copysign(plus_quadrants(T(is_steep ? 1 : is_left ? 2 : 0), is_steep == is_left ? angle : -angle), y);
}

template <class T> ANYGFX_FUNCTION T atan(T x) { return atan2(x, T(1)); }

}  // namespace math
}  // namespace anygfx
