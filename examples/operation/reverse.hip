// Reverses a vector.
// Needs: ELEMENT, THREADS.

#include "anygfx/thread/axes.h"
using namespace anygfx;

struct Parameters {
  Index count, x_stride, out_stride;
};

extern "C" __global__ void __launch_bounds__(THREADS) reverse(const ELEMENT* x, ELEMENT* out, Parameters p) {
  const i64 i = i64(workgroup_index()) * THREADS + threadIdx.x;
  if (i < p.count) out[i * p.out_stride] = x[(p.count - 1 - i) * p.x_stride];
}
