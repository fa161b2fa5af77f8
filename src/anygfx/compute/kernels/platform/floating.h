// The floating-point instructions that the math library is built on, which AMD and NVIDIA spell differently.
// The `native_` ones are approximate, to 1 ulp on AMD and 2 on NVIDIA, and take denormals for zero, in and out.

#include "anygfx/platform/platform.h"

// For a long path that is seldom taken, so that an unrolled loop holds one copy of it.
#define ANYGFX_OUT_OF_LINE static __device__ __attribute__((noinline))

namespace anygfx {
namespace math {

#if ANYGFX_AMD

constexpr bool NATIVE_LOG2_IS_ACCURATE_NEAR_1 = true;
constexpr bool SQUARE_ROOT_IS_NATIVE = __clang_major__ < 18;

ANYGFX_FUNCTION f32 native_exp2(f32 x) { return __builtin_amdgcn_exp2f(x); }
ANYGFX_FUNCTION f32 native_log2(f32 x) { return __builtin_amdgcn_logf(x); }
ANYGFX_FUNCTION f32 native_reciprocal(f32 x) { return __builtin_amdgcn_rcpf(x); }
ANYGFX_FUNCTION f32 native_rsqrt(f32 x) { return __builtin_amdgcn_rsqf(x); }

// A NaN gives one of the bounds.
ANYGFX_FUNCTION f32 clamp(f32 x, f32 low, f32 high) { return __builtin_amdgcn_fmed3f(x, low, high); }

ANYGFX_FUNCTION f32 fmin(f32 a, f32 b) { return __builtin_fminf(a, b); }
ANYGFX_FUNCTION f64 fmin(f64 a, f64 b) { return __builtin_fmin(a, b); }
ANYGFX_FUNCTION f32 fmax(f32 a, f32 b) { return __builtin_fmaxf(a, b); }
ANYGFX_FUNCTION f64 fmax(f64 a, f64 b) { return __builtin_fmax(a, b); }
ANYGFX_FUNCTION f32 trunc(f32 x) { return __builtin_truncf(x); }
ANYGFX_FUNCTION f64 trunc(f64 x) { return __builtin_trunc(x); }
ANYGFX_FUNCTION f32 rint(f32 x) { return __builtin_rintf(x); }
ANYGFX_FUNCTION f64 rint(f64 x) { return __builtin_rint(x); }
ANYGFX_FUNCTION f32 ldexp(f32 x, int exponent) { return __builtin_amdgcn_ldexpf(x, exponent); }
ANYGFX_FUNCTION f64 ldexp(f64 x, int exponent) { return __builtin_amdgcn_ldexp(x, exponent); }
ANYGFX_FUNCTION f32 frexp(f32 x, int* exponent) {
  *exponent = __builtin_amdgcn_frexp_expf(x);
  return __builtin_amdgcn_frexp_mantf(x);
}
ANYGFX_FUNCTION f64 frexp(f64 x, int* exponent) {
  *exponent = __builtin_amdgcn_frexp_exp(x);
  return __builtin_amdgcn_frexp_mant(x);
}

#else

// Between 1/2 and 2 its error is 2^-22 whatever the result's size.
constexpr bool NATIVE_LOG2_IS_ACCURATE_NEAR_1 = false;
constexpr bool SQUARE_ROOT_IS_NATIVE = false;

#define ANYGFX_NATIVE(name, instruction)                             \
  ANYGFX_FUNCTION f32 name(f32 x) {                                  \
    asm(instruction ".approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x));   \
    return x;                                                        \
  }
ANYGFX_NATIVE(native_exp2, "ex2")
ANYGFX_NATIVE(native_log2, "lg2")
ANYGFX_NATIVE(native_reciprocal, "rcp")
ANYGFX_NATIVE(native_rsqrt, "rsqrt")
#undef ANYGFX_NATIVE

ANYGFX_FUNCTION f32 clamp(f32 x, f32 low, f32 high) { return fminf(fmaxf(x, low), high); }

ANYGFX_FUNCTION f32 fmin(f32 a, f32 b) { return fminf(a, b); }
ANYGFX_FUNCTION f64 fmin(f64 a, f64 b) { return ::fmin(a, b); }
ANYGFX_FUNCTION f32 fmax(f32 a, f32 b) { return fmaxf(a, b); }
ANYGFX_FUNCTION f64 fmax(f64 a, f64 b) { return ::fmax(a, b); }
ANYGFX_FUNCTION f32 trunc(f32 x) { return truncf(x); }
ANYGFX_FUNCTION f64 trunc(f64 x) { return ::trunc(x); }
ANYGFX_FUNCTION f32 rint(f32 x) { return rintf(x); }
ANYGFX_FUNCTION f64 rint(f64 x) { return ::rint(x); }
ANYGFX_FUNCTION f32 ldexp(f32 x, int exponent) { return ldexpf(x, exponent); }
ANYGFX_FUNCTION f64 ldexp(f64 x, int exponent) { return ::ldexp(x, exponent); }
ANYGFX_FUNCTION f32 frexp(f32 x, int* exponent) { return frexpf(x, exponent); }
ANYGFX_FUNCTION f64 frexp(f64 x, int* exponent) { return ::frexp(x, exponent); }

#endif

}  // namespace math
}  // namespace anygfx
