// What each element-wise function does to one element, with NumPy's results at the edges.
// Operands arrive widened to at least 32 bits; narrow integers wrap when the result is stored.

#include "anygfx/thread/exponential.h"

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
  if constexpr (is_complex<T>) {
    const auto re = magnitude(a.re), im = magnitude(a.im);
    const auto infinity = exponential::infinity<typename T::Real>();
    return re == infinity || im == infinity ? infinity : magnitude(a);  // even beside a NaN
  } else {
    return magnitude(a);
  }
}

ANYGFX_UNARY(conjugate) { return conjugate_if<true>(a); }
ANYGFX_UNARY(sqrt) { return square_root(a); }

ANYGFX_UNARY(exp) { return exponential::exp(a); }
ANYGFX_UNARY(log) { return exponential::log(a); }

ANYGFX_UNARY(floor) {
  if constexpr (is_float<T>) return round_down(a);
  else return a;
}

ANYGFX_UNARY(ceil) {
  if constexpr (is_float<T>) return -round_down(-a);
  else return a;
}

ANYGFX_BINARY(add) { return T(wrapping(a) + wrapping(b)); }
ANYGFX_BINARY(multiply) { return T(wrapping(a) * wrapping(b)); }

ANYGFX_UNARY(square) { return multiply(a, a); }

ANYGFX_BINARY(power) {
  if constexpr (is_float<T>) {
    return exponential::pow(a, b);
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

// C's fmod, by long division in base 2, where every step is exact.
template <class T> ANYGFX_FUNCTION T truncated_remainder(T a, T b) {
  T left = magnitude(a), step = magnitude(b);
  if (!(step > 0) || left - left != 0) return exponential::not_a_number<T>();
  while (step * 2 <= left) step *= 2;
  for (; left >= magnitude(b); step /= 2) left -= left >= step ? step : 0;
  return with_sign_of(left, a);
}

template <class T> struct Division { T quotient, remainder; };

// The quotient rounds down, so the remainder has the divisor's sign. Integers divided by 0 give 0.
template <class T> ANYGFX_FUNCTION Division<T> floored(T a, T b) {
  if constexpr (is_float<T>) {
    T remainder = truncated_remainder(a, b), quotient = (a - remainder) / b;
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
