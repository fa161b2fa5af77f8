// out = alpha * A * B + beta * C, one TILE_M x TILE_N tile of one batch and one split of k per workgroup.
// Where m, n and k are each made of several axes, this is a convolution's "implicit GEMM".
//
// Slices of A and B, TILE_K deep, travel from memory into some of the LDS buffers while another is being
// multiplied.
// Needs: gemm_sources.h's constants; A_FORM and B_FORM, the arguments of Source after its first; OUT_TYPE,
// C_TYPE, READS_C, C_PACKED, OUT_VECTOR; BATCH_RANK, M_RANK, N_RANK; RESIDENT, BAND_ROWS, BUFFERS, DYNAMIC_LDS_BYTES.

#include "anygfx/gemm_sources.h"
using namespace anygfx;

using SourceA = Source<TILE_M, A_FORM>;
using SourceB = Source<TILE_N, B_FORM>;
using Product = Engine<SourceA, SourceB>;
constexpr int B_START = Slice<SourceA>::SIZE, BUFFER_BYTES = (B_START + Slice<SourceB>::SIZE) * sizeof(Staged);
static_assert(Product::STEPS % 2 == 0, "the two fragments take turns");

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

// The two pipelines keep the next slices coming. The ragged slice of k goes first, so that the loop meets only
// whole ones. `turn` makes the next slice readable, and frees the buffer of the last one.
#if BUFFERS == 2

struct Pipeline {
  SourceA& a;
  SourceB& b;
  Staged* const lds;
  Index unread;
  int buffer = BUFFER_BYTES;

  ANYGFX_FUNCTION void start(int ragged_depth) {
    a.fetch<false>(ragged_depth);
    b.fetch<false>(ragged_depth);
  }

  // Fetching right after the barrier gives memory a whole turn of the loop to answer. At the top of the
  // loop, a compiler would move the loads down to their first use.
  ANYGFX_FUNCTION void turn() {
    buffer ^= BUFFER_BYTES;
    a.stage(offset_by_bytes(lds, buffer));
    b.stage(offset_by_bytes(lds + B_START, buffer));
    __syncthreads();
    if (--unread > 0) {
      a.fetch<true>();
      b.fetch<true>();
    }
  }
};

#else

// A matrix unit is through a slice before memory can answer, so several are on their way at once.
struct Pipeline {
  SourceA& a;
  SourceB& b;
  Staged* const lds;
  Index unread;
  int buffer = (BUFFERS - 1) * BUFFER_BYTES;

  template <bool Whole> ANYGFX_FUNCTION void copy_if(bool is_needed, int to, int depth = TILE_K) {
    if (is_needed) {
      a.copy<Whole>(offset_by_bytes(lds, to), depth);
      b.copy<Whole>(offset_by_bytes(lds + B_START, to), depth);
    }
    end_copy_group();
  }

  ANYGFX_FUNCTION void start(int ragged_depth) {
    copy_if<false>(true, 0, ragged_depth);
    ANYGFX_UNROLL for (int slice = 1; slice < BUFFERS - 1; ++slice) copy_if<true>(slice < unread, slice * BUFFER_BYTES);
  }

  ANYGFX_FUNCTION void turn() {
    wait_for_copy_groups<BUFFERS - 2>();
    __syncthreads();
    copy_if<true>(--unread >= BUFFERS - 1, buffer);
    buffer = buffer == (BUFFERS - 1) * BUFFER_BYTES ? 0 : buffer + BUFFER_BYTES;
  }
};

#endif

ANYGFX_FUNCTION void multiply(Product& product, SourceA& a, SourceB& b, Index depth) {
#if DYNAMIC_LDS_BYTES
  static_assert(BUFFERS * BUFFER_BYTES <= DYNAMIC_LDS_BYTES, "the plan gave too little LDS");
  extern __shared__ __align__(16) Staged lds[];
#else
  __shared__ __align__(16) Staged lds[BUFFERS * BUFFER_BYTES / sizeof(Staged)];
#endif
  const Index whole_slices = UnsignedIndex(depth - 1) / TILE_K;
  Pipeline pipeline{a, b, lds, whole_slices + 1};
  pipeline.start(int(depth - whole_slices * TILE_K));
  pipeline.turn();

  Product::Fragment fragments[2];
  product.read(fragments[0], lds, lds + B_START, 0);
  ANYGFX_NO_UNROLL do {
    ANYGFX_UNROLL for (int step = 0; step < Product::STEPS; ++step) {
      // The last fragment is already in registers, so one barrier both frees this buffer and fills the next.
      if (step == Product::STEPS - 1) {
        product.catch_up();
        pipeline.turn();
      }
      const Staged* const slices = offset_by_bytes(lds, pipeline.buffer);
      product.read(fragments[(step + 1) % 2], slices, slices + B_START, (step + 1) % Product::STEPS);
      keep_order();
      product.accumulate(fragments[step % 2]);
      keep_order();
    }
  } while (pipeline.unread >= 0);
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
