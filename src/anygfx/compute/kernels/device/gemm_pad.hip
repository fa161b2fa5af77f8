// Copies an operand's lines to a workspace, where each is aligned and ends in zeros that fill up its last wide load.
// Needs: IN_TYPE, RANK, THREADS.

#include "anygfx/platform/early_start.h"
#include "anygfx/thread/axes.h"
using namespace anygfx;

constexpr int VECTOR = 16 / sizeof(IN_TYPE);

struct Parameters {
  Divisor vectors_per_line;
  Index vectors, length, stride;
  Axes<RANK, 1> lines;
};

ANYGFX_STARTS_EARLY
extern "C" __global__ void __launch_bounds__(THREADS) gemm_pad(const IN_TYPE* operand, IN_TYPE* padded, Parameters p) {
  wait_for_earlier_kernels();
  const Index vector = workgroup_index() * THREADS + threadIdx.x;
  if (vector >= p.vectors) return;
  Index line = vector;
  const Index first = p.vectors_per_line.take_from(line) * VECTOR;
  operand += p.lines.offsets(line)[0];
  Pack<IN_TYPE, VECTOR> values;
  ANYGFX_UNROLL for (int i = 0; i < VECTOR; ++i) values[i] = operand[anygfx::min(first + i, p.length - 1) * p.stride];
  ANYGFX_UNROLL for (int i = 0; i < VECTOR; ++i) values[i] = first + i < p.length ? values[i] : IN_TYPE{};
  store(padded + vector * VECTOR, values);
}
