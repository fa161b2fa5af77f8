// One of Winograd's changes of basis: destination = M * source * transpose(M), one small square for each thread.
// Needs: IN_TYPE, OUT_TYPE, SUM_TYPE, BIAS_TYPE; MATRIX, with OUT_SIDE rows of IN_SIDE; RANK, THREADS, OUT_VECTOR;
// CLIP_SOURCE or CLIP_DESTINATION, where that side is an image whose edge a square may cross.

#include "anygfx/thread/axes.h"
using namespace anygfx;

using Sum = SUM_TYPE;

enum { SOURCE, DESTINATION, BIAS, Y, X, OPERANDS };

struct Parameters {
  Axes<RANK, OPERANDS> squares;
  Index count, source_stride_y, source_stride_x, destination_stride_y, destination_stride_x;
  Index first_y, first_x, height, width;
};

// Zeros in the matrix cost nothing, which IEEE arithmetic would not let a compiler decide.
ANYGFX_FUNCTION Pack<Sum, OUT_SIDE> transformed(const Pack<Sum, IN_SIDE>& line) {
  constexpr f64 matrix[OUT_SIDE][IN_SIDE] = {MATRIX};
  Pack<Sum, OUT_SIDE> result;
  ANYGFX_UNROLL for (int i = 0; i < OUT_SIDE; ++i) {
    result[i] = -Sum(0);
    ANYGFX_UNROLL for (int j = 0; j < IN_SIDE; ++j) {
      if (matrix[i][j] != 0) result[i] += Sum(matrix[i][j]) * line[j];
    }
  }
  return result;
}

extern "C" __global__ void __launch_bounds__(THREADS)
    winograd(const IN_TYPE* __restrict__ source, OUT_TYPE* __restrict__ destination, const BIAS_TYPE* bias, Parameters p) {
  const Index square = workgroup_index() * THREADS + threadIdx.x;
  if (square >= p.count) return;
  const Pack<Index, OPERANDS> at = p.squares.offsets(square);
  const auto in_image = [&](int y, int x) {
    return (UnsignedIndex(p.first_y + at[Y] + y) < UnsignedIndex(p.height)) &
           (UnsignedIndex(p.first_x + at[X] + x) < UnsignedIndex(p.width));
  };

  // All the loads are in flight before the first is used.
  IN_TYPE values[IN_SIDE][IN_SIDE] = {};
  ANYGFX_UNROLL for (int y = 0; y < IN_SIDE; ++y) {
    ANYGFX_UNROLL for (int x = 0; x < IN_SIDE; ++x) {
      if (!CLIP_SOURCE || in_image(y, x)) values[y][x] = source[at[SOURCE] + y * p.source_stride_y + x * p.source_stride_x];
    }
  }
  Pack<Sum, OUT_SIDE> columns[IN_SIDE];
  ANYGFX_UNROLL for (int x = 0; x < IN_SIDE; ++x) {
    Pack<Sum, IN_SIDE> column;
    ANYGFX_UNROLL for (int y = 0; y < IN_SIDE; ++y) column[y] = convert<Sum>(values[y][x]);
    columns[x] = transformed(column);
  }

  const Sum offset = bias ? convert<Sum>(bias[at[BIAS]]) : Sum(0);
  ANYGFX_UNROLL for (int y = 0; y < OUT_SIDE; ++y) {
    Pack<Sum, IN_SIDE> line;
    ANYGFX_UNROLL for (int x = 0; x < IN_SIDE; ++x) line[x] = columns[x][y];
    const Pack<Sum, OUT_SIDE> row = transformed(line);
    ANYGFX_UNROLL for (int x = 0; x < OUT_SIDE; x += OUT_VECTOR) {
      if (CLIP_DESTINATION && !in_image(y, x)) continue;
      Pack<OUT_TYPE, OUT_VECTOR> results;
      ANYGFX_UNROLL for (int e = 0; e < OUT_VECTOR; ++e) results[e] = convert<OUT_TYPE>(row[x + e] + offset);
      store(destination + (at[DESTINATION] + y * p.destination_stride_y + x * p.destination_stride_x), results);
    }
  }
}
