// A stable merge sort of lines that fit in LDS, several to a workgroup.
//
// To merge two runs, each key finds by bisection how many of the other run's keys go before it. Neighbouring
// lanes hold neighbouring keys, so they mostly probe the same words, which LDS broadcasts.
// Needs: KEY_TYPE, THREADS, ITEMS.

#include "anygfx/thread/axes.h"
#include "anygfx/thread/sort_keys.h"
using namespace anygfx;

constexpr int TILE = THREADS * ITEMS;

struct Parameters {
  Index lines, length, room_log2;  // each line is padded to a power of two
};

extern "C" __global__ void __launch_bounds__(THREADS)
    sort_short(const Key* __restrict__ keys_in, Key* __restrict__ keys_out, i64* __restrict__ indices, Parameters p) {
  __shared__ HeldKey ranks[TILE];
  __shared__ u16 origins[TILE];
  const int thread = threadIdx.x, room_log2 = p.room_log2, room = 1 << room_log2, length = p.length;
  const i64 first_line = i64(workgroup_index()) * (TILE >> room_log2);
  if (first_line >= p.lines) return;
  const int lines = anygfx::min<i64>(p.lines - first_line, TILE >> room_log2);
  const Index start = Index(first_line) * length;

  const auto is_present = [&](int slot) { return slot >> room_log2 < lines && (slot & (room - 1)) < length; };
  const auto offset_of = [&](int slot) { return start + (slot >> room_log2) * length + (slot & (room - 1)); };

  ANYGFX_UNROLL for (int i = 0; i < ITEMS; ++i) {
    const int slot = i * THREADS + thread;
    const HeldKey key = keys_in[is_present(slot) ? offset_of(slot) : start];
    ranks[slot] = is_present(slot) ? rank_of(key) : LAST_RANK;
    origins[slot] = slot;
  }
  __syncthreads();

  for (int run = 1; run < room; run *= 2) {
    HeldKey own[ITEMS], limit[ITEMS];
    int origin[ITEMS];
    u32 next[ITEMS];  // in bytes: the other run's first key that isn't known to go before ours
    ANYGFX_UNROLL for (int i = 0; i < ITEMS; ++i) {
      const int slot = i * THREADS + thread;
      own[i] = ranks[slot], origin[i] = origins[slot];
      limit[i] = own[i] - !(slot & run);  // the earlier run wins ties
      next[i] = ((slot ^ run) & -run) * sizeof(HeldKey);
    }
    const auto probe = [&](int ahead, int step) {
      const char* const base = reinterpret_cast<const char*>(ranks + ahead);
      ANYGFX_UNROLL for (int i = 0; i < ITEMS; ++i) {
        if (*reinterpret_cast<const HeldKey*>(base + next[i]) <= limit[i]) next[i] += step * sizeof(HeldKey);
      }
    };
    for (int step = run / 2; step > 0; step /= 2) probe(step - 1, step);
    probe(0, 1);
    __syncthreads();
    ANYGFX_UNROLL for (int i = 0; i < ITEMS; ++i) {
      const int slot = i * THREADS + thread;
      const int passed = limit[i] > own[i] ? 0 : next[i] / sizeof(HeldKey) - ((slot ^ run) & -run);  // none is below 0
      const int merged = (slot & ~run) + passed;
      ranks[merged] = own[i], origins[merged] = origin[i];
    }
    __syncthreads();
  }

  u32 first_slot = thread;
  rematerialize(first_slot);  // else every item's offset waits in a register through the merges
  ANYGFX_UNROLL for (int i = 0; i < ITEMS; ++i) {
    const int slot = i * THREADS + first_slot;
    if (!is_present(slot)) continue;
    if (keys_out) keys_out[offset_of(slot)] = keys_in[offset_of(origins[slot])];
    if (indices) indices[offset_of(slot)] = origins[slot] & (room - 1);
  }
}
