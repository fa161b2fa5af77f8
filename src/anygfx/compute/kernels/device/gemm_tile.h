// The tiled GEMM kernel's parameters, and where each of its tiles lies.
// Needs: gemm_loop.h's constants; BATCH_RANK, M_RANK, N_RANK, BAND_ROWS, EPILOGUE_OPERANDS.

#include "anygfx/device/stream_k.h"

namespace anygfx {

// Where tensor maps describe A and B, their offsets in the batch count matrices.
enum { C, OUT, RESULT_OPERANDS = OUT + EPILOGUE_OPERANDS, A = RESULT_OPERANDS, B, OPERANDS };

struct Parameters {
  Divisor tiles, splits, band_tiles, last_band_rows;
  Index workgroups, full_bands, m, n, k, k_per_split, out_split_stride;
  Window window;
  Axes<BATCH_RANK, OPERANDS> batch;
  SourceA::Description a;
  SourceB::Description b;
  Axes<M_RANK, RESULT_OPERANDS> result_rows;
  Axes<N_RANK, RESULT_OPERANDS> result_columns;
#if STREAM_K
  StreamK stream_k;
#endif
};

struct Tile {
  Index first_m, first_n, split;
  Pack<Index, OPERANDS> at;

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

}  // namespace anygfx
