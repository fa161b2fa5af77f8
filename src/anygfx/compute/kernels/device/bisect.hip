// For each key, how many elements of its row of `sorted` go before it. With `after_ties`, equal ones do.
// Needs: KEY_TYPE, THREADS.

#include "anygfx/thread/axes.h"
#include "anygfx/thread/sort_keys.h"
using namespace anygfx;

struct Parameters {
  Divisor keys_per_row;
  Index keys, length, after_ties;
};

extern "C" __global__ void __launch_bounds__(THREADS)
    bisect(const Key* __restrict__ sorted, const Key* __restrict__ keys, i64* __restrict__ places, Parameters p) {
  const i64 flat = i64(workgroup_index()) * THREADS + threadIdx.x;
  if (flat >= p.keys) return;
  Index row = flat;
  p.keys_per_row.take_from(row);
  sorted += row * p.length;
  const HeldKey rank = rank_of(keys[flat]);
  Index low = 0, high = p.length;
  while (low < high) {
    const Index middle = low + (high - low) / 2;
    const HeldKey other = rank_of(sorted[middle]);
    if (other < rank || (p.after_ties && other == rank)) low = middle + 1;
    else high = middle;
  }
  places[flat] = low;
}
