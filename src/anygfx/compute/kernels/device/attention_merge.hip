// Adds up, in a fixed order, the partial results of workgroups that split a row's work. With SOFTMAX, each part
// is weighted by its share of the row's softmax.
// Needs: attention_rows.h's constants; SIZE, RANK, THREADS, SPLIT_LANES, SOFTMAX.

#include "anygfx/thread/attention_rows.h"
#include "anygfx/wave/wave.h"
using namespace anygfx;

constexpr int RUN = anygfx::min(VECTOR, 4), RUNS = SIZE / RUN;

struct Parameters {
  Index rows, splits;
  Axes<RANK, 1> out_rows;
};

// SPLIT_LANES neighbouring lanes share the splits of one run of a row.
extern "C" __global__ void __launch_bounds__(THREADS)
    attention_merge(const Sum* __restrict__ partial_sums, const Statistics* __restrict__ parts, In* out,
                    Statistics* statistics, Parameters p) {
  const UnsignedIndex item = workgroup_index() * (THREADS / SPLIT_LANES) + threadIdx.x / SPLIT_LANES;
  const Index row = anygfx::min(Index(item / RUNS), p.rows - 1), first = row * p.splits;
  const int column = item % RUNS * RUN, lane = threadIdx.x % SPLIT_LANES;

  Statistics whole = {LOWEST, 0};
  if constexpr (SOFTMAX) {
    for (Index split = lane; split < p.splits; split += SPLIT_LANES) {
      whole.shift = math::fmax(whole.shift, parts[first + split].shift);
    }
    whole.shift = wave_reduce<SPLIT_LANES>(whole.shift, Larger{});
  }
  Pack<Sum, RUN> sums = {};
  for (Index split = lane; split < p.splits; split += SPLIT_LANES) {
    const Pack<Sum, RUN> addends = load<RUN>(partial_sums + (first + split) * SIZE + column);
    const Sum weight = SOFTMAX ? weight_of(parts[first + split].shift, whole.shift) : 1;
    if constexpr (SOFTMAX) whole.total += weight * parts[first + split].total;
    ANYGFX_UNROLL for (int e = 0; e < RUN; ++e) sums[e] += weight * addends[e];
  }
  whole.total = wave_reduce<SPLIT_LANES>(whole.total, Plus{});
  const Sum factor = SOFTMAX ? whole.normaliser() : 1;
  ANYGFX_UNROLL for (int e = 0; e < RUN; ++e) sums[e] = wave_reduce<SPLIT_LANES>(sums[e], Plus{}) * factor;

  if (lane != 0 || item / RUNS >= p.rows) return;
  store_run<SIZE, SIZE>(out + p.out_rows.offsets(row)[0], column, sums);
  if (statistics && column == 0) statistics[row] = whole;
}
