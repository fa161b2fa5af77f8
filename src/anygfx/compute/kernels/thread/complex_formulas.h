// The math library's functions of complex numbers, with the branch cuts and special cases of the array API standard.
// Errors are small beside the result's modulus, and not always beside each of its parts.

#include "anygfx/thread/formulas.h"

namespace anygfx {
namespace formulas {

#define ANYGFX_COMPLEX(name) template <class T> ANYGFX_FUNCTION Complex<T> name(Complex<T> z)

ANYGFX_COMPLEX(swapped) { return {z.im, z.re}; }
ANYGFX_COMPLEX(rint) { return {rint(z.re), rint(z.im)}; }
ANYGFX_COMPLEX(reciprocal) { return divide(Complex<T>{1, 0}, z); }

template <class T> ANYGFX_FUNCTION T larger_part(Complex<T> z) { return math::fmax(magnitude(z.re), magnitude(z.im)); }
template <class T> ANYGFX_FUNCTION Complex<T> times(T factor, Complex<T> z) { return {factor * z.re, factor * z.im}; }

template <class T> ANYGFX_FUNCTION Complex<T> ldexp(Complex<T> z, int exponent) {
  return {ldexp(z.re, exponent), ldexp(z.im, exponent)};
}

// cos angle + i sin angle
template <class T> ANYGFX_FUNCTION Complex<T> cis(T angle) {
  const auto reduced = math::reduce_angle(angle);
  return {math::cos(reduced), math::sin(reduced)};
}

// e^x z, which may be in range where e^x is not.
template <class T> ANYGFX_FUNCTION Complex<T> times_exp(T x, Complex<T> z) {
  const T root = exp(x > 64 ? x / 2 : x);
  return times(x > 64 ? root : 1, times(root, z));
}

ANYGFX_COMPLEX(sign) {
  if (z.re == 0 && z.im == 0) return {0, 0};
  z = ldexp(z, -math::exponent_of(larger_part(z)));
  return {z.re / absolute(z), z.im / absolute(z)};
}

// ---- Exponentials, logarithms and powers

ANYGFX_COMPLEX(exp) {
  if (z.im == 0) return {exp(z.re), z.im};
  if (isinf(z.re) && !isfinite(z.im)) return z.re < 0 ? Complex<T>{0, 0} : Complex<T>{z.re, z.im - z.im};
  return times_exp(z.re, cis(z.im));
}

ANYGFX_COMPLEX(exp2) { return exp(times(math::ln2<T>().rounded(), z)); }
ANYGFX_COMPLEX(sigmoid) { return reciprocal(Complex<T>{1, 0} + exp(negative(z))); }

ANYGFX_COMPLEX(expm1) {
  const Complex<T> power = exp(z);
  if (!(magnitude(z.re) < 1)) return {power.re - 1, power.im};
  const T sine = sin(z.im / 2), versine = 2 * sine * sine, excess = expm1(z.re);
  return {math::fma(excess, 1 - versine, 0 - versine), power.im};  // 0 - 0 makes a zero result positive
}

// log |z|, where |z| itself may overflow, or round to 1.
template <class T> ANYGFX_FUNCTION T log_modulus(Complex<T> z) {
  const T large = larger_part(z), small = math::fmin(magnitude(z.re), magnitude(z.im));
  if (!isfinite(z) || large == 0) return log(absolute(z));
  if (large > T(0.5) && large < 2) return log1p(math::fma(small, small, (large - 1) * (large + 1))) / 2;
  return log(large) + log1p(square(small / large)) / 2;
}

ANYGFX_COMPLEX(log) { return {log_modulus(z), angle(z)}; }
ANYGFX_COMPLEX(log2) { return times(math::log2_e<T>().rounded(), log(z)); }
ANYGFX_COMPLEX(log10) { return times(math::log10_e<T>().rounded(), log(z)); }

ANYGFX_COMPLEX(log1p) {
  const Complex<T> sum{1 + z.re, z.im};
  return {larger_part(z) < T(0.5) ? log1p(math::fma(z.re, 2 + z.re, z.im * z.im)) / 2 : log_modulus(sum), angle(sum)};
}

template <class T> ANYGFX_FUNCTION Complex<T> logaddexp(Complex<T> a, Complex<T> b) {
  const Complex<T> larger = where(a.re < b.re, b, a), smaller = where(a.re < b.re, a, b);
  if (smaller.re == -math::infinity<T>()) return larger;
  return larger + log1p(exp(Complex<T>{a.re == b.re ? 0 : smaller.re - larger.re, smaller.im - larger.im}));
}

ANYGFX_COMPLEX(sqrt) {
  if (isinf(z.im)) return {magnitude(z.im), z.im};
  if (z.re == 0 && z.im == 0) return {0, z.im};
  const int half_exponent = math::exponent_of(larger_part(z)) / 2;
  const Complex<T> near_1 = ldexp(z, -2 * half_exponent);
  const T large = ldexp(sqrt((magnitude(near_1.re) + absolute(near_1)) / 2), half_exponent), small = z.im / (2 * large);
  return z.re < 0 ? Complex<T>{magnitude(small), copysign(large, z.im)} : Complex<T>{large, small};
}

ANYGFX_COMPLEX(rsqrt) { return reciprocal(sqrt(z)); }

// As in NumPy, a small whole exponent multiplies, which is exact where it can be.
template <class T> ANYGFX_FUNCTION Complex<T> power(Complex<T> z, Complex<T> w) {
  if (w.re == 0 && w.im == 0) return {1, 0};
  if (z.re == 0 && z.im == 0) return w.re > 0 ? Complex<T>{0, 0} : times(math::not_a_number<T>(), z);
  if (w.im != 0 || w.re != trunc(w.re) || magnitude(w.re) >= 100) return exp(w * log(z));
  Complex<T> result = z;
  for (int bits = int(magnitude(w.re)) - 1; bits; bits /= 2, z = z * z) result = bits % 2 ? result * z : result;
  return w.re < 0 ? reciprocal(result) : result;
}

// ---- Hyperbolic functions. Swapping the parts turns an odd one into its trigonometric twin.

// From here on, sinh and cosh are e^x / 2 to the last bit.
template <class T> constexpr T HYPERBOLIC_LIMIT = math::is_single<T> ? 10 : 20;

ANYGFX_COMPLEX(sinh) {
  if (z.im == 0) return {sinh(z.re), z.im};
  if (!isfinite(z.im) && (z.re == 0 || isinf(z.re))) return {z.re, z.im - z.im};
  const Complex<T> turn = cis(z.im);
  if (!(magnitude(z.re) > HYPERBOLIC_LIMIT<T>)) return {sinh(z.re) * turn.re, cosh(z.re) * turn.im};
  return times_exp(magnitude(z.re), Complex<T>{copysign(T(0.5), z.re) * turn.re, turn.im / 2});
}

ANYGFX_COMPLEX(cosh) {
  if (z.im == 0) return {cosh(z.re), copysign(T(0), z.re) * z.im};
  if (!isfinite(z.im) && z.re == 0) return {z.im - z.im, z.re};
  if (!isfinite(z.im) && isinf(z.re)) return {magnitude(z.re), z.im - z.im};
  const Complex<T> turn = cis(z.im);
  if (!(magnitude(z.re) > HYPERBOLIC_LIMIT<T>)) return {cosh(z.re) * turn.re, sinh(z.re) * turn.im};
  return times_exp(magnitude(z.re), Complex<T>{turn.re / 2, copysign(T(0.5), z.re) * turn.im});
}

ANYGFX_COMPLEX(tanh) {
  if (z.im == 0) return {tanh(z.re), z.im};
  if (isinf(z.re)) return {copysign(T(1), z.re), copysign(T(0), z.im)};
  if (!isfinite(z.im)) return {z.re == 0 ? z.re : z.im - z.im, z.im - z.im};
  const T tangent = tan(z.im), squared_secant = math::fma(tangent, tangent, T(1));
  if (magnitude(z.re) > HYPERBOLIC_LIMIT<T>) {
    return {copysign(T(1), z.re), 4 * tangent / squared_secant * exp(-2 * magnitude(z.re))};
  }
  const T sine = sinh(z.re), divisor = math::fma(squared_secant * sine, sine, T(1));
  return {squared_secant * sine * cosh(z.re) / divisor, tangent / divisor};
}

ANYGFX_COMPLEX(sin) { return swapped(sinh(swapped(z))); }
ANYGFX_COMPLEX(cos) { return cosh(Complex<T>{-z.im, z.re}); }
ANYGFX_COMPLEX(tan) { return swapped(tanh(swapped(z))); }

// ---- Inverses, by Kahan's formulas, in which the roots of 1 - z and 1 + z make the branch cuts.

// Beside such a number 1 is lost, and its square may overflow.
template <class T> ANYGFX_FUNCTION bool is_huge(Complex<T> z) { return larger_part(z) > T(0x1p28); }

// The real parts of asin z and acos z, and the imaginary part, which they share but for its sign.
template <class T> struct Arcs { T sine, cosine, imaginary; };

template <class T> ANYGFX_FUNCTION Arcs<T> arcs(Complex<T> z) {
  if (is_huge(z) || z.re == 0) {
    const T size = is_huge(z) ? log_modulus(z) + math::ln2<T>().rounded() : asinh(z.im);
    const T height = z.re == 0 ? 1 : magnitude(z.im);
    return {atan2(z.re, height), atan2(height, z.re), copysign(size, z.im)};
  }
  const Complex<T> below = sqrt(Complex<T>{1 - z.re, -z.im}), above = sqrt(Complex<T>{1 + z.re, z.im});
  return {atan2(z.re, below.re * above.re - below.im * above.im), 2 * atan2(below.re, above.re),
          asinh(below.re * above.im - below.im * above.re)};
}

ANYGFX_COMPLEX(asin) {
  const Arcs<T> found = arcs(z);
  return {found.sine, found.imaginary};
}

ANYGFX_COMPLEX(acos) {
  const Arcs<T> found = arcs(z);
  return {found.cosine, -found.imaginary};
}

ANYGFX_COMPLEX(acosh) {
  const Arcs<T> found = arcs(z);
  return {magnitude(found.imaginary), copysign(found.cosine, z.im)};
}

ANYGFX_COMPLEX(atanh) {
  if (z.re == 0) return {z.re, atan(z.im)};
  const T right_angle = isnan(z.im) ? z.im : copysign(math::half_pi<T>().rounded(), z.im);
  if (isinf(z)) return {copysign(T(0), z.re), right_angle};
  if (is_huge(z) && !isnan(z)) {
    const Complex<T> inverse = divide(Complex<T>{0.5, 0}, times(T(0.5), z));  // halving keeps the division in range
    return {copysign(inverse.re, z.re), right_angle + inverse.im};
  }
  const T a = magnitude(z.re), gap = 1 - a;
  // At a pole's real part, the square of a small imaginary part would underflow.
  const T size = gap == 0 && magnitude(z.im) < T(0x1p-28) ? (math::ln2<T>().rounded() - log(magnitude(z.im))) / 2
                                                          : log1p(4 * a / math::fma(gap, gap, z.im * z.im)) / 4;
  return {copysign(size, z.re), atan2(2 * z.im, gap * (1 + a) - z.im * z.im) / 2};
}

ANYGFX_COMPLEX(asinh) { return swapped(asin(swapped(z))); }
ANYGFX_COMPLEX(atan) { return swapped(atanh(swapped(z))); }

#undef ANYGFX_COMPLEX

}  // namespace formulas
}  // namespace anygfx
