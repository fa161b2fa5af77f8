// HIP's and CUDA's 16-bit floats, alone and in pairs. Each operation is done in f32 and rounded.
// Operators and intrinsics are found through their arguments, so they take no global name.

#include "anygfx/thread/math.h"

namespace anygfx {
namespace builtins {

template <class Stored> struct Narrow {
  Stored stored;

  Narrow() = default;
  template <class T, class = decltype(f32(T()))> ANYGFX_FUNCTION Narrow(T x) {
    if constexpr (is_same<T, f64>) stored = convert<Stored>(x);
    else stored = convert<Stored>(f32(x));
  }
  ANYGFX_FUNCTION operator f32() const { return convert<f32>(stored); }
};

template <class Stored> struct alignas(4) NarrowPair { Narrow<Stored> x, y; };

#if defined(__HIPCC_RTC__) || defined(__CUDACC_RTC__)
using Float2 = float2;
#else
struct alignas(8) Float2 { f32 x, y; };
struct alignas(16) Float4 { f32 x, y, z, w; };
#endif

#ifdef __HIPCC_RTC__
using Half = __half;
#else
using Half = Narrow<f16>;
#endif
using HalfPair = NarrowPair<f16>;
using Bfloat = Narrow<bf16>;
using BfloatPair = NarrowPair<bf16>;

#define ANYGFX_NARROW template <class S> ANYGFX_FUNCTION

// Comparisons, and arithmetic with other types, convert to f32 by themselves.
#define ANYGFX_OPERATOR(sign)                                                                                    \
  ANYGFX_NARROW Narrow<S> operator sign(Narrow<S> a, Narrow<S> b) { return f32(a) sign f32(b); }                 \
  ANYGFX_NARROW NarrowPair<S> operator sign(NarrowPair<S> a, NarrowPair<S> b) {                                  \
    return {a.x sign b.x, a.y sign b.y};                                                                         \
  }                                                                                                              \
  ANYGFX_NARROW NarrowPair<S>& operator sign##=(NarrowPair<S>& a, NarrowPair<S> b) { return a = a sign b; }      \
  template <class S, class T> ANYGFX_FUNCTION Narrow<S>& operator sign##=(Narrow<S>& a, T b) { return a = a sign b; }
ANYGFX_OPERATOR(+)
ANYGFX_OPERATOR(-)
ANYGFX_OPERATOR(*)
ANYGFX_OPERATOR(/)
ANYGFX_NARROW Narrow<S> operator-(Narrow<S> a) { return -f32(a); }
ANYGFX_NARROW NarrowPair<S> operator-(NarrowPair<S> a) { return {-a.x, -a.y}; }
ANYGFX_NARROW bool operator==(NarrowPair<S> a, NarrowPair<S> b) { return a.x == b.x && a.y == b.y; }
ANYGFX_NARROW bool operator!=(NarrowPair<S> a, NarrowPair<S> b) { return !(a == b); }

// Only an intrinsic's first argument decides its type. The others are converted.
template <class T> struct Converted { using Type = T; };
template <class S> using Operand = typename Converted<Narrow<S>>::Type;

#define ANYGFX_UNARY(name, paired, result)                                    \
  ANYGFX_NARROW Narrow<S> name(Narrow<S> first) {                             \
    const f32 a = first;                                                      \
    return result;                                                            \
  }                                                                           \
  ANYGFX_NARROW NarrowPair<S> paired(NarrowPair<S> a) { return {name(a.x), name(a.y)}; }
ANYGFX_UNARY(__hneg, __hneg2, -a)
ANYGFX_UNARY(__habs, __habs2, math::fabs(a))
ANYGFX_UNARY(hrcp, h2rcp, 1 / a)
ANYGFX_UNARY(hsqrt, h2sqrt, math::sqrt(a))
ANYGFX_UNARY(hrsqrt, h2rsqrt, math::rsqrt(a))
ANYGFX_UNARY(hexp, h2exp, math::exp(a))
ANYGFX_UNARY(hexp2, h2exp2, math::exp2(a))
ANYGFX_UNARY(hexp10, h2exp10, math::exp10(a))
ANYGFX_UNARY(hlog, h2log, math::log(a))
ANYGFX_UNARY(hlog2, h2log2, math::log2(a))
ANYGFX_UNARY(hlog10, h2log10, math::log10(a))
ANYGFX_UNARY(hsin, h2sin, math::sin(a))
ANYGFX_UNARY(hcos, h2cos, math::cos(a))
ANYGFX_UNARY(htanh, h2tanh, math::tanh(a))
ANYGFX_UNARY(hfloor, h2floor, math::floor(a))
ANYGFX_UNARY(hceil, h2ceil, math::ceil(a))
ANYGFX_UNARY(htrunc, h2trunc, math::trunc(a))
ANYGFX_UNARY(hrint, h2rint, math::rint(a))

#define ANYGFX_BINARY(Result, name, paired, result)                           \
  ANYGFX_NARROW Result name(Narrow<S> first, Operand<S> second) {             \
    const f32 a = first, b = second;                                          \
    return result;                                                            \
  }                                                                           \
  ANYGFX_NARROW NarrowPair<S> paired(NarrowPair<S> a, NarrowPair<S> b) { return {name(a.x, b.x), name(a.y, b.y)}; }
ANYGFX_BINARY(Narrow<S>, __hadd, __hadd2, a + b)
ANYGFX_BINARY(Narrow<S>, __hsub, __hsub2, a - b)
ANYGFX_BINARY(Narrow<S>, __hmul, __hmul2, a * b)
ANYGFX_BINARY(Narrow<S>, __hdiv, __h2div, a / b)
ANYGFX_BINARY(Narrow<S>, __hmin, __hmin2, math::fmin(a, b))
ANYGFX_BINARY(Narrow<S>, __hmax, __hmax2, math::fmax(a, b))
ANYGFX_BINARY(bool, __heq, __heq2, a == b)
ANYGFX_BINARY(bool, __hne, __hne2, a < b || a > b)
ANYGFX_BINARY(bool, __hlt, __hlt2, a < b)
ANYGFX_BINARY(bool, __hle, __hle2, a <= b)
ANYGFX_BINARY(bool, __hgt, __hgt2, a > b)
ANYGFX_BINARY(bool, __hge, __hge2, a >= b)

ANYGFX_NARROW bool __hisnan(Narrow<S> a) { return math::isnan(f32(a)); }
ANYGFX_NARROW int __hisinf(Narrow<S> a) { return !math::isinf(f32(a)) ? 0 : a < 0 ? -1 : 1; }

ANYGFX_NARROW Narrow<S> __hfma(Narrow<S> a, Operand<S> b, Operand<S> c) { return math::fma<f32>(a, b, c); }
ANYGFX_NARROW NarrowPair<S> __hfma2(NarrowPair<S> a, NarrowPair<S> b, NarrowPair<S> c) {
  return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)};
}

ANYGFX_NARROW f32 __low2float(NarrowPair<S> a) { return a.x; }
ANYGFX_NARROW f32 __high2float(NarrowPair<S> a) { return a.y; }
ANYGFX_NARROW NarrowPair<S> __lowhigh2highlow(NarrowPair<S> a) { return {a.y, a.x}; }

#undef ANYGFX_NARROW
#undef ANYGFX_OPERATOR
#undef ANYGFX_UNARY
#undef ANYGFX_BINARY

}  // namespace builtins
}  // namespace anygfx
