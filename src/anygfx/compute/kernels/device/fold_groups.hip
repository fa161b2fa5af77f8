// out[group] = x[group] + the sum of the group's values, which `order` lists group after group.
// FORMULA may also be a product or an extreme.
//
// One thread adds up one result in a fixed order, so a rerun gives the same bits. So that a large group doesn't
// occupy one thread for long, a launch with CHUNKS first sums each chunk of `order` that lies within one group.
// Needs: FORMULA, CHUNKS, OUT_TYPE, VALUE_TYPE, SUM_TYPE, RANK, THREADS, VECTOR, UNROLL; KEY_TYPE.

#include "anygfx/thread/axes.h"
#include "anygfx/thread/formulas.h"
using namespace anygfx;

// GROUP has no array behind it: its strides give the position along the indexed axis.
enum { OUT, X, VALUES, PARTIALS, GROUP, OPERANDS };

struct Parameters {
  Axes<RANK, OPERANDS> axes;
  Index vectors, value_stride, partial_stride, chunk_log2;
};

using Sums = Pack<SUM_TYPE, VECTOR>;

template <class Fetch> ANYGFX_FUNCTION void accumulate(Sums& sums, Index first, Index end, Fetch fetch) {
  for (; first < end; first += UNROLL) {
    decltype(fetch(first)) terms[UNROLL];
    ANYGFX_UNROLL for (int i = 0; i < UNROLL; ++i) terms[i] = fetch(anygfx::min(first + i, end - 1));
    ANYGFX_UNROLL for (int i = 0; i < UNROLL; ++i) {
      ANYGFX_UNROLL for (int j = 0; j < VECTOR; ++j) {
        if (first + i < end) sums[j] = formulas::FORMULA(sums[j], convert<SUM_TYPE>(terms[i][j]));
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
    fold_groups(OUT_TYPE* out, const OUT_TYPE* x, const VALUE_TYPE* __restrict__ values, SUM_TYPE* partials,
               const KEY_TYPE* __restrict__ keys, const i64* __restrict__ order, const i64* __restrict__ starts,
               Parameters p) {
  const i64 flat = i64(workgroup_index()) * THREADS + threadIdx.x;
  if (flat >= p.vectors) return;
  const auto at = p.axes.offsets<VECTOR>(Index(flat));
  const auto value = [&](Index i) { return load<VECTOR>(values + (at[VALUES] + Index(order[i]) * p.value_stride)); };
  const auto partial = [&](Index i) { return load<VECTOR>(partials + (at[PARTIALS] + i * p.partial_stride)); };
  const int shift = p.chunk_log2;

  if constexpr (CHUNKS) {
    const Index first = at[GROUP] << shift, end = (at[GROUP] + 1) << shift;
    if (keys[first] != keys[end - 1]) return;
    Sums sums = convert_pack<SUM_TYPE>(value(first));
    accumulate(sums, first + 1, end, value);
    store(partials + (at[PARTIALS] + at[GROUP] * p.partial_stride), sums);
  } else {
    const Index first = starts[at[GROUP]], end = starts[at[GROUP] + 1];
    const Index head_end = anygfx::min((first + (1 << shift) - 1) >> shift << shift, end);
    Sums sums = convert_pack<SUM_TYPE>(load_strided<VECTOR, false>(x + at[X], p.axes.inner_stride(X)));
    accumulate(sums, first, head_end, value);
    accumulate(sums, head_end >> shift, end >> shift, partial);
    accumulate(sums, anygfx::max(head_end, end >> shift << shift), end, value);
    store(out + at[OUT], convert_pack<OUT_TYPE>(sums));
  }
}
