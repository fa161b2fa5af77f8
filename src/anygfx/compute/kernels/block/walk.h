// How a workgroup walks a tensor whose axes are either kept or reduced. ops/walk.py plans it.
//
// Neighbouring threads, and the VECTOR elements of one load, run along whichever kind of axis is densest
// in memory. The reduced range may be split between workgroups.
// Needs: THREADS, REDUCED_LANES, ALONG_KEPT, VECTOR, UNROLL, KEPT_RANK, REDUCED_RANK.

#include "anygfx/thread/axes.h"
#include "anygfx/block/block.h"

namespace anygfx {

constexpr int KEPT_LANES = THREADS / REDUCED_LANES;
constexpr int KEPT_VECTOR = ALONG_KEPT ? VECTOR : 1;  // results that one thread holds
constexpr int REDUCED_VECTOR = ALONG_KEPT ? 1 : VECTOR;

// Which of a thread's results element `i` of a load belongs to.
ANYGFX_FUNCTION constexpr int result_of(int i) { return ALONG_KEPT ? i : 0; }

// Counts are in loads, not elements. The first ReducedOperands operands span both kinds of axis.
template <int Operands, int ReducedOperands> struct Walk {
  Axes<KEPT_RANK, Operands> kept;
  Axes<REDUCED_RANK, ReducedOperands> reduced;
  Divisor tiles;
  Index kept_count, reduced_count, reduced_per_split, splits;

  // The distance between the elements of one load.
  ANYGFX_FUNCTION Index vector_stride(int operand) const {
    return ALONG_KEPT ? kept.inner_stride(operand) : reduced.inner_stride(operand);
  }
};

// One thread's part of a walk.
template <int Operands, int ReducedOperands> struct Walker {
  const Walk<Operands, ReducedOperands>& walk;
  int reduced_lane;
  bool in_range;  // a thread past the last result repeats that result's work and stores nothing
  Index split, kept_index, begin, end;
  Pack<Index, Operands> kept_offsets;

  ANYGFX_FUNCTION Walker(const Walk<Operands, ReducedOperands>& walk, Index workgroup) : walk(walk) {
    const u32 thread = threadIdx.x;
    reduced_lane = ALONG_KEPT ? thread / KEPT_LANES : thread % REDUCED_LANES;
    const int kept_lane = ALONG_KEPT ? thread % KEPT_LANES : thread / REDUCED_LANES;
    split = workgroup;
    kept_index = walk.tiles.take_from(split) * KEPT_LANES + kept_lane;
    in_range = kept_index < walk.kept_count;
    kept_index = min(kept_index, walk.kept_count - 1);
    kept_offsets = walk.kept.template offsets<KEPT_VECTOR>(kept_index);
    begin = split * walk.reduced_per_split;
    end = begin + min(walk.reduced_per_split, walk.reduced_count - begin);
  }

  ANYGFX_FUNCTION bool in_grid() const { return split < walk.splits; }
  ANYGFX_FUNCTION bool stores_results() const { return in_range && reduced_lane == 0; }

  // Where this thread's result `i` lies in an operand that has only kept axes.
  ANYGFX_FUNCTION Index result_offset(int operand, int i) const {
    return kept_offsets[operand] + i * walk.kept.inner_stride(operand);
  }

  ANYGFX_FUNCTION Pack<Index, ReducedOperands> offsets(Index step) const {
    Pack<Index, ReducedOperands> at = walk.reduced.template offsets<REDUCED_VECTOR>(step);
    ANYGFX_UNROLL for (int operand = 0; operand < ReducedOperands; ++operand) at[operand] += kept_offsets[operand];
    return at;
  }

  // Calls `use(fetch(offsets), offsets)` at each of this thread's steps. UNROLL fetches are in flight at
  // once; those past the end repeat the last step, since a branch around a load would serialise the loads.
  template <bool Backwards = false, class Fetch, class Use> ANYGFX_FUNCTION void visit(Fetch fetch, Use use) const {
    ANYGFX_NO_UNROLL for (Index first = begin + reduced_lane; first < end; first += UNROLL * REDUCED_LANES) {
      Pack<Index, ReducedOperands> at[UNROLL];
      decltype(fetch(at[0])) fetched[UNROLL];
      ANYGFX_UNROLL for (int i = 0; i < UNROLL; ++i) {
        const Index step = min(first + i * REDUCED_LANES, end - 1);
        at[i] = offsets(Backwards ? begin + (end - 1 - step) : step);
        fetched[i] = fetch(at[i]);
      }
      ANYGFX_UNROLL for (int i = 0; i < UNROLL; ++i) {
        if (i == 0 || first + i * REDUCED_LANES < end) use(fetched[i], at[i]);
      }
    }
  }
};

// Combines the partial results of the threads that share a kept index. All of them get the totals.
template <class T, int Count, class Combine>
ANYGFX_FUNCTION Pack<T, Count> combine_lanes(const Pack<T, Count>& partial, Combine combine) {
  const auto combine_packs = [=](Pack<T, Count> a, const Pack<T, Count>& b) {
    ANYGFX_UNROLL for (int i = 0; i < Count; ++i) a[i] = combine(a[i], b[i]);
    return a;
  };
  if constexpr (ALONG_KEPT) return block_reduce_columns<THREADS, KEPT_LANES>(partial, combine_packs);
  else return block_reduce<THREADS, REDUCED_LANES>(partial, combine_packs);
}

}  // namespace anygfx
