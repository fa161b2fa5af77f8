// Hyperbolic functions and their inverses.

#include "anygfx/thread/exponential.h"

namespace anygfx {
namespace math {

template <class T> ANYGFX_FUNCTION T half_exp(T x) { return doubled_exp(Doubled<T>{x, 0}, -1); }

template <class T> ANYGFX_FUNCTION T sinh(T x) {
  const T a = magnitude(x), z = a * a, half = half_exp(a);
  return copysign(a < 1 ? fma(a * z, sinh_polynomial(z), a) : fma(T(-0.25), fast_reciprocal(half), half), x);
}

template <class T> ANYGFX_FUNCTION T cosh(T x) {
  const T half = half_exp(magnitude(x));
  return fma(T(0.25), fast_reciprocal(half), half);
}

template <class T> ANYGFX_FUNCTION T tanh(T x) {
  const T a = magnitude(x), z = a * a;
  T growth;  // e^2a, whose error matters less as it grows
  if constexpr (is_single<T>) growth = native_exp2(a * (2 * log2_e<T>().high));
  else growth = exp(2 * a);
  const T near = fma(a * z, tanh_polynomial(z), a), far = fma(T(-2), fast_reciprocal(growth + 1), T(1));
  return copysign(a < T(0.625) ? near : far, x);
}

// From 2^28 on, asinh x and acosh x are log 2x to the last bit, and x^2 may overflow.
template <class T> ANYGFX_FUNCTION T asinh(T x) {
  const T a = magnitude(x);
  if (a > T(0x1p28)) return copysign(log(a) + ln2<T>().rounded(), x);
  return copysign(log1p(fma(a, a / (1 + sqrt(fma(a, a, T(1)))), a)), x);
}

template <class T> ANYGFX_FUNCTION T acosh(T x) {
  if (x > T(0x1p28)) return log(x) + ln2<T>().rounded();
  const T excess = x - 1;
  return x < 1 ? not_a_number<T>() : log1p(excess + sqrt(fma(excess, excess, 2 * excess)));
}

template <class T> ANYGFX_FUNCTION T atanh(T x) {
  const T a = magnitude(x);
  return a > 1 ? not_a_number<T>() : copysign(T(0.5) * log1p(2 * fma(a, a / (1 - a), a)), x);
}

}  // namespace math
}  // namespace anygfx
