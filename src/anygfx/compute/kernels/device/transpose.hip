// Copies a batch of matrices whose rows are dense to one whose columns are, through a tile in LDS.
// Needs: IN_TYPE, RANK, THREADS, SIDE; READ_VECTOR, which divides the columns, and WRITE_VECTOR, which divides the rows.

#include "anygfx/thread/axes.h"
using namespace anygfx;

using In = IN_TYPE;

enum { SOURCE, DESTINATION, FIRST_ROW, FIRST_COLUMN, OPERANDS };
constexpr int READ_LANES = SIDE / READ_VECTOR, READS = SIDE * READ_LANES / THREADS;
constexpr int WRITE_LANES = SIDE / WRITE_VECTOR, WRITES = SIDE * WRITE_LANES / THREADS;
constexpr int PITCH = SIDE + (sizeof(In) < 4 ? 4 / sizeof(In) : 1);  // which spreads a column over the banks

struct Parameters {
  Axes<RANK, OPERANDS> tiles;
  Index count, rows, columns, source_stride_row, destination_stride_column;
};

extern "C" __global__ void __launch_bounds__(THREADS)
    transpose(const In* __restrict__ source, In* __restrict__ destination, Parameters p) {
  __shared__ Pack<In, PITCH> tile[SIDE];
  if (workgroup_index() >= p.count) return;
  const Pack<Index, OPERANDS> at = p.tiles.offsets(workgroup_index());

  // Reads past the edge repeat the last one.
  const int read_row = threadIdx.x / READ_LANES, read_column = threadIdx.x % READ_LANES * READ_VECTOR;
  const In* start = source + at[SOURCE] + anygfx::min(at[FIRST_COLUMN] + read_column, p.columns - READ_VECTOR);
  Pack<In, READ_VECTOR> held[READS];
  ANYGFX_UNROLL for (int i = 0; i < READS; ++i) {
    held[i] = load<READ_VECTOR>(start + anygfx::min(at[FIRST_ROW] + read_row + i * (SIDE / READS), p.rows - 1) * p.source_stride_row);
  }
  ANYGFX_UNROLL for (int i = 0; i < READS; ++i) {
    ANYGFX_UNROLL for (int e = 0; e < READ_VECTOR; ++e) tile[read_row + i * (SIDE / READS)][read_column + e] = held[i][e];
  }
  __syncthreads();

  const int row = threadIdx.x % WRITE_LANES * WRITE_VECTOR;
  ANYGFX_UNROLL for (int i = 0; i < WRITES; ++i) {
    const int column = threadIdx.x / WRITE_LANES + i * (SIDE / WRITES);
    if (at[FIRST_ROW] + row >= p.rows || at[FIRST_COLUMN] + column >= p.columns) return;
    Pack<In, WRITE_VECTOR> values;
    ANYGFX_UNROLL for (int e = 0; e < WRITE_VECTOR; ++e) values[e] = tile[row + e][column];
    store(destination + (at[DESTINATION] + (at[FIRST_COLUMN] + column) * p.destination_stride_column + at[FIRST_ROW] + row), values);
  }
}
