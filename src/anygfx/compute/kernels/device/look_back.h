// Decoupled look-back: a workgroup learns the sum of the tiles before its own, within one launch.

#include "anygfx/block/block.h"
#include "anygfx/platform/intrinsics.h"

namespace anygfx {

// No GPU promises to start workgroups in order. A workgroup that takes its number from a counter as it starts
// waits only for workgroups that are already running. This ends with a barrier, and a kernel may call it once.
template <class T> ANYGFX_FUNCTION T take_ticket(T* counter) {
  __shared__ T ticket;
  if (threadIdx.x == 0) ticket = atomic_add_global(counter, T(1));
  __syncthreads();
  return move_by_words(ticket, [](u32 word) { return uniform(word); });
}

// A value that one workgroup posts and others await. It starts as zeros. Each piece carries its own flag,
// so no fence is needed.
template <class T> struct Mailbox {
  static constexpr int PIECES = sizeof(T) / 4;
  u64 words[PIECES];

  ANYGFX_FUNCTION void post(T value) {
    u32 pieces[PIECES];
    copy_bytes(pieces, &value, sizeof value);
    ANYGFX_UNROLL for (int i = 0; i < PIECES; ++i) atomic_store_word(words + i, u64(1) << 32 | pieces[i]);
  }

  ANYGFX_FUNCTION T await() {
    u32 pieces[PIECES];
    for (;; back_off()) {
      bool complete = true;
      ANYGFX_UNROLL for (int i = 0; i < PIECES; ++i) {
        const u64 word = atomic_load_word(words + i);
        pieces[i] = u32(word);
        complete &= word >> 32 != 0;
      }
      if (complete) return bit_cast<T>(pieces);
    }
  }
};

// The tiles are the leaves of a tree with WAVE children to a node, and a node's last tile posts the node's sum.
// The tiles before any other are then covered by its earlier siblings and those of its ancestors.
//
// The usual look-back stops at the first finished tile, so its rounding depends on timing. Here every sum has one
// fixed order, no chain of waits is longer than the tree is high, and each level is read by a wave of its own.
template <class T> struct SumTree {
  static constexpr int LEVEL_BITS = WAVE == 32 ? 5 : 6, LEVELS = WAVE == 32 ? 5 : 4;
  Mailbox<T>* nodes;  // level after level, the leaves first
  u32 tiles;

  // Every thread gets the sum of the tiles before `tile`, whose own is `sum`.
  template <int Threads, class Add> ANYGFX_FUNCTION T sum_before(u32 tile, T sum, T zero, Add add) const {
    static_assert(Threads / WAVE >= LEVELS, "each level needs a wave");
    __shared__ T level_sums[LEVELS];
    const int level = uniform(threadIdx.x / WAVE), lane = lane_index();
    if (threadIdx.x == 0) nodes[tile].post(sum);
    if (level < LEVELS) {
      const bool ends_parent = (tile + 1) % (1u << (LEVEL_BITS * (level + 1))) == 0;
      T siblings = zero;
      for (int height = ends_parent ? 0 : level; height <= level; ++height) {
        const u32 node = tile >> (LEVEL_BITS * height), earlier = node % WAVE;
        siblings = lane < earlier ? row(height)[node - earlier + lane].await() : zero;
        siblings = wave_reduce(siblings, add);
        sum = add(siblings, sum);
      }
      if (lane == 0) {
        if (ends_parent) row(level + 1)[tile >> (LEVEL_BITS * (level + 1))].post(sum);
        level_sums[level] = siblings;
      }
    }
    __syncthreads();
    T before = level_sums[0];
    ANYGFX_UNROLL for (int height = 1; height < LEVELS; ++height) before = add(level_sums[height], before);
    return before;
  }

  ANYGFX_FUNCTION Mailbox<T>* row(int level) const {
    u32 start = 0;
    ANYGFX_UNROLL for (int below = 0; below < LEVELS; ++below) {
      if (below < level) start += tiles >> (LEVEL_BITS * below);
    }
    return nodes + start;
  }
};

}  // namespace anygfx
