// out = FORMULA(a, b, c), over strided operands of any types.
//
// Each operand is stored as its _TYPE, cast to its _CAST type as NumPy would, and computed on as its _WIDE type.
// Needs: FORMULA, ARITY, RESULT_TYPE, OUT_TYPE, RANK, THREADS, VECTOR, UNROLL; for A, B and C, those three and _ACCESS.

#include "anygfx/thread/axes.h"
#include "anygfx/thread/formulas.h"
using namespace anygfx;

enum class Access { immediate, packed, repeated, strided };
enum { OUT, A, B, C, OPERANDS };

struct Parameters {
  Axes<RANK, OPERANDS> axes;
  Index vectors;
};

template <Access How, class Stored, class Cast, class Wide> struct Operand {
  using Vector = Pack<Stored, VECTOR>;
  const Stored* address;
  u64 immediate[2];

  ANYGFX_FUNCTION Vector fetch(Index offset, Index stride) const {
    if constexpr (How == Access::packed || How == Access::strided) {
      return load_strided<VECTOR, How == Access::packed>(address + offset, stride);
    } else {
      Stored value;
      if constexpr (How == Access::immediate) copy_bytes(&value, immediate, sizeof value);
      else value = load<1>(address + offset)[0];
      Vector vector;
      ANYGFX_UNROLL for (int i = 0; i < VECTOR; ++i) vector[i] = value;
      return vector;
    }
  }

  static ANYGFX_FUNCTION Wide widened(Stored value) { return convert<Wide>(convert<Cast>(value)); }
};

using First = Operand<Access::A_ACCESS, A_TYPE, A_CAST, A_WIDE>;
using Second = Operand<Access::B_ACCESS, B_TYPE, B_CAST, B_WIDE>;
using Third = Operand<Access::C_ACCESS, C_TYPE, C_CAST, C_WIDE>;

template <class X, class Y, class Z> ANYGFX_FUNCTION auto formula(X a, Y b, Z c) {
#if ARITY == 1
  return formulas::FORMULA(a);
#elif ARITY == 2
  return formulas::FORMULA(a, b);
#else
  return formulas::FORMULA(a, b, c);
#endif
}

extern "C" __global__ void __launch_bounds__(THREADS)
    elementwise(OUT_TYPE* out, const A_TYPE* a, u64 a_low, u64 a_high, const B_TYPE* b, u64 b_low, u64 b_high,
                const C_TYPE* c, u64 c_low, u64 c_high, Parameters p) {
  const i64 first = i64(workgroup_index()) * (THREADS * UNROLL) + threadIdx.x;
  if (first >= p.vectors) return;

  // `out` may be an input, so no load could pass a store: all loads come first.
  Index out_offsets[UNROLL];
  First::Vector as[UNROLL];
  Second::Vector bs[UNROLL];
  Third::Vector cs[UNROLL];
  ANYGFX_UNROLL for (int i = 0; i < UNROLL; ++i) {
    const auto at = p.axes.offsets<VECTOR>(anygfx::min(Index(first) + i * THREADS, p.vectors - 1));
    out_offsets[i] = at[OUT];
    as[i] = First{a, {a_low, a_high}}.fetch(at[A], p.axes.inner_stride(A));
    bs[i] = Second{b, {b_low, b_high}}.fetch(at[B], p.axes.inner_stride(B));
    cs[i] = Third{c, {c_low, c_high}}.fetch(at[C], p.axes.inner_stride(C));
  }
  ANYGFX_UNROLL for (int i = 0; i < UNROLL; ++i) {
    Pack<OUT_TYPE, VECTOR> results;
    ANYGFX_UNROLL for (int j = 0; j < VECTOR; ++j) {
      const auto result = formula(First::widened(as[i][j]), Second::widened(bs[i][j]), Third::widened(cs[i][j]));
      results[j] = convert<OUT_TYPE>(convert<RESULT_TYPE>(result));
    }
    if (Index(first) + i * THREADS < p.vectors) store(out + out_offsets[i], results);
  }
}
