// What HIP's math functions and intrinsics need beyond anygfx::math, and the rules for their arguments' types.

#include "anygfx/thread/math.h"

#if !defined(__HIPCC_RTC__) && !defined(__CUDACC_RTC__)  // those compilers have their own

namespace anygfx {
namespace builtins {

using namespace math;

// Arithmetic's own result type. It exists only for numbers, so that a source's overloads get all other types.
template <class... Types> using Sum = decltype((Types() + ...));
template <class T, class = decltype(f64(T()))> T as_number(T);
template <class... Types> using Common = decltype(as_number(Sum<Types...>()));

// As in <cmath>, integers are computed in f64.
template <class T, class = decltype(T() << 1)> f64 as_real(T, int);
template <class T> auto as_real(T x, ...) -> decltype(x * 1.0f);
template <class... Types> using Real = decltype(as_real(Common<Types...>(), 0));

template <class T> ANYGFX_FUNCTION constexpr T min(T a, T b) {
  if constexpr (is_float<T>) return fmin(a, b);
  else return b < a ? b : a;
}

template <class T> ANYGFX_FUNCTION constexpr T max(T a, T b) {
  if constexpr (is_float<T>) return fmax(a, b);
  else return a < b ? b : a;
}

template <class T> ANYGFX_FUNCTION constexpr T abs(T x) {
  if constexpr (is_float<T>) return fabs(x);
  else return x < 0 ? -x : x;
}

template <class T> ANYGFX_FUNCTION T nearbyint(T x) { return rint(x); }
template <class T> ANYGFX_FUNCTION long lrint(T x) { return long(rint(x)); }
template <class T> ANYGFX_FUNCTION long lround(T x) { return long(round(x)); }
template <class T> ANYGFX_FUNCTION i64 llrint(T x) { return i64(rint(x)); }
template <class T> ANYGFX_FUNCTION i64 llround(T x) { return i64(round(x)); }
template <class T> ANYGFX_FUNCTION T scalbn(T x, int exponent) { return ldexp(x, exponent); }
template <class T> ANYGFX_FUNCTION T fdim(T a, T b) { return a <= b ? 0 : a - b; }
template <class T> ANYGFX_FUNCTION T normcdf(T x) { return erfc(-x * sqrt(T(0.5))) / 2; }

template <class T> ANYGFX_FUNCTION T modf(T x, T* whole) {
  *whole = trunc(x);
  return copysign(isinf(x) ? 0 : x - *whole, x);
}

template <class T> ANYGFX_FUNCTION void sincos(T x, T* sine, T* cosine) {
  const ReducedAngle<T> angle = reduce_angle(x);
  *sine = sin(angle), *cosine = cos(angle);
}

template <class T> ANYGFX_FUNCTION T sinpi(T x) { return sin(reduce_half_turns(x)); }
template <class T> ANYGFX_FUNCTION T cospi(T x) { return cos(reduce_half_turns(x)); }
template <class T> ANYGFX_FUNCTION void sincospi(T x, T* sine, T* cosine) { *sine = sinpi(x), *cosine = cospi(x); }

// ---- Intrinsics

template <class T> ANYGFX_FUNCTION T fast_exp10(T x) { return fast_exp(x * ln10<T>().rounded()); }
template <class T> ANYGFX_FUNCTION T fast_log(T x) { return native_log2(x) * ln2<T>().rounded(); }
template <class T> ANYGFX_FUNCTION T fast_log10(T x) { return fast_log(x) * log10_e<T>().rounded(); }
template <class T> ANYGFX_FUNCTION T fast_pow(T x, T y) { return native_exp2(y * native_log2(x)); }
template <class T> ANYGFX_FUNCTION T saturate(T x) { return fmin(fmax(x, T(0)), T(1)); }
template <class T> ANYGFX_FUNCTION T reciprocal(T x) { return 1 / x; }
template <class T> ANYGFX_FUNCTION T divide(T a, T b) { return a / b; }

// No product is fused with these.
#define ANYGFX_UNFUSED(name, operation)                     \
  template <class T> ANYGFX_FUNCTION T name(T a, T b) {     \
    _Pragma("clang fp contract(off)") return a operation b; \
  }
ANYGFX_UNFUSED(add, +)
ANYGFX_UNFUSED(subtract, -)
ANYGFX_UNFUSED(multiply, *)
#undef ANYGFX_UNFUSED

}  // namespace builtins
}  // namespace anygfx

#endif
