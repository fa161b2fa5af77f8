// How a gamma or beta variate moves with a parameter while its quantile stays: the gradient of a reparameterised
// sample. It is -(dF / da) / F', and F comes from a continued fraction that is differentiated as it is summed.

#include "anygfx/thread/math.h"

namespace anygfx {
namespace formulas {

struct Dual {
  f64 value, slope = 0;

  ANYGFX_FUNCTION Dual operator+(Dual other) const { return {value + other.value, slope + other.slope}; }
  ANYGFX_FUNCTION Dual operator*(Dual other) const { return {value * other.value, slope * other.value + value * other.slope}; }
  ANYGFX_FUNCTION Dual inverse() const {
    const f64 reciprocal = 1 / (value == 0 ? 0x1p-200 : value);
    return {reciprocal, -slope * reciprocal * reciprocal};
  }
};

struct Convergent { Dual numerator, denominator; };

// The slope of e^g / f, over e^g, where g has the slope `log_slope`. By Lentz's method,
// f = b0 + a1 / (b1 + a2 / (b2 + ...)), whose a and b are what `term` gives.
template <class Term> ANYGFX_FUNCTION f64 tail_slope(f64 log_slope, Term term) {
  constexpr int MOST_TERMS = 1 << 14;  // the number needed grows as a root of the parameters
  Dual fraction = term(0).denominator, c = fraction, d = {0};
  ANYGFX_NO_UNROLL for (int n = 1, settled = 0; n < MOST_TERMS && settled < 2; ++n) {
    const Convergent next = term(n);
    d = (next.denominator + next.numerator * d).inverse();
    c = next.denominator + next.numerator * c.inverse();
    const Dual factor = c * d;
    fraction = fraction * factor;
    settled = magnitude(factor.value - 1) + magnitude(factor.slope) > 1e-14 ? 0 : settled + 1;
  }
  return (log_slope - fraction.slope / fraction.value) / fraction.value;
}

// The fractions are DLMF 8.9.1 for the lower tail, and the even part of 8.9.2 for the upper.
ANYGFX_FUNCTION f64 gamma_quantile_slope(f64 a, f64 x) {
  if (x == 0) return 0;
  const bool is_upper = x > a + 1;
  const auto term = [&](int n) -> Convergent {
    if (is_upper) return {{n * (a - n), f64(n)}, {x + 2 * n + 1 - a, -1}};
    return {n % 2 ? Dual{-(a + n / 2) * x, -x} : Dual{n / 2 * x}, {a + n, 1}};
  };
  return (is_upper ? x : -x) * tail_slope(math::log(x) - math::digamma_of_positive(a), term);
}

// The slope in `a`, divided by 1 - x. The fraction is DLMF 8.17.22, and the upper tail swaps the parameters.
ANYGFX_FUNCTION f64 beta_quantile_slope(f64 a, f64 b, f64 x) {
  if (x == 0) return 0;
  const bool is_upper = x > (a + 1) / (a + b + 2);
  const Dual p = is_upper ? Dual{b} : Dual{a, 1}, q = is_upper ? Dual{a, 1} : Dual{b};
  const f64 y = is_upper ? 1 - x : x;
  const auto term = [&](int n) -> Convergent {
    const f64 m = n / 2;
    return {n % 2 ? (p + Dual{m}) * (p + q + Dual{m}) * Dual{-y} : (q + Dual{-m}) * Dual{m * y}, p + Dual{f64(n)}};
  };
  const f64 log_slope = math::log(x) - math::digamma_of_positive(a) + math::digamma_of_positive(a + b);
  return (is_upper ? x : -x) * tail_slope(log_slope, term);
}

}  // namespace formulas
}  // namespace anygfx
