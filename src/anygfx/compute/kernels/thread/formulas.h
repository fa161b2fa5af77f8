// What each element-wise function does to one element, with NumPy's results at the edges.
// Operands arrive widened to at least 32 bits; narrow integers wrap when the result is stored.
// complex_formulas.h adds the complex forms of the math library's functions.

#include "anygfx/thread/math.h"

namespace anygfx {
namespace formulas {

template <class T> constexpr bool is_signed = is_same<T, i32> || is_same<T, i64>;

// Signed overflow is undefined, and NumPy wraps.
template <class T> ANYGFX_FUNCTION T wrapping(T x) { return x; }
ANYGFX_FUNCTION u32 wrapping(i32 x) { return x; }
ANYGFX_FUNCTION u64 wrapping(i64 x) { return x; }

template <class T> ANYGFX_FUNCTION bool is_true(T x) { return convert<boolean>(x).byte; }

#define ANYGFX_UNARY(name) template <class T> ANYGFX_FUNCTION auto name(T a)
#define ANYGFX_BINARY(name) template <class T> ANYGFX_FUNCTION auto name(T a, T b)

// ---- Arithmetic

ANYGFX_UNARY(positive) { return a; }

ANYGFX_UNARY(negative) {
  if constexpr (is_complex<T>) return T{-a.re, -a.im};
  else return T(-wrapping(a));
}

ANYGFX_UNARY(absolute) {
  if constexpr (is_complex<T>) return math::hypot(a.re, a.im);
  else return magnitude(a);
}

ANYGFX_UNARY(sign) { return a > 0 ? T(1) : a == 0 ? T(0) : a == a ? T(-1) : a; }

ANYGFX_UNARY(signbit) {
  if constexpr (is_float<T>) return math::signbit(a);
  else return is_signed<T> && a >> (8 * sizeof(T) - 1);
}

ANYGFX_BINARY(add) { return T(wrapping(a) + wrapping(b)); }
ANYGFX_BINARY(multiply) { return T(wrapping(a) * wrapping(b)); }

ANYGFX_UNARY(square) { return multiply(a, a); }

ANYGFX_BINARY(power) {
  if constexpr (is_float<T>) {
    return math::pow(a, b);
  } else {
    T result = 1;
    for (auto bits = wrapping(b); bits; bits /= 2, a = square(a)) result = bits % 2 ? multiply(result, a) : result;
    return result;
  }
}

ANYGFX_BINARY(subtract) {
  if constexpr (is_complex<T>) return T{a.re - b.re, a.im - b.im};
  else return T(wrapping(a) - wrapping(b));
}

ANYGFX_BINARY(divide) {
  if constexpr (is_complex<T>) {
    // Smith's method: dividing by the larger part first keeps the products in range.
    if (b.re == 0 && b.im == 0) return T{a.re / magnitude(b.re), a.im / magnitude(b.re)};
    if (magnitude(b.re) < magnitude(b.im)) a = {a.im, -a.re}, b = {b.im, -b.re};
    const auto ratio = b.im / b.re, scale = b.re + b.im * ratio;
    return T{(a.re + a.im * ratio) / scale, (a.im - a.re * ratio) / scale};
  } else {
    return a / b;
  }
}

// The quotient rounds toward zero, so the remainder has the dividend's sign. Integers divided by 0 give 0.
ANYGFX_BINARY(truncated_divide) {
  if constexpr (is_float<T>) return math::trunc(a / b);
  else return b == 0 ? T(0) : is_signed<T> && b == T(-1) ? negative(a) : a / b;
}

ANYGFX_BINARY(fmod) {
  if constexpr (is_float<T>) return math::fmod(a, b);
  else return b == 0 ? T(0) : subtract(a, multiply(truncated_divide(a, b), b));
}

ANYGFX_UNARY(reciprocal) {
  if constexpr (is_float<T>) return 1 / a;
  else return truncated_divide(T(1), a);
}

ANYGFX_BINARY(gcd) {
  auto divisor = magnitude(a), rest = magnitude(b);
  while (rest != 0) {
    const auto next = divisor % rest;
    divisor = rest, rest = next;
  }
  return T(divisor);
}

template <class T> struct Division { T quotient, remainder; };

// The quotient rounds down, so the remainder has the divisor's sign. Integers divided by 0 give 0.
template <class T> ANYGFX_FUNCTION Division<T> floored(T a, T b) {
  if constexpr (is_float<T>) {
    T remainder = math::fmod(a, b), quotient = (a - remainder) / b;
    if (b == 0) return {a / b, remainder};
    if (remainder == 0) remainder = with_sign_of(T(0), b);
    else if ((b < 0) != (remainder < 0)) remainder += b, quotient -= 1;
    const T whole = round_down(quotient);
    return {quotient == 0 ? with_sign_of(T(0), a / b) : quotient - whole > T(0.5) ? whole + 1 : whole, remainder};
  } else {
    if (b == 0) return {0, 0};
    if (is_signed<T> && b == T(-1)) return {negative(a), 0};
    const T quotient = a / b, remainder = a - quotient * b;
    if (is_signed<T> && remainder != 0 && (remainder ^ b) >> (8 * sizeof(T) - 1)) return {quotient - 1, remainder + b};
    return {quotient, remainder};
  }
}

ANYGFX_BINARY(floor_divide) { return floored(a, b).quotient; }
ANYGFX_BINARY(remainder) { return floored(a, b).remainder; }
ANYGFX_BINARY(minimum) { return a < b || a != a ? a : b; }
ANYGFX_BINARY(maximum) { return a > b || a != a ? a : b; }
ANYGFX_BINARY(fmin) { return a < b || b != b ? a : b; }
ANYGFX_BINARY(fmax) { return a > b || b != b ? a : b; }

// ---- Rounding, which leaves integers as they are

#define ANYGFX_ROUNDING(name)                         \
  ANYGFX_UNARY(name) {                                \
    if constexpr (is_float<T>) return math::name(a);  \
    else return a;                                    \
  }
ANYGFX_ROUNDING(floor)
ANYGFX_ROUNDING(ceil)
ANYGFX_ROUNDING(trunc)
ANYGFX_ROUNDING(rint)
#undef ANYGFX_ROUNDING

// ---- The math library, for floats

using math::exp, math::exp2, math::exp10, math::expm1, math::sigmoid;
using math::log, math::log2, math::log10, math::log1p, math::logaddexp;
using math::sqrt, math::rsqrt, math::cbrt, math::hypot;
using math::sin, math::cos, math::tan, math::asin, math::acos, math::atan, math::atan2;
using math::sinh, math::cosh, math::tanh, math::asinh, math::acosh, math::atanh;
using math::erf, math::erfc, math::erfinv, math::lgamma, math::digamma;
using math::copysign, math::nextafter, math::ldexp;
using math::fast_exp, math::fast_divide, math::fast_reciprocal, math::fast_tanh, math::fast_sigmoid, math::fast_erf;

ANYGFX_UNARY(frexp_exponent) { return math::exponent_of(a); }

ANYGFX_UNARY(frexp_mantissa) {
  int exponent;
  return math::frexp(a, &exponent);
}

// ---- The parts of complex numbers

ANYGFX_BINARY(complex) { return Complex<T>{a, b}; }
ANYGFX_UNARY(conjugate) { return conjugate_if<true>(a); }

ANYGFX_UNARY(real) {
  if constexpr (is_complex<T>) return a.re;
  else return a;
}

ANYGFX_UNARY(imag) {
  if constexpr (is_complex<T>) return a.im;
  else return T(0);
}

ANYGFX_UNARY(angle) { return math::atan2(imag(a), real(a)); }

// ---- Comparisons. No type holds both i64 and u64, so NumPy compares those as they are.

ANYGFX_BINARY(equal) {
  if constexpr (is_complex<T>) return a.re == b.re && a.im == b.im;
  else return a == b;
}
ANYGFX_FUNCTION bool equal(i64 a, u64 b) { return a >= 0 && u64(a) == b; }
ANYGFX_FUNCTION bool equal(u64 a, i64 b) { return equal(b, a); }

ANYGFX_BINARY(less) { return a < b; }
ANYGFX_FUNCTION bool less(i64 a, u64 b) { return a < 0 || u64(a) < b; }
ANYGFX_FUNCTION bool less(u64 a, i64 b) { return b >= 0 && a < u64(b); }

template <class A, class B> ANYGFX_FUNCTION bool not_equal(A a, B b) { return !equal(a, b); }
template <class A, class B> ANYGFX_FUNCTION bool less_equal(A a, B b) { return less(a, b) || equal(a, b); }
template <class A, class B> ANYGFX_FUNCTION bool greater(A a, B b) { return less(b, a); }
template <class A, class B> ANYGFX_FUNCTION bool greater_equal(A a, B b) { return less_equal(b, a); }

ANYGFX_UNARY(isnan) { return !equal(a, a); }
ANYGFX_UNARY(isfinite) { return !is_true(subtract(a, a)); }

ANYGFX_UNARY(isinf) {
  if constexpr (is_complex<T>) return isinf(a.re) || isinf(a.im);
  else return !isfinite(a) && !isnan(a);
}

// ---- Truth and bits

ANYGFX_UNARY(logical_not) { return !is_true(a); }
ANYGFX_BINARY(logical_and) { return is_true(a) && is_true(b); }
ANYGFX_BINARY(logical_or) { return is_true(a) || is_true(b); }
ANYGFX_BINARY(logical_xor) { return is_true(a) != is_true(b); }

ANYGFX_UNARY(invert) { return T(~a); }
ANYGFX_BINARY(bitwise_and) { return T(a & b); }
ANYGFX_BINARY(bitwise_or) { return T(a | b); }
ANYGFX_BINARY(bitwise_xor) { return T(a ^ b); }

// The hardware takes the count modulo the width. NumPy shifts every bit out.
ANYGFX_BINARY(left_shift) { return wrapping(b) < 8 * sizeof(T) ? T(wrapping(a) << b) : T(0); }
ANYGFX_BINARY(right_shift) { return wrapping(b) < 8 * sizeof(T) ? T(a >> b) : T(a >> (8 * sizeof(T) - 1) >> 1); }

template <class T> ANYGFX_FUNCTION T where(u32 condition, T a, T b) {
  if constexpr (is_complex<T>) return {where(condition, a.re, b.re), where(condition, a.im, b.im)};
  else return condition ? a : b;
}

// Turns a negative index, which counts from the end of an axis, into one that counts from the start.
ANYGFX_FUNCTION i64 from_start(i64 index, i64 length) { return index < 0 ? index + length : index; }

#undef ANYGFX_UNARY
#undef ANYGFX_BINARY

}  // namespace formulas
}  // namespace anygfx
