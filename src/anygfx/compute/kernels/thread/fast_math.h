// Short f32 functions, for results that will be rounded to 16 bits. Denormals count as zero.

#include "anygfx/thread/coefficients.h"

namespace anygfx {
namespace math {

template <class T> ANYGFX_FUNCTION T fast_exp(T x) { return native_exp2(x * log2_e<f32>().high); }

// A divisor beyond 2^126 counts as infinite.
template <class T> ANYGFX_FUNCTION T fast_divide(T a, T b) { return a * fast_reciprocal(b); }

template <class T> ANYGFX_FUNCTION T fast_sigmoid(T x) { return native_reciprocal(1 + fast_exp(-x)); }

// Near 0 the difference has lost its digits, and x itself is closer.
template <class T> ANYGFX_FUNCTION T fast_tanh(T x) {
  const T far = fma(T(-2), native_reciprocal(1 + native_exp2(x * (2 * log2_e<f32>().high))), T(1));
  return magnitude(x) < T(0x1p-7) ? x : far;
}

// x / √(x^2 + 2^p(x^2)) has erf's sign and both its limits by its form. GELU needs that, as it adds 1 to the result.
template <class T> ANYGFX_FUNCTION T fast_erf(T x) {
  const T bounded = clamp(x, -4, 4);
  return bounded * native_rsqrt(fma(bounded, bounded, native_exp2(fast_erf_polynomial(x * x))));
}

}  // namespace math
}  // namespace anygfx
