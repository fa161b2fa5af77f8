// Counts the digits in every place of each line's keys, so that one read serves all passes of a radix sort.
// Needs: KEY_TYPE, PLACES, THREADS, UNROLL, COPIES.

#include "anygfx/thread/axes.h"
#include "anygfx/thread/sort_keys.h"
using namespace anygfx;

constexpr int PAIRS = (PLACES + 1) / 2;

struct Parameters {
  Divisor shares;  // of one line
  Index lines, length, share_length;
};

extern "C" __global__ void __launch_bounds__(THREADS)
    radix_count(const Key* __restrict__ keys, UnsignedIndex* totals, Parameters p) {
  // Bank conflicts limit the speed, so neighbouring lanes count in different copies. To have twice the copies, two
  // places share a word; the host keeps shares short enough for 16 bits.
  __shared__ u32 counts[PAIRS * DIGITS][COPIES];
  Index line = workgroup_index();
  const Index start = p.shares.take_from(line) * p.share_length;
  if (line >= p.lines) return;
  const int thread = threadIdx.x;
  for (int i = thread; i < PAIRS * DIGITS * COPIES; i += THREADS) counts[i / COPIES][i % COPIES] = 0;
  __syncthreads();

  const auto count = [&](HeldKey key) {
    ANYGFX_UNROLL for (int place = 0; place < PLACES; ++place) {
      atomic_add_lds(&counts[place / 2 * DIGITS + digit_of(key, place)][thread % COPIES], 1 << place % 2 * 16);
    }
  };
  keys += line * p.length + start + thread;
  Index left = anygfx::min(p.share_length, p.length - start);
  for (; left >= THREADS * UNROLL; left -= THREADS * UNROLL, keys += THREADS * UNROLL) {
    HeldKey held[UNROLL];
    ANYGFX_UNROLL for (int i = 0; i < UNROLL; ++i) held[i] = keys[i * THREADS];
    ANYGFX_UNROLL for (int i = 0; i < UNROLL; ++i) count(held[i]);
  }
  ANYGFX_NO_UNROLL for (; thread < left; left -= THREADS, keys += THREADS) count(*keys);
  __syncthreads();

  ANYGFX_NO_UNROLL for (int i = thread; i < PLACES * DIGITS; i += THREADS) {
    const int place = i / DIGITS;
    const u32* const copies = counts[place / 2 * DIGITS + i % DIGITS];
    UnsignedIndex total = 0;
    ANYGFX_UNROLL for (int copy = 0; copy < COPIES; ++copy) {
      total += u16(copies[(copy + thread) % COPIES] >> place % 2 * 16);
    }
    if (total) atomic_add_global(totals + line * (PLACES * DIGITS) + i, total);
  }
}
