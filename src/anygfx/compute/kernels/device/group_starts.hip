// For each number from 0 to `groups`, how many of the sorted keys are less.
// Needs: KEY_TYPE, THREADS.

#include "anygfx/thread/axes.h"
using namespace anygfx;

struct Parameters {
  Index count, groups;
};

extern "C" __global__ void __launch_bounds__(THREADS)
    group_starts(const KEY_TYPE* __restrict__ keys, i64* __restrict__ starts, Parameters p) {
  const i64 group = i64(workgroup_index()) * THREADS + threadIdx.x;
  if (group > p.groups) return;
  Index low = 0, high = p.count;
  while (low < high) {
    const Index middle = low + (high - low) / 2;
    if (i64(keys[middle]) < group) low = middle + 1;
    else high = middle;
  }
  starts[group] = low;
}
