// out = alpha * A * B + beta * C, one TILE_M x TILE_N tile of one batch and one split of k per workgroup.
// Where m, n and k are each made of several axes, this is a convolution's "implicit GEMM".
// Needs: gemm_loop.h's constants; OUT_TYPE, C_TYPE, READS_C, C_PACKED, OUT_VECTOR; BATCH_RANK, M_RANK, N_RANK;
// RESIDENT, BAND_ROWS.

#include "anygfx/gemm_loop.h"
using namespace anygfx;

enum { C, OUT, A, B };

struct Parameters {
  Divisor tiles, splits, band_tiles, last_band_rows;
  Index workgroups, full_bands, m, n, k, k_per_split, out_split_stride;
  Window window;
  Axes<BATCH_RANK, 4> batch;
  SourceA::Description a;
  SourceB::Description b;
  Axes<M_RANK, 2> result_rows;
  Axes<N_RANK, 2> result_columns;
};

// Tiles are dealt out in bands of BAND_ROWS rows, so that those in flight share their operands in cache.
ANYGFX_FUNCTION void locate_tile(const Parameters& p, Index tile, Index& first_m, Index& first_n) {
  Index band = tile;
  Index column = p.band_tiles.take_from(band);
  Index row = UnsignedIndex(column) % BAND_ROWS;
  if (band < p.full_bands) column = UnsignedIndex(column) / BAND_ROWS;
  else row = p.last_band_rows.take_from(column);
  first_m = (band * BAND_ROWS + row) * TILE_M;
  first_n = column * TILE_N;
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
    gemm(const In* __restrict__ a, const In* __restrict__ b, const C_TYPE* c, OUT_TYPE* out, f64 alpha_re,
         f64 alpha_im, f64 beta_re, f64 beta_im, Parameters p) {
  Index batch = workgroup_index();
  if (batch >= p.workgroups) return;
  Index first_m, first_n;
  locate_tile(p, p.tiles.take_from(batch), first_m, first_n);
  const Index split = p.splits.take_from(batch), first_k = split * p.k_per_split;
  const Pack<Index, 4> at = p.batch.offsets(batch);

  SourceA source_a(a + at[A], p.a, p.window, first_m, p.m, first_k);
  SourceB source_b(b + at[B], p.b, p.window, first_n, p.n, first_k);
  Product product;
  multiply(product, source_a, source_b, lesser(p.k_per_split, p.k - first_k));

  constexpr int WIDTH = lesser(OUT_VECTOR, Product::RUN), STORES = Product::RUNS * Product::RUN / WIDTH;
  const auto column_of = [&](int j) { return first_n + product.column(j * WIDTH / Product::RUN) + j * WIDTH % Product::RUN; };
  Pack<Index, 2> columns[STORES];
  ANYGFX_UNROLL for (int j = 0; j < STORES; ++j) columns[j] = p.result_columns.offsets(lesser(column_of(j), p.n - WIDTH));

  const Sum alpha = factor<Sum>(alpha_re, alpha_im), beta = factor<Sum>(beta_re, beta_im);
  out += at[OUT] + split * p.out_split_stride;
  ANYGFX_UNROLL for (int i = 0; i < Product::ROWS; ++i) {
    if (first_m + product.row(i) >= p.m) return;
    const Pack<Index, 2> row = p.result_rows.offsets(first_m + product.row(i));
    ANYGFX_UNROLL for (int j = 0; j < STORES; ++j) {
      if (column_of(j) >= p.n) continue;
      Pack<Sum, WIDTH> results;
      ANYGFX_UNROLL for (int e = 0; e < WIDTH; ++e) {
        results[e] = scaled(alpha, product.sum(i, j * WIDTH / Product::RUN, j * WIDTH % Product::RUN + e));
      }
      if constexpr (READS_C) {
        const auto old = load_strided<WIDTH, C_PACKED>(c + (at[C] + row[C] + columns[j][C]), p.result_columns.inner_stride(C));
        ANYGFX_UNROLL for (int e = 0; e < WIDTH; ++e) results[e] = results[e] + scaled(beta, convert<Sum>(old[e]));
      }
      store(out + (row[OUT] + columns[j][OUT]), convert_each<OUT_TYPE>(results));
    }
  }
}
