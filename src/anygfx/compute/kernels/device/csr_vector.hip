// A sparse matrix times a vector. Each wave takes one tile and sums it by a scan that restarts at every row's
// end, so its work is the same whatever the rows' lengths, and it needs neither LDS nor atomics.
// Needs: VALUE_TYPE, IN_TYPE, OUT_TYPE, THREADS, RUN, STEPS, and csr.h's.

#include "anygfx/thread/csr.h"
#include "anygfx/platform/streaming.h"
#include "anygfx/wave/wave.h"
using namespace anygfx;

constexpr int STEP_ENTRIES = WAVE * RUN;

struct Parameters {
  Index tiles, x_stride, out_stride;
};

// A run of neighbouring entries: how many rows end among them, and the sum of those after the last end.
struct Segment {
  Sum open;
  i32 ends;
};

struct Join {
  ANYGFX_FUNCTION Segment operator()(Segment a, Segment b) const {
    return {b.ends ? b.open : a.open + b.open, a.ends + b.ends};
  }
};

extern "C" __global__ void __launch_bounds__(THREADS)
    csr_vector(const VALUE_TYPE* __restrict__ values, const FlaggedColumn* __restrict__ places,
               const i32* __restrict__ first_rows, const IN_TYPE* __restrict__ x, OUT_TYPE* __restrict__ out,
               Sum* __restrict__ carries, Parameters p) {
  const Index tile = workgroup_index() * (THREADS / WAVE) + threadIdx.x / WAVE;
  if (tile >= p.tiles) return;
  const i64 first = i64(tile) * (STEPS * STEP_ENTRIES) + lane_index() * RUN;
  Segment before = {Sum{}, first_rows[tile]};

  // Every load is under way before the first sum.
  Pack<FlaggedColumn, RUN> at[STEPS];
  Pack<VALUE_TYPE, RUN> entries[STEPS];
  Pack<IN_TYPE, RUN> factors[STEPS];
  ANYGFX_UNROLL for (int step = 0; step < STEPS; ++step) {
    at[step] = load_once<RUN>(places + first + step * STEP_ENTRIES);
    entries[step] = load_once<RUN>(values + first + step * STEP_ENTRIES);
  }
  ANYGFX_UNROLL for (int step = 0; step < STEPS; ++step) {
    ANYGFX_UNROLL for (int i = 0; i < RUN; ++i) {
      factors[step][i] = load<1>(x + (at[step][i].is_blank() ? 0 : at[step][i].column()) * p.x_stride)[0];
    }
  }

  ANYGFX_UNROLL for (int step = 0; step < STEPS; ++step) {
    Sum products[RUN];
    Segment own = {};
    ANYGFX_UNROLL for (int i = 0; i < RUN; ++i) {
      const Sum product = convert<Sum>(entries[step][i]) * convert<Sum>(factors[step][i]);
      products[i] = at[step][i].is_blank() ? Sum{} : product;
      own = at[step][i].ends_row() ? Segment{Sum{}, own.ends + 1} : Segment{own.open + products[i], own.ends};
    }
    Segment running = Join{}(before, wave_exclusive_scan(own, Segment{}, Join{}));
    before = wave_broadcast(Join{}(running, own), WAVE - 1);
    ANYGFX_UNROLL for (int i = 0; i < RUN; ++i) {
      running.open = running.open + products[i];
      if (at[step][i].ends_row()) {
        store<1>(out + running.ends * p.out_stride, {{convert<OUT_TYPE>(running.open)}});
        running = {Sum{}, running.ends + 1};
      }
    }
  }
  if (lane_index() == 0) store<1>(carries + tile, {{before.open}});
}
