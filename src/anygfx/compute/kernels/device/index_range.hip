// Finds the minimum and the maximum of each workgroup's part of an integer array.
// Needs: INDEX_TYPE, WIDENED_TYPE, RANK, THREADS, UNROLL.

#include "anygfx/thread/axes.h"
#include "anygfx/block/block.h"
using namespace anygfx;

struct Parameters {
  Axes<RANK, 1> axes;
  Index count, step;
};

struct Range {
  WIDENED_TYPE low, high;
};

extern "C" __global__ void __launch_bounds__(THREADS)
    index_range(const INDEX_TYPE* __restrict__ indices, Range* ranges, Parameters p) {
  const auto joined = [](Range a, Range b) { return Range{anygfx::min(a.low, b.low), anygfx::max(a.high, b.high)}; };
  Range range = {indices[0], indices[0]};
  for (i64 first = blockIdx.x * (THREADS * UNROLL) + threadIdx.x; first < p.count; first += p.step) {
    ANYGFX_UNROLL for (int i = 0; i < UNROLL; ++i) {
      const WIDENED_TYPE index = indices[p.axes.offsets(anygfx::min(Index(first) + i * THREADS, p.count - 1))[0]];
      range = joined(range, {index, index});
    }
  }
  range = block_reduce<THREADS>(range, joined);
  if (threadIdx.x == 0) ranges[blockIdx.x] = range;
}
