// out = x * transpose(weights) + bias, for a few rows of x and weights that are unpacked in registers.
//
// Memory limits the speed, so each wave asks for UNROLL steps of weights before it uses the first. A workgroup's
// waves take turns along k, and their sums are added in a fixed order. x comes from cache; like the codes, its
// rows are aligned, and padded with zeros to whole runs.
// Needs: TYPE, SCALE_TYPE, BIAS_TYPE, HAS_BIAS, BITS, GROUP, BLOCK_ROWS, WAVES, UNROLL; MATRIX_TILES, or else
// VECTOR_LANES and VECTOR_LINES.

#include "anygfx/platform/early_start.h"
#include "anygfx/platform/intrinsics.h"
#include "anygfx/thread/axes.h"
#include "anygfx/wave/quantized_engines.h"
using namespace anygfx;

#if MATRIX_TILES
using Engine = QuantizedMatrixEngine<MatrixFeed<TYPE>, TYPE, BITS, GROUP, BLOCK_ROWS, MATRIX_TILES>;
#else
using Engine = QuantizedVectorEngine<TYPE, BITS, BLOCK_ROWS, VECTOR_LANES, VECTOR_LINES>;
#endif
constexpr int RUN = Engine::RUN, STEP = RUN * Engine::LANES, PER_WORD = Codes<BITS>::PER_WORD, WORDS = RUN / PER_WORD;

struct Parameters {
  Index m, n, k, row_blocks, x_stride, codes_stride, group_stride_n, group_stride_k, bias_stride, out_stride_m, out_stride_n;
};

ANYGFX_STARTS_EARLY
extern "C" __global__ void __launch_bounds__(WAVES * WAVE)
    quantized_linear(const TYPE* x, const u32* codes, const SCALE_TYPE* scales, const u8* zeros, const BIAS_TYPE* bias,
                     TYPE* out, Parameters p) {
  __shared__ f32 partial[WAVES][BLOCK_ROWS][Engine::COLUMNS];
  const Index workgroup = workgroup_index();
  const Index first_row = workgroup % p.row_blocks * BLOCK_ROWS, first_column = workgroup / p.row_blocks * Engine::COLUMNS;
  const int wave = uniform(threadIdx.x / WAVE);
  wait_for_earlier_kernels();
  if (first_column >= p.n) return;

  // A lane that is past an edge loads the last weights again, and meets zeros or stores nothing.
  Engine engine;
  ANYGFX_NO_UNROLL for (Index start = wave * UNROLL * STEP; start < p.k; start += WAVES * UNROLL * STEP) {
    const Index own = start + Engine::part() * RUN;
    QuantizedRun<WORDS, SCALE_TYPE> weights[UNROLL][Engine::LINES];
    ANYGFX_UNROLL for (int step = 0; step < UNROLL; ++step) {
      const UnsignedIndex input = anygfx::min(own + step * STEP, p.k - RUN);
      ANYGFX_UNROLL for (int line = 0; line < Engine::LINES; ++line) {
        const Index column = anygfx::min(first_column + Engine::column(line), p.n - 1);
        const Index group = column * p.group_stride_n + (GROUP ? Index(input / anygfx::max(GROUP, 1)) * p.group_stride_k : 0);
        weights[step][line] = {load<WORDS>(codes + (column * p.codes_stride + Index(input / PER_WORD))), scales[group], zeros[group]};
      }
    }
    wave_barrier(), schedule_barrier();  // else compilers put each load off until its step
    ANYGFX_UNROLL for (int step = 0; step < UNROLL; ++step) {
      const Index input = own + step * STEP;
      Pack<TYPE, RUN> inputs[Engine::X_LINES];
      ANYGFX_UNROLL for (int line = 0; line < Engine::X_LINES; ++line) {
        const Index row = first_row + Engine::row(line);
        constexpr int X_WORDS = RUN * sizeof(TYPE) / 4;
        Pack<u32, X_WORDS> words = {};
        if (Engine::least_row(line) < BLOCK_ROWS && row < p.m && input < p.k) {
          words = load<X_WORDS>(reinterpret_cast<const u32*>(x + (row * p.x_stride + input)));
        }
        inputs[line] = bit_cast<Pack<TYPE, RUN>>(words);
      }
      engine.add(weights[step], inputs);
      schedule_barrier();
    }
  }

  engine.store_sums(partial[wave]);
  __syncthreads();
  for (int place = threadIdx.x; place < BLOCK_ROWS * Engine::COLUMNS; place += WAVES * WAVE) {
    const int r = place / Engine::COLUMNS, c = place % Engine::COLUMNS;
    const Index row = first_row + r, column = first_column + c;
    if (row >= p.m || column >= p.n) continue;
    f32 total = HAS_BIAS ? convert<f32>(bias[column * p.bias_stride]) : 0;
    ANYGFX_UNROLL for (int w = 0; w < WAVES; ++w) total += partial[w][r][c];
    out[row * p.out_stride_m + column * p.out_stride_n] = convert<TYPE>(total);
  }
}
