// out = alpha * A * B + beta * C, one TILE_M x TILE_N tile of one batch and one split of k per workgroup.
//
// Slices of A and B, TILE_K deep, travel from memory through registers into one of two LDS buffers while
// the other is being multiplied. Each thread keeps a THREAD_M x THREAD_N piece of the tile in registers.
// Needs: IN_TYPE, STAGED_TYPE, SUM_TYPE, OUT_TYPE, C_TYPE; the tile's sizes and RESIDENT; BATCH_RANK;
// BAND_ROWS, READS_C, OUT_PACKED; and for A and B: _ALONG_K, _VECTOR, _DENSE, _CONJUGATE.

#include "anygfx/axes.h"
using namespace anygfx;

using In = IN_TYPE;
using Staged = STAGED_TYPE;  // what LDS holds: converted once, not at each of its many uses
using Sum = SUM_TYPE;

enum { A, B, C, OUT, OPERANDS };

struct Parameters {
  Axes<BATCH_RANK, OPERANDS> batch;
  Divisor tiles, splits, band_tiles, last_band_rows;
  Index workgroups, full_bands, m, n, k, k_per_split, out_split_stride;
  Index a_stride_m, a_stride_k, b_stride_n, b_stride_k, c_stride_m, c_stride_n, out_stride_m, out_stride_n;
};

constexpr int THREADS_M = TILE_M / THREAD_M, THREADS_N = TILE_N / THREAD_N, THREADS = THREADS_M * THREADS_N;
static_assert(THREADS_M % 4 == 0 && THREADS_N % 8 == 0 && TILE_K % 2 == 0, "the tile doesn't divide evenly");

// A thread's rows and columns come in runs of one LDS read, spread evenly across the tile.
constexpr int RUN = sizeof(Staged) <= 4 ? 4 : 16 / sizeof(Staged);
constexpr int RUN_M = THREAD_M < RUN ? THREAD_M : RUN, RUN_N = THREAD_N < RUN ? THREAD_N : RUN;

template <class T> ANYGFX_FUNCTION T* offset_by_bytes(T* pointer, int bytes) { return (T*)((const char*)pointer + bytes); }

// Carries slices of Rows x TILE_K elements from memory to LDS, where they lie one k after another.
// AlongK says which way neighbouring threads, and the Vector elements of a load, run. Dense: with stride 1.
template <int Rows, bool AlongK, int Vector, bool Dense, bool Conjugate> struct Loader {
  static constexpr int ROW_WIDTH = AlongK ? 1 : Vector, K_WIDTH = AlongK ? Vector : 1;
  static constexpr int NEAR_LANES = AlongK ? lesser(TILE_K / Vector, 8) : lesser(Rows / Vector, THREADS);
  static constexpr int K_LANES = AlongK ? NEAR_LANES : THREADS / NEAR_LANES, ROW_LANES = THREADS / K_LANES;
  static constexpr int ROW_STEP = ROW_LANES * ROW_WIDTH, K_STEP = K_LANES * K_WIDTH;
  static constexpr int ROW_LOADS = Rows / ROW_STEP, K_LOADS = TILE_K / K_STEP;
  static_assert(ROW_LOADS * ROW_STEP == Rows && K_LOADS * K_STEP == TILE_K, "the threads don't cover a slice");

  // Transposing on the way in would put all K_LANES in one LDS bank; a skew spreads them over the 32.
  static constexpr int SKEW = AlongK ? greater(128 / K_LANES, 16) / int(sizeof(Staged)) : 0;
  static constexpr int SLICE = TILE_K * Rows + TILE_K / K_WIDTH * SKEW;
  static ANYGFX_FUNCTION constexpr int lds_offset(int k) { return k * Rows + k / K_WIDTH * SKEW; }

  // One pointer for the workgroup and small offsets per thread: AMD's loads take exactly that pair.
  const char* slice;
  UnsignedIndex byte_offsets[ROW_LOADS];
  Index stride_k;
  int own_k, own_lds_offset;
  Pack<In, Vector> held[ROW_LOADS][K_LOADS];

  ANYGFX_FUNCTION Loader(const In* matrix, Index first_row, Index rows, Index first_k, Index stride_row, Index stride_k)
      : stride_k(Dense && AlongK ? 1 : stride_k) {
    const u32 near = threadIdx.x % NEAR_LANES, far = threadIdx.x / NEAR_LANES;
    const int own_row = (AlongK ? far : near) * ROW_WIDTH;
    own_k = (AlongK ? near : far) * K_WIDTH;
    own_lds_offset = lds_offset(own_k) + own_row;
    slice = reinterpret_cast<const char*>(matrix + first_k * this->stride_k);
    // Rows past the edge repeat the last one. Their products are never stored, so the loop needs no test.
    ANYGFX_UNROLL for (int i = 0; i < ROW_LOADS; ++i) {
      const Index row = lesser(first_row + own_row + i * ROW_STEP, rows - ROW_WIDTH);
      byte_offsets[i] = UnsignedIndex(row * stride_row + own_k * this->stride_k) * UnsignedIndex(sizeof(In));
    }
  }

  // Takes the next `depth` values of k; the rest of the slice is zero.
  template <bool Whole> ANYGFX_FUNCTION void fetch(int depth = TILE_K) {
    const i64 bytes_per_k = i64(stride_k) * i64(sizeof(In));
    pin(byte_offsets);  // widened before the loop, they would need twice the registers and an add for each load
    ANYGFX_UNROLL for (int j = 0; j < K_LOADS; ++j) {
      ANYGFX_UNROLL for (int i = 0; i < ROW_LOADS; ++i) {
        const In* address = reinterpret_cast<const In*>(slice + j * K_STEP * bytes_per_k + byte_offsets[i]);
        if (Whole || own_k + j * K_STEP < depth) held[i][j] = load<Vector>(address);
        else held[i][j] = {};
      }
    }
    slice += depth * bytes_per_k;
  }

  ANYGFX_FUNCTION void stage(Staged* buffer) const {
    ANYGFX_UNROLL for (int j = 0; j < K_LOADS; ++j) {
      ANYGFX_UNROLL for (int i = 0; i < ROW_LOADS; ++i) {
        Pack<Staged, Vector> values;
        ANYGFX_UNROLL for (int e = 0; e < Vector; ++e) values[e] = conjugate_if<Conjugate>(convert<Staged>(held[i][j][e]));
        store_strided<!AlongK>(buffer + own_lds_offset + lds_offset(j * K_STEP) + i * ROW_STEP, Rows, values);
      }
    }
  }
};

using LoaderA = Loader<TILE_M, A_ALONG_K, A_VECTOR, A_DENSE, A_CONJUGATE>;
using LoaderB = Loader<TILE_N, B_ALONG_K, B_VECTOR, B_DENSE, B_CONJUGATE>;
constexpr int BUFFER = LoaderA::SLICE + LoaderB::SLICE;

// A thread's share of one column of A and one row of B.
struct Fragment {
  Pack<Staged, RUN_M> a[THREAD_M / RUN_M];
  Pack<Staged, RUN_N> b[THREAD_N / RUN_N];

  ANYGFX_FUNCTION void read(const Staged* own_a, const Staged* own_b, int k) {
    ANYGFX_UNROLL for (int run = 0; run < THREAD_M / RUN_M; ++run) {
      a[run] = load<RUN_M>(own_a + LoaderA::lds_offset(k) + run * THREADS_M * RUN_M);
    }
    ANYGFX_UNROLL for (int run = 0; run < THREAD_N / RUN_N; ++run) {
      b[run] = load<RUN_N>(own_b + LoaderB::lds_offset(k) + run * THREADS_N * RUN_N);
    }
  }

  // Sweeping the rows back and forth lets each multiply share an operand with the one before.
  ANYGFX_FUNCTION void accumulate(Sum (&sums)[THREAD_M][THREAD_N]) const {
    ANYGFX_UNROLL for (int i = 0; i < THREAD_M; ++i) {
      ANYGFX_UNROLL for (int step = 0; step < THREAD_N; ++step) {
        const int j = i % 2 ? THREAD_N - 1 - step : step;
        sums[i][j] = fused_multiply_add(Sum(a[i / RUN_M][i % RUN_M]), Sum(b[j / RUN_N][j % RUN_N]), sums[i][j]);
      }
    }
  }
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
  __shared__ __align__(16) Staged lds[2 * BUFFER];

  Index batch = workgroup_index();
  if (batch >= p.workgroups) return;
  Index first_m, first_n;
  locate_tile(p, p.tiles.take_from(batch), first_m, first_n);
  const Index split = p.splits.take_from(batch);
  const Pack<Index, OPERANDS> at = p.batch.offsets(batch);
  const Index first_k = split * p.k_per_split, depth = lesser(p.k_per_split, p.k - first_k);

  // Each 32 threads form a 4 x 8 patch in which every square of four reads two runs of A and two of B,
  // which LDS serves as broadcasts.
  const u32 patch = threadIdx.x / 32, lane = threadIdx.x % 32;
  u32 own_bytes[2] = {(patch / (THREADS_N / 8) * 4 + lane / 16 * 2 + lane % 2) * RUN_M * u32(sizeof(Staged)),
                      (patch % (THREADS_N / 8) * 8 + lane % 16 / 2) * RUN_N * u32(sizeof(Staged))};
  pin(own_bytes);  // so that the loop and the stores share two registers
  const Staged* const own_a = offset_by_bytes(lds, own_bytes[0]);
  const Staged* const own_b = offset_by_bytes(lds + LoaderA::SLICE, own_bytes[1]);

  // The ragged slice of k goes first, so that the loop meets only whole ones.
  LoaderA loader_a(a + at[A], first_m, p.m, first_k, p.a_stride_m, p.a_stride_k);
  LoaderB loader_b(b + at[B], first_n, p.n, first_k, p.b_stride_n, p.b_stride_k);
  Index unfetched = UnsignedIndex(depth - 1) / TILE_K;
  loader_a.fetch<false>(int(depth - unfetched * TILE_K));
  loader_b.fetch<false>(int(depth - unfetched * TILE_K));

  // Fetching right after the barrier gives memory a whole turn of the loop to answer. At the top of the
  // loop, a compiler would move the loads down to their first use.
  const auto stage_and_fetch = [&](int buffer) {
    loader_a.stage(offset_by_bytes(lds, buffer));
    loader_b.stage(offset_by_bytes(lds + LoaderA::SLICE, buffer));
    __syncthreads();
    if (unfetched-- > 0) {
      loader_a.fetch<true>();
      loader_b.fetch<true>();
    }
  };

  Sum sums[THREAD_M][THREAD_N] = {};
  Fragment fragments[2];
  int buffer = 0;
  stage_and_fetch(buffer);
  fragments[0].read(own_a, own_b, 0);
  ANYGFX_NO_UNROLL do {
    ANYGFX_UNROLL for (int k = 0; k < TILE_K; ++k) {
      // The last fragment is already in registers, so one barrier both frees this buffer and fills the next.
      if (k == TILE_K - 1) {
        pin(sums);  // else clang puts the multiplies off until after the branch, and spills their operands
        stage_and_fetch(buffer ^= BUFFER * int(sizeof(Staged)));
      }
      fragments[(k + 1) % 2].read(offset_by_bytes(own_a, buffer), offset_by_bytes(own_b, buffer), (k + 1) % TILE_K);
      keep_order();
      fragments[k % 2].accumulate(sums);
      keep_order();
    }
  } while (unfetched >= -1);

  const int own_m = own_bytes[0] / sizeof(Staged), own_n = own_bytes[1] / sizeof(Staged);
  const Sum alpha = factor<Sum>(alpha_re, alpha_im), beta = factor<Sum>(beta_re, beta_im);
  constexpr int WIDTH = OUT_PACKED ? RUN_N : 1;
  out += at[OUT] + split * p.out_split_stride;
  ANYGFX_UNROLL for (int i = 0; i < THREAD_M; ++i) {
    const Index row = first_m + own_m + i / RUN_M * (THREADS_M * RUN_M) + i % RUN_M;
    if (row >= p.m) return;
    ANYGFX_UNROLL for (int j = 0; j < THREAD_N; j += WIDTH) {
      const Index column = first_n + own_n + j / RUN_N * (THREADS_N * RUN_N) + j % RUN_N;
      if (column >= p.n) continue;
      Pack<Sum, WIDTH> results;
      ANYGFX_UNROLL for (int e = 0; e < WIDTH; ++e) results[e] = scaled(alpha, sums[i][j + e]);
      if constexpr (READS_C) {
        const auto old = load<WIDTH>(c + at[C] + row * p.c_stride_m + column * p.c_stride_n);
        ANYGFX_UNROLL for (int e = 0; e < WIDTH; ++e) results[e] = results[e] + scaled(beta, convert<Sum>(old[e]));
      }
      store(out + row * p.out_stride_m + column * (OUT_PACKED ? 1 : p.out_stride_n), convert_each<OUT_TYPE>(results));
    }
  }
}
