// A workgroup keeps TILE_ROWS rows of one side of the scores, the queries or the keys, in registers. The other side
// streams through LDS in tiles of TILE_COLUMNS rows, which are the scores' columns.
// Needs: the engines' constants; THREADS, LDS_BYTES; BUFFERS, which is 2 where tiles are copied straight to LDS.

#include "anygfx/wave/attention_matrix_engine.h"
#include "anygfx/wave/attention_vector_engine.h"
#include "anygfx/wave/wave.h"

namespace anygfx {

#if ROW_BLOCKS
using Engine = MatrixEngine;
#else
using Engine = VectorEngine;
#endif
using Staged = Engine::Staged;

constexpr int ROWS = Engine::ROWS, SCORES = Engine::SCORES, TILE_ROWS = THREADS / WAVE * Engine::WAVE_ROWS;
using Scores = Sum[ROWS][SCORES];

ANYGFX_FUNCTION int first_wave_row() { return wave_broadcast(threadIdx.x / WAVE, 0) * Engine::WAVE_ROWS; }
ANYGFX_FUNCTION int own_row(int i) { return threadIdx.x / WAVE * Engine::WAVE_ROWS + Engine::row(i); }
ANYGFX_FUNCTION int own_column(int j) { return Engine::first_score() + Engine::score_offset(j); }

// Whether own_column(j) < end, in a form that takes no register for each column.
ANYGFX_FUNCTION bool is_column_before(int j, Index end) {
  return Engine::score_offset(j) < end - Engine::first_score();
}

template <class Visit> ANYGFX_FUNCTION void for_scores(Visit visit) {
  ANYGFX_UNROLL for (int i = 0; i < ROWS; ++i) {
    ANYGFX_UNROLL for (int j = 0; j < SCORES; ++j) visit(i, j);
  }
}

// A thread's part of the rows of a result.
template <int Size> struct Sums {
  static constexpr int COUNT = Engine::per_lane(Size), RUN = Engine::RUN, PADDED = Engine::padded(Size);
  Sum values[ROWS][COUNT] = {};

  template <class T> ANYGFX_FUNCTION void store_row(int i, T* row, Sum factor) const {
    ANYGFX_UNROLL for (int run = 0; run < COUNT / RUN; ++run) {
      Pack<Sum, RUN> results;
      ANYGFX_UNROLL for (int e = 0; e < RUN; ++e) results[e] = values[i][run * RUN + e] * factor;
      store_run<Size, PADDED>(row, Engine::sum_column(run), results);
    }
  }
};

// Carries a streamed operand to LDS. Scoring multiplies along its rows, and summing multiplies down its columns,
// which on AMD needs a second image with K_PACK rows interleaved. Rows past the end are zero or repeat the last.
template <int Size, bool ForScoring, bool ForSumming> struct Stream {
  static constexpr bool HAS_PACKS = ForSumming && Engine::K_PACK > 1, HAS_ROWS = ForScoring || (ForSumming && !HAS_PACKS);
  static constexpr int PADDED = Engine::padded(Size), PITCH = PADDED + Engine::PADDING;
  static constexpr int DEPTH = HAS_PACKS ? Engine::K_PACK : 1, PACK_PITCH = HAS_PACKS ? PADDED * DEPTH : PITCH;
  static constexpr int ROWS_SIZE = HAS_ROWS ? TILE_COLUMNS * PITCH : 0, PACKS_SIZE = HAS_PACKS ? TILE_COLUMNS * PADDED : 0;

  // In each round, a thread takes WIDTH elements from each of DEPTH rows.
  static constexpr int WIDTH = (DEPTH == 4 ? 8 : 16) / sizeof(Staged), LANES = PADDED / WIDTH;
  static constexpr int ROUND_ROWS = min(THREADS / LANES * DEPTH, TILE_COLUMNS);
  static constexpr int ROUNDS = ForScoring || ForSumming ? (TILE_COLUMNS + ROUND_ROWS - 1) / ROUND_ROWS : 0;
  static_assert(BUFFERS == 1 || (DEPTH == 1 && is_same<In, Staged> && VECTOR == WIDTH), "a copy can't change the data");

  struct __align__(16) Tile {
    Staged elements[max(ROWS_SIZE + PACKS_SIZE, 1)];

    template <class Resident> ANYGFX_FUNCTION void score(const Resident& resident, Scores& scores) const {
      resident.template multiply<PITCH>(elements, scores);
    }
    ANYGFX_FUNCTION void add_weighted(const Scores& weights, Sums<Size>& sums) const {
      Engine::accumulate<PACK_PITCH>(weights, elements + (HAS_PACKS ? ROWS_SIZE : 0), sums.values);
    }
  };

  Words<In, WIDTH> held[max(ROUNDS, 1)][DEPTH];

  // Calls `take(round, row, column)` for each of this thread's places in the tile.
  template <class Take> static ANYGFX_FUNCTION void for_rounds(Take take) {
    const int first = threadIdx.x / LANES * DEPTH, column = threadIdx.x % LANES * WIDTH;
    if (ROUND_ROWS / DEPTH * LANES < THREADS && first >= ROUND_ROWS) return;
    ANYGFX_UNROLL for (int round = 0; round < ROUNDS; ++round) {
      const int row = round * ROUND_ROWS + first;
      if ((round + 1) * ROUND_ROWS <= TILE_COLUMNS || row < TILE_COLUMNS) take(round, row, column);
    }
  }

  // Starts to load `count` rows, or as many as the tile has.
  ANYGFX_FUNCTION void fetch(Tile& tile, const In* rows, Index stride, Index count) {
    for_rounds([&](int round, int row, int column) {
      if constexpr (BUFFERS == 2) {
        const In* const own = rows + (row - round * ROUND_ROWS) * stride + column;
        const bool exists = row < count && (Size == PADDED || column < Size);
        copy_to_lds(tile.elements + row * PITCH + column, own + round * ROUND_ROWS * i64(stride), exists);
      } else {
        ANYGFX_UNROLL for (int d = 0; d < DEPTH; ++d) {
          held[round][d] = load_run<WIDTH, Size, PADDED>(rows + min(Index(row + d), count - 1) * stride, column);
        }
      }
    });
  }

  ANYGFX_FUNCTION void stage(Tile& tile) const {
    if constexpr (BUFFERS == 2) return;
    for_rounds([&](int round, int row, int column) {
      ANYGFX_UNROLL for (int d = 0; d < (HAS_ROWS ? DEPTH : 0); ++d) {
        Staged* const to = tile.elements + (row + d) * PITCH + column;
        if constexpr (is_same<In, Staged>) store(reinterpret_cast<u32*>(to), held[round][d]);
        else store(to, convert_pack<Staged>(bit_cast<Pack<In, WIDTH>>(held[round][d])));
      }
      if constexpr (HAS_PACKS) {
        Words<In, WIDTH * DEPTH> words;
        ANYGFX_UNROLL for (int w = 0; w < WIDTH * DEPTH / 2; ++w) {
          const int e = w / (DEPTH / 2), d = w % (DEPTH / 2) * 2;
          words[w] = permute_bytes(held[round][d][e / 2], held[round][d + 1][e / 2], e % 2 ? 0x07060302 : 0x05040100);
        }
        store(reinterpret_cast<u32*>(tile.elements + ROWS_SIZE + row * PADDED + column * DEPTH), words);
      }
    });
  }
};

template <class Lds> ANYGFX_FUNCTION Lds& lds_as() {
  static_assert(sizeof(Lds) <= LDS_BYTES, "the plan gave too little LDS");
  extern __shared__ __align__(16) u32 lds_words[];
  return *reinterpret_cast<Lds*>(lds_words);
}

// A step is the work on one streamed tile.
struct Steps {
  Index begin, end;
};
ANYGFX_FUNCTION Index steps_over(Index columns) { return UnsignedIndex(columns + TILE_COLUMNS - 1) / TILE_COLUMNS; }

// While `use` has one step's buffer, the next step's loads, which `fetch` starts, are in flight. `stage` writes
// whatever must pass through registers on its way to the buffer.
template <class Buffer, class Fetch, class Stage, class Use>
ANYGFX_FUNCTION void pipeline(Buffer (&buffers)[BUFFERS], Steps steps, Fetch fetch, Stage stage, Use use) {
  const Index begin = steps.begin, end = steps.end;
  if (begin >= end) return;
  fetch(buffers[0], begin);
  int current = 0;
  ANYGFX_NO_UNROLL for (Index step = begin; step < end; ++step, current ^= BUFFERS - 1) {
    stage(buffers[current], step);
    if constexpr (BUFFERS == 2) {
      end_copy_group();
      wait_for_copy_groups<0>();
    }
    __syncthreads();
    if (step + 1 < end) fetch(buffers[current ^ (BUFFERS - 1)], step + 1);
    use(buffers[current], step);
    if constexpr (BUFFERS == 1) __syncthreads();
  }
}

}  // namespace anygfx
