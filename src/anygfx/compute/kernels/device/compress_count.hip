// Packs a condition into bits, and counts those set in each group: the elements that one wave of compress.hip moves.
// Needs: CONDITION_TYPE, PACKED, THREADS, UNROLL.

#include "anygfx/thread/axes.h"
#include "anygfx/wave/wave.h"
using namespace anygfx;

constexpr int PER_LANE = 16;

struct Parameters {
  Index length, stride, groups;
};

ANYGFX_FUNCTION u32 bit_of(CONDITION_TYPE value) { return convert<boolean>(value).byte != 0; }

extern "C" __global__ void __launch_bounds__(THREADS)
    compress_count(const CONDITION_TYPE* __restrict__ condition, u16* __restrict__ bits, u32* __restrict__ counts,
                   Parameters p) {
  const i64 block_start = i64(workgroup_index()) * (THREADS * UNROLL);
  u32 words[UNROLL] = {};
  if ((block_start + THREADS * UNROLL) * PER_LANE <= p.length) {
    ANYGFX_UNROLL for (int i = 0; i < UNROLL; ++i) {
      const Index first = Index(block_start + i * THREADS + threadIdx.x) * PER_LANE;
      const auto values = load_strided<PER_LANE, PACKED>(condition + first * (PACKED ? 1 : p.stride), p.stride);
      ANYGFX_UNROLL for (int j = 0; j < PER_LANE; ++j) words[i] |= bit_of(values[j]) << j;
    }
  } else {
    ANYGFX_UNROLL for (int i = 0; i < UNROLL; ++i) {
      const i64 first = (block_start + i * THREADS + threadIdx.x) * PER_LANE;
      ANYGFX_NO_UNROLL for (int j = 0; j < PER_LANE && first + j < p.length; ++j) {
        words[i] |= bit_of(condition[Index(first + j) * p.stride]) << j;
      }
    }
  }
  ANYGFX_UNROLL for (int i = 0; i < UNROLL; ++i) {
    const i64 word = block_start + i * THREADS + threadIdx.x, group = word / WAVE;
    const u32 count = wave_reduce(count_bits(words[i]), Plus{});
    if (group >= p.groups) return;
    bits[word] = words[i];
    if (lane_index() == 0) counts[group] = count;
  }
}
