// Formulas that draw by rejection, and so take no fixed number of random words. Each element brings a random
// `key`, which opens a Philox stream of its own. A parameter outside a distribution's domain gives NaN.

#include "anygfx/thread/math.h"
#include "anygfx/thread/philox.h"

namespace anygfx {
namespace formulas {

template <class T> struct UniformStream {
  u64 key, counter = 0;

  // Two numbers in (0, 1).
  ANYGFX_FUNCTION Pack<T, 2> next() {
    const Pack<u32, 4> words = philox(key, counter++, 0);
    return {{fraction(words[0], words[1]), fraction(words[2], words[3])}};
  }

  ANYGFX_FUNCTION T fraction(u32 high, u32 low) const {
    if constexpr (math::is_single<T>) return (T(high >> 9) + T(0.5)) * T(0x1p-23);
    else return (T(high) + (T(low >> 12) + 0.5) * 0x1p-20) * 0x1p-32;
  }
};

// Marsaglia and Tsang, "A simple method for generating gamma variables", 2000.
template <class T> ANYGFX_FUNCTION T sample_gamma(u64 key, T shape) {
  if (!math::is_positive_finite(shape)) return shape >= 0 ? shape : math::not_a_number<T>();
  UniformStream<T> stream{key};
  const T d = (shape < 1 ? shape + 1 : shape) - T(1) / 3, c = math::rsqrt(9 * d);
  while (true) {
    const auto polar = stream.next(), spare = stream.next();
    const T normal = math::sqrt(-2 * math::log(polar[0])) * math::cos(4 * math::half_pi<T>().rounded() * polar[1]);
    const T step = c * normal, growth = step * (3 + step * (3 + step));  // (1 + step)^3 - 1, without cancellation
    if (step > -1 && math::log(spare[0]) < normal * normal / 2 + d * (3 * math::log1p(step) - growth)) {
      return d * (1 + growth) * (shape < 1 ? math::exp(math::log(spare[1]) / shape) : 1);
    }
  }
}

// Transformed rejection needs a mean of at least this. Below it, events are counted one by one.
constexpr f64 LEAST_MEAN_FOR_REJECTION = 10;

// Hörmann, "The transformed rejection method for generating Poisson random variables", 1993.
ANYGFX_FUNCTION f64 sample_poisson(u64 key, f64 rate) {
  if (!math::is_positive_finite(rate)) return rate >= 0 ? rate : math::not_a_number<f64>();
  UniformStream<f64> stream{key};
  if (rate < LEAST_MEAN_FOR_REJECTION) {
    f64 events = 0;
    for (f64 left = math::exp(rate); (left *= stream.next()[0]) > 1;) ++events;
    return events;
  }
  const f64 b = 0.931 + 2.53 * math::sqrt(rate), a = -0.059 + 0.02483 * b;
  while (true) {
    const auto pair = stream.next();
    const f64 u = pair[0] - 0.5, margin = 0.5 - magnitude(u), k = math::floor((2 * a / margin + b) * u + rate + 0.43);
    if (margin >= 0.07 && pair[1] <= 0.9277 - 3.6224 / (b - 2)) return k;
    const f64 height = pair[1] * (1.1239 + 1.1328 / (b - 3.4)) / (a / (margin * margin) + b);
    if (k >= 0 && math::log(height) <= k * math::log(rate) - rate - math::lgamma_of_positive(k + 1)) return k;
  }
}

// Hörmann, "The generation of binomial random variates", 1993. `p` is at most a half.
ANYGFX_FUNCTION f64 rarer_outcomes(UniformStream<f64> stream, f64 trials, f64 p) {
  if (trials * p < LEAST_MEAN_FOR_REJECTION) {
    f64 events = 0;
    for (f64 used = 0; (used += math::ceil(math::log(stream.next()[0]) / math::log1p(-p))) <= trials;) ++events;
    return events;
  }
  const f64 deviation = math::sqrt(trials * p * (1 - p)), b = 1.15 + 2.53 * deviation;
  const f64 a = -0.0873 + 0.0248 * b + 0.01 * p, mode = math::floor((trials + 1) * p);
  const auto log_weight = [&](f64 k) {
    return k * math::log(p / (1 - p)) - math::lgamma_of_positive(k + 1) - math::lgamma_of_positive(trials - k + 1);
  };
  while (true) {
    const auto pair = stream.next();
    const f64 u = pair[0] - 0.5, margin = 0.5 - magnitude(u);
    const f64 k = math::floor((2 * a / margin + b) * u + trials * p + 0.5);
    if (k < 0 || k > trials) continue;
    if (margin >= 0.07 && pair[1] <= 0.92 - 4.2 / b) return k;
    const f64 height = pair[1] * (2.83 + 5.1 / b) * deviation / (a / (margin * margin) + b);
    if (math::log(height) <= log_weight(k) - log_weight(mode)) return k;
  }
}

ANYGFX_FUNCTION f64 sample_binomial(u64 key, f64 trials, f64 p) {
  if (!math::isfinite(trials) || p != p) return math::not_a_number<f64>();
  if (trials <= 0 || p <= 0) return 0;
  if (p >= 1) return trials;
  const f64 events = rarer_outcomes({key}, trials, math::fmin(p, 1 - p));
  return p <= 0.5 ? events : trials - events;
}

}  // namespace formulas
}  // namespace anygfx
