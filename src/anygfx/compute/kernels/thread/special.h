// The error function, the gamma function and their relatives.

#include "anygfx/thread/exponential.h"
#include "anygfx/thread/trigonometric.h"

namespace anygfx {
namespace math {

template <class T> ANYGFX_FUNCTION T erfc(T x) {
  const T a = fmin(magnitude(x), T(is_single<T> ? 10.5 : 27.5));  // beyond this it rounds to 0
  const T scaled = erfc_polynomial(a / (a + (is_single<T> ? 2 : 4)) - T(0.5));
  const T tail = doubled_exp(Doubled<T>{a, 0} * -a) * (scaled / fma(T(2), a, T(1)));
  return x < 0 ? 2 - tail : x > 0 ? tail : 1 + x;
}

template <class T> ANYGFX_FUNCTION T erf(T x) {
  const T a = magnitude(x), near = fma(a, erf_polynomial(a * a), a);
  T tail;
  if constexpr (is_single<T>) tail = native_exp2(erf_tail_polynomial(fmin(a, T(4)) - 1));
  else tail = erfc(a);
  return copysign(a >= 1 ? 1 - tail : near, x);
}

// Halley's method, from an estimate that is good to four digits.
template <class T> ANYGFX_FUNCTION T erfinv(T x) {
  const T a = magnitude(x);
  if (!(a < 1)) return a == 1 ? x * infinity<T>() : not_a_number<T>();
  const T slope_at_0 = T(0.88622692545275801);  // √π / 2
  if (a < T(0x1p-30)) return x * slope_at_0;
  T root = a * erfinv_polynomial(sqrt(-log(f32(fma(-a, a, T(1))))) - 3);
  ANYGFX_NO_UNROLL for (int step = 0; step < (is_single<T> ? 1 : 2); ++step) {
    const T residual = a < T(0.75) ? fma(root, erf_polynomial(root * root), root - a) : (1 - a) - erfc(root);
    const T newton = residual * exp(root * root) * slope_at_0;
    root -= newton / fma(root, newton, T(1));
  }
  return copysign(root, x);
}

// lgamma and digamma have a polynomial between 1 and 3, which a recurrence reaches, and Stirling's series from 8 on.

template <class T> ANYGFX_FUNCTION T lgamma_of_positive(T x) {
  if (x >= 8) {
    const T inverse = fast_reciprocal(x);
    return fma(x - T(0.5), log(x) - 1, fma(inverse, stirling_polynomial(inverse * inverse), T(0.41893853320467274)));
  }
  if (x < 1) return fma(x * (x - 1), lgamma_polynomial(x - 1), -log(x));
  T product = 1;
  while (x > 3) product *= --x;
  return fma((x - 1) * (x - 2), lgamma_polynomial(x - 2), log(product));
}

template <class T> ANYGFX_FUNCTION T lgamma(T x) {
  if (!isfinite(x)) return x * x;
  const T positive = lgamma_of_positive(x < 0 ? 1 - x : x);
  if (!(x < 0)) return positive;
  if (x == floor(x)) return infinity<T>();
  return -log(magnitude(sin(reduce_half_turns(x))) / (2 * half_pi<T>().rounded())) - positive;
}

template <class T> ANYGFX_FUNCTION T digamma_of_positive(T x) {
  if (x >= 8) {
    const T inverse = fast_reciprocal(x);
    return fma(-inverse, fma(inverse, digamma_tail_polynomial(inverse * inverse), T(0.5)), log(x));
  }
  T sum = 0;
  if (x < 1) sum = -1 / x, x += 1;
  while (x > 3) sum += 1 / --x;
  return fma((x - digamma_root<T>().high) - digamma_root<T>().low, digamma_polynomial(x - 2), sum);
}

// The derivative of lgamma. As in SciPy and PyTorch, a zero gives the limit from its side, and other poles give NaN.
template <class T> ANYGFX_FUNCTION T digamma(T x) {
  const T positive = digamma_of_positive(x < 0 ? 1 - x : x);
  if (!(x < 0)) return positive;
  return x == floor(x) ? not_a_number<T>() : positive - 2 * half_pi<T>().rounded() / tan(reduce_half_turns(x));
}

}  // namespace math
}  // namespace anygfx
