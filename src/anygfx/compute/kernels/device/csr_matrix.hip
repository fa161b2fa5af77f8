// A sparse matrix times a dense one. Each thread walks one tile for VECTOR columns, and neighbouring threads
// take neighbouring columns, so together they read whole rows of x.
// Needs: VALUE_TYPE, IN_TYPE, OUT_TYPE, THREADS, TILE, RUN, VECTOR, OUT_PACKED, and csr.h's.

#include "anygfx/thread/csr.h"
using namespace anygfx;

struct Parameters {
  Divisor vectors;  // in a row of x
  Index tasks, x_row_stride, x_column_stride, out_row_stride, out_column_stride;
};

extern "C" __global__ void __launch_bounds__(THREADS)
    csr_matrix(const VALUE_TYPE* __restrict__ values, const FlaggedColumn* __restrict__ places,
               const i32* __restrict__ first_rows, const IN_TYPE* __restrict__ x, OUT_TYPE* __restrict__ out,
               Sum* __restrict__ carries, Parameters p) {
  const i64 task = i64(workgroup_index()) * THREADS + threadIdx.x;
  if (task >= p.tasks) return;
  Index tile = task;
  const Index column = p.vectors.take_from(tile) * VECTOR;
  values += i64(tile) * TILE;
  places += i64(tile) * TILE;
  x += column * p.x_column_stride;
  out += column * p.out_column_stride + first_rows[tile] * p.out_row_stride;

  Pack<Sum, VECTOR> sums = {};
  ANYGFX_NO_UNROLL for (int first = 0; first < TILE; first += RUN) {
    const auto at = load<RUN>(places + first);
    const auto entries = load<RUN>(values + first);
    Pack<IN_TYPE, VECTOR> rows[RUN];
    ANYGFX_UNROLL for (int i = 0; i < RUN; ++i) {
      const Index row = at[i].is_blank() ? 0 : at[i].column();
      rows[i] = load<VECTOR>(x + row * p.x_row_stride);
    }
    ANYGFX_UNROLL for (int i = 0; i < RUN; ++i) {
      ANYGFX_UNROLL for (int j = 0; j < VECTOR; ++j) {
        sums[j] = add_product(sums[j], convert<Sum>(entries[i]), convert<Sum>(rows[i][j]));
      }
      if (at[i].is_blank()) sums = {};  // its value is zero, but x may hold infinities
      if (at[i].ends_row()) {
        store_strided<OUT_PACKED>(out, p.out_column_stride, convert_pack<OUT_TYPE>(sums));
        out += p.out_row_stride;
        sums = {};
      }
    }
  }
  store(carries + task * VECTOR, sums);
}
