// out = alpha * A * B + beta * C, one TILE_M x TILE_N tile of one batch and one split of k per workgroup.
// Where m, n and k are each made of several axes, this is a convolution's "implicit GEMM".
// Needs: gemm_loop.h's constants; OUT_TYPE, C_TYPE, READS_C, C_PACKED, OUT_VECTOR; BATCH_RANK, M_RANK, N_RANK;
// OCCUPANCY, BAND_ROWS, STREAM_K.

#include "anygfx/device/stream_k.h"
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
#if STREAM_K
  StreamK stream_k;
#endif
};

struct Tile {
  Index first_m, first_n, split;
  Pack<Index, 4> at;

  // Tiles are numbered in bands of BAND_ROWS rows, so that those in flight share their operands in cache.
  ANYGFX_FUNCTION Tile(const Parameters& p, Index number) {
    Index band = p.tiles.take_from(number);
    Index column = p.band_tiles.take_from(band);
    Index row = UnsignedIndex(column) % BAND_ROWS;
    if (band < p.full_bands) column = UnsignedIndex(column) / BAND_ROWS;
    else row = p.last_band_rows.take_from(column);
    first_m = (band * BAND_ROWS + row) * TILE_M;
    first_n = column * TILE_N;
    split = p.splits.take_from(number);
    at = p.batch.offsets(number);
  }
};

// If this returned the product, NVRTC would put half of the multiply-adds' operands in one register bank.
ANYGFX_FUNCTION void accumulate_tile(Product& product, const Parameters& p, const Tile& tile, const In* a, const In* b, Index first_k,
                            Index depth) {
  SourceA source_a(a + tile.at[A], p.a, p.window, tile.first_m, p.m, first_k);
  SourceB source_b(b + tile.at[B], p.b, p.window, tile.first_n, p.n, first_k);
  multiply(product, source_a, source_b, anygfx::min(depth, p.k - first_k));
}

ANYGFX_FUNCTION void write(const Parameters& p, const Tile& tile, const Product& product, Sum alpha, Sum beta,
                           const C_TYPE* c, OUT_TYPE* out) {
  constexpr int WIDTH = anygfx::min(OUT_VECTOR, Product::RUN), STORES = Product::RUNS * Product::RUN / WIDTH;
  const auto column_of = [&](int j) { return tile.first_n + product.column(j * WIDTH / Product::RUN) + j * WIDTH % Product::RUN; };
  Pack<Index, 2> columns[STORES];
  ANYGFX_UNROLL for (int j = 0; j < STORES; ++j) columns[j] = p.result_columns.offsets(anygfx::min(column_of(j), p.n - WIDTH));

  out += tile.at[OUT] + tile.split * p.out_split_stride;
  ANYGFX_UNROLL for (int i = 0; i < Product::ROWS; ++i) {
    if (tile.first_m + product.row(i) >= p.m) return;
    const Pack<Index, 2> row = p.result_rows.offsets(tile.first_m + product.row(i));
    ANYGFX_UNROLL for (int j = 0; j < STORES; ++j) {
      if (column_of(j) >= p.n) continue;
      Pack<Sum, WIDTH> results;
      ANYGFX_UNROLL for (int e = 0; e < WIDTH; ++e) {
        results[e] = scaled(alpha, product.sum(i, j * WIDTH / Product::RUN, j * WIDTH % Product::RUN + e));
      }
      if constexpr (READS_C) {
        const auto old = load_strided<WIDTH, C_PACKED>(c + (tile.at[C] + row[C] + columns[j][C]), p.result_columns.inner_stride(C));
        ANYGFX_UNROLL for (int e = 0; e < WIDTH; ++e) results[e] = results[e] + scaled(beta, convert<Sum>(old[e]));
      }
      store(out + (row[OUT] + columns[j][OUT]), convert_pack<OUT_TYPE>(results));
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, OCCUPANCY)
    gemm(const In* __restrict__ a, const In* __restrict__ b, const C_TYPE* c, OUT_TYPE* out, f64 alpha_re,
         f64 alpha_im, f64 beta_re, f64 beta_im,
#if STREAM_K
         Sum* partial_sums, u32* flags,
#endif
         Parameters p) {
#if STREAM_K
  // A workgroup runs through its slices backwards. It therefore posts its partial sums before it waits for any,
  // and waits only for workgroups that have started.
  const PartialSums partials{partial_sums, flags + 1};
  const auto in_scalars = [](Sum x) { return move_by_words(x, [](u32 word) { return uniform(word); }); };
  const Sum alpha = in_scalars(factor<Sum>(alpha_re, alpha_im)), beta = in_scalars(factor<Sum>(beta_re, beta_im));
  const Index workgroup = take_ticket(flags), start = p.stream_k.start(workgroup);
  ANYGFX_NO_UNROLL for (Index end = p.stream_k.start(workgroup + 1); end > start;) {
    Index number = end - 1;
    const Index last = p.stream_k.slices_per_tile.take_from(number), tile_start = end - 1 - last;
    const Index first = anygfx::max(start - tile_start, Index(0));
    const Tile tile(p, number);
    Product product;
    accumulate_tile(product, p, tile, a, b, first * TILE_K, (last + 1 - first) * TILE_K);
    const bool finishes = last + 1 == p.stream_k.slices_per_tile.value;
    // This stays outside the branch below, where clang would keep the sums both before and after it.
    ANYGFX_NO_UNROLL for (Index other = workgroup; finishes && p.stream_k.start(other) > tile_start;) partials.add_to(product, --other);
    product.pin_sums();
    if (finishes) write(p, tile, product, alpha, beta, c, out);
    else partials.post(workgroup, product);
    __syncthreads();
    end = tile_start;
  }
#else
  if (workgroup_index() >= p.workgroups) return;
  const Tile tile(p, workgroup_index());
  Product product;
  accumulate_tile(product, p, tile, a, b, tile.split * p.k_per_split, p.k_per_split);
  write(p, tile, product, factor<Sum>(alpha_re, alpha_im), factor<Sum>(beta_re, beta_im), c, out);
#endif
}
