// Gathers elements along one axis. Whatever the indices hold, nothing outside `x` is read.
// Needs: ELEMENT, a type of the elements' size; INDEX_TYPE, MODE, RANK, THREADS, VECTOR, UNROLL.

#include "anygfx/thread/axes.h"
using namespace anygfx;

enum class Mode { raise, wrap, clip };  // for `raise`, the host has looked at the indices already
enum { OUT, X, INDICES, OPERANDS };

struct Parameters {
  Axes<RANK, OPERANDS> axes;
  Index vectors, length, stride;
};

ANYGFX_FUNCTION Index position_of(INDEX_TYPE given, Index length) {
  const bool is_negative = given < INDEX_TYPE(0);
  u64 position = given;
  if constexpr (Mode::MODE == Mode::raise) position += is_negative ? length : 0;
  else if constexpr (Mode::MODE == Mode::clip) position = is_negative ? 0 : position;
  else position = is_negative ? length - 1 - ~position % u64(length) : position % u64(length);
  return anygfx::min<u64>(position, length - 1);
}

extern "C" __global__ void __launch_bounds__(THREADS)
    take(const ELEMENT* __restrict__ x, const INDEX_TYPE* __restrict__ indices, ELEMENT* __restrict__ out,
         Parameters p) {
  const i64 first = i64(workgroup_index()) * (THREADS * UNROLL) + threadIdx.x;
  if (first >= p.vectors) return;
  Pack<Index, OPERANDS> at[UNROLL];
  INDEX_TYPE given[UNROLL];
  Pack<ELEMENT, VECTOR> values[UNROLL];
  ANYGFX_UNROLL for (int i = 0; i < UNROLL; ++i) {
    at[i] = p.axes.offsets<VECTOR>(anygfx::min(Index(first) + i * THREADS, p.vectors - 1));
    given[i] = indices[at[i][INDICES]];
  }
  ANYGFX_UNROLL for (int i = 0; i < UNROLL; ++i) {
    values[i] = load<VECTOR>(x + (at[i][X] + position_of(given[i], p.length) * p.stride));
  }
  ANYGFX_UNROLL for (int i = 0; i < UNROLL; ++i) {
    if (Index(first) + i * THREADS < p.vectors) store(out + at[i][OUT], values[i]);
  }
}
