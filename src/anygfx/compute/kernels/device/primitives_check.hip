// Runs each wave and block primitive once, for `anygfx verify`. Row r of `out` holds result r of every thread.
// Needs: THREADS, and WIDTH for the grouped forms.

#include "anygfx/block/block.h"
using namespace anygfx;

// Composes maps x -> scale * x + shift, packed as two halves. Order matters, so a scan can't get it by luck.
struct Compose {
  ANYGFX_FUNCTION u64 operator()(u64 first, u64 second) const {
    const u32 scale = u32(second), shift = u32(second >> 32);
    return u64(scale * u32(first >> 32) + shift) << 32 | u32(scale * u32(first));
  }
};

extern "C" __global__ void __launch_bounds__(THREADS) primitives_check(const u64* in, u64* out, int source) {
  const u64 value = in[threadIdx.x], identity = 1;
  const int chosen = int(value >> 8);
  const bool vote = value >> 40 & 1;
  const u64 results[] = {
      wave_ballot(vote),
      wave_shuffle(value, chosen),
      wave_broadcast(value, source % WAVE),
      wave_reduce(value, Plus{}),
      wave_reduce<WIDTH>(value, Plus{}),
      wave_inclusive_scan(value, Compose{}),
      wave_inclusive_scan<WIDTH>(value, Compose{}),
      wave_exclusive_scan(value, identity, Compose{}),
      wave_exclusive_scan<WIDTH>(value, identity, Compose{}),
      u64(block_count<THREADS>(vote)),
      block_shuffle<THREADS>(value, chosen & (THREADS - 1)),
      block_broadcast(value, source),
      block_reduce<THREADS>(value, Plus{}),
      block_reduce<THREADS, 4 * WIDTH>(value, Plus{}),
      block_reduce_columns<THREADS, WIDTH>(value, Plus{}),
      block_inclusive_scan<THREADS>(value, identity, Compose{}),
      block_exclusive_scan<THREADS>(value, identity, Compose{}),
  };
  ANYGFX_UNROLL for (int row = 0; row < int(sizeof results / sizeof value); ++row) {
    out[row * THREADS + threadIdx.x] = results[row];
  }
}
