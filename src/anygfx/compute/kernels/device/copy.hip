// Copies between two strided arrays, converting the elements.
// Needs: IN_TYPE, OUT_TYPE, RANK, THREADS, UNROLL.

#include "anygfx/thread/axes.h"
using namespace anygfx;

enum { SOURCE, DESTINATION, OPERANDS };

struct Parameters {
  Axes<RANK, OPERANDS> axes;
  Index count;
};

extern "C" __global__ void __launch_bounds__(THREADS) copy(const IN_TYPE* source, OUT_TYPE* destination, Parameters p) {
  const i64 first = i64(workgroup_index()) * (THREADS * UNROLL) + threadIdx.x;
  if (first >= p.count) return;
  Pack<Index, OPERANDS> at[UNROLL];
  Pack<IN_TYPE, 1> values[UNROLL];
  ANYGFX_UNROLL for (int i = 0; i < UNROLL; ++i) {
    at[i] = p.axes.offsets(anygfx::min(Index(first) + i * THREADS, p.count - 1));
    values[i] = load<1>(source + at[i][SOURCE]);
  }
  ANYGFX_UNROLL for (int i = 0; i < UNROLL; ++i) {
    if (first + i * THREADS < p.count) store(destination + at[i][DESTINATION], convert_pack<OUT_TYPE>(values[i]));
  }
}
