// out = alpha * FINISH(COMBINE over the reduced axes of MAP(x)) + beta * addend.
//
// Partial results meet in a fixed order and never through atomics, so a rerun gives the same bits. A split
// reduction runs this kernel twice: without FINISH into a workspace, then without MAP over that.
// Needs: walk.h's constants; IN_TYPE, WIDENED_TYPE, SUM_TYPE, OUT_TYPE, ADDEND_TYPE; MAP, COMBINE, FINISH,
// INDICES, IGNORE_NAN, SCALED, OUT_PACKED.

#include "anygfx/block/walk.h"
using namespace anygfx;

enum class Map { value, magnitude, square };
enum class Combine { add, multiply, minimum, maximum };
enum class Finish { none, mean, root };
enum class Indices { none, from_position, from_workspace };

// POSITION has no array behind it: its strides give an element's flat index among the reduced axes.
enum { X, POSITION, REDUCED_OPERANDS, OUT = REDUCED_OPERANDS, OUT_INDEX, ADDEND, OPERANDS };

using Sum = SUM_TYPE;
constexpr bool INDEXED = Indices::INDICES != Indices::none;

struct Parameters {
  Walk<OPERANDS, REDUCED_OPERANDS> walk;
  Index out_split_stride, mean_count;
};

template <class T> ANYGFX_FUNCTION T largest() {
  if constexpr (is_float<T>) return T(bit_cast<f32>(0x7F800000));
  else return T(-1) > T(0) ? T(-1) : T(~0ull >> (65 - 8 * sizeof(T)));
}

template <class T> ANYGFX_FUNCTION T identity() {
  constexpr Combine op = Combine::COMBINE;
  if constexpr (op == Combine::add) return convert<T>(0);
  else if constexpr (op == Combine::multiply) return convert<T>(1);
  else if constexpr (is_float<T> && IGNORE_NAN) return T(bit_cast<f32>(0x7FC00000));
  else if constexpr (op == Combine::minimum) return largest<T>();
  else if constexpr (is_float<T>) return -largest<T>();
  else return ~largest<T>();
}

// Whether `a` is strictly nearer the wanted extreme than `b`. NaN beats every number, or none with IGNORE_NAN.
template <class T> ANYGFX_FUNCTION bool beats(T a, T b) {
  const bool by_value = Combine::COMBINE == Combine::minimum ? a < b : a > b;
  const bool by_nan = IGNORE_NAN ? (a == a) & (b != b) : (a != a) & (b == b);
  return by_value | by_nan;
}

template <class T> struct Indexed {
  T value;
  Index index;
};

struct Combiner {
  template <class T> ANYGFX_FUNCTION T operator()(T a, T b) const {
    if constexpr (Combine::COMBINE == Combine::add) return a + b;
    else if constexpr (Combine::COMBINE == Combine::multiply) return a * b;
    else return beats(b, a) ? b : a;
  }
  // The first of tied values wins, as in NumPy.
  template <class T> ANYGFX_FUNCTION Indexed<T> operator()(Indexed<T> a, Indexed<T> b) const {
    const bool second = beats(b.value, a.value) | (!beats(a.value, b.value) & (b.index < a.index));
    return {second ? b.value : a.value, second ? b.index : a.index};
  }
};

template <class T> ANYGFX_FUNCTION auto partial_of(T value, Index index) {
  if constexpr (INDEXED) return Indexed<T>{value, index};
  else return value;
}
template <class T> ANYGFX_FUNCTION T value_of(T partial) { return partial; }
template <class T> ANYGFX_FUNCTION T value_of(Indexed<T> partial) { return partial.value; }
template <class T> ANYGFX_FUNCTION Index index_of(T) { return 0; }
template <class T> ANYGFX_FUNCTION Index index_of(Indexed<T> partial) { return partial.index; }

template <class T> ANYGFX_FUNCTION Sum mapped(T x) {
  if constexpr (Map::MAP == Map::magnitude) return convert<Sum>(magnitude(x));
  else if constexpr (Map::MAP == Map::square) return convert<Sum>(squared_magnitude(x));
  else return convert<Sum>(x);
}

template <class T> ANYGFX_FUNCTION T finished(T total, Index count) {
  if constexpr (Finish::FINISH == Finish::root) return square_root(total);
  else if constexpr (Finish::FINISH == Finish::none) return total;
  else if constexpr (is_complex<T>) return {finished(total.re, count), finished(total.im, count)};
  else return total / T(count);
}

struct Fetched {
  Pack<IN_TYPE, VECTOR> values;
  Pack<Index, VECTOR> indices;
};

extern "C" __global__ void __launch_bounds__(THREADS)
    reduce(const IN_TYPE* __restrict__ x, const i64* __restrict__ x_index, OUT_TYPE* out, i64* out_index,
           const ADDEND_TYPE* addend, f64 alpha_re, f64 alpha_im, f64 beta_re, f64 beta_im, Parameters p) {
  const Walker<OPERANDS, REDUCED_OPERANDS> walker(p.walk, workgroup_index());
  if (!walker.in_grid()) return;

  const auto nothing = partial_of(identity<Sum>(), largest<Index>());
  using Partial = decltype(partial_of(Sum(), 0));
  const Combiner combine;
  Pack<Partial, VECTOR> partials;
  ANYGFX_UNROLL for (int i = 0; i < VECTOR; ++i) partials[i] = nothing;

  walker.visit(
      [&](const Pack<Index, REDUCED_OPERANDS>& at) {
        Fetched fetched = {load<VECTOR>(x + at[X]), {}};
        if constexpr (Indices::INDICES == Indices::from_workspace) {
          fetched.indices = convert_pack<Index>(load_strided<VECTOR, false>(x_index + at[X], 1));
        }
        return fetched;
      },
      [&](const Fetched& fetched, const Pack<Index, REDUCED_OPERANDS>& at) {
        ANYGFX_UNROLL for (int i = 0; i < VECTOR; ++i) {
          const Index position = at[POSITION] + i * p.walk.vector_stride(POSITION);
          const Index index = Indices::INDICES == Indices::from_workspace ? fetched.indices[i] : position;
          partials[i] = combine(partials[i], partial_of(mapped(convert<WIDENED_TYPE>(fetched.values[i])), index));
        }
      });

  ANYGFX_UNROLL for (int half = VECTOR / 2; half >= KEPT_VECTOR; half /= 2) {
    ANYGFX_UNROLL for (int i = 0; i < half; ++i) partials[i] = combine(partials[i], partials[i + half]);
  }
  Pack<Partial, KEPT_VECTOR> totals;
  ANYGFX_UNROLL for (int i = 0; i < KEPT_VECTOR; ++i) totals[i] = partials[i];
  totals = combine_lanes(totals, combine);
  if (!walker.stores_results()) return;

  const Index split_offset = walker.split * p.out_split_stride;
  Pack<OUT_TYPE, KEPT_VECTOR> results;
  ANYGFX_UNROLL for (int i = 0; i < KEPT_VECTOR; ++i) {
    Sum result = finished(value_of(totals[i]), p.mean_count);
    if constexpr (SCALED) {
      result = scaled(factor<Sum>(alpha_re, alpha_im), result);
      if (addend) {
        result = result + scaled(factor<Sum>(beta_re, beta_im), convert<Sum>(addend[walker.result_offset(ADDEND, i)]));
      }
    }
    results[i] = convert<OUT_TYPE>(result);
    if constexpr (INDEXED) out_index[split_offset + walker.result_offset(OUT_INDEX, i)] = index_of(totals[i]);
  }
  if (out) store_strided<OUT_PACKED>(out + split_offset + walker.kept_offsets[OUT], p.walk.kept.inner_stride(OUT), results);
}
