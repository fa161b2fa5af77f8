// Two ways for a wave to multiply Rows rows of x by the quantised weights of COLUMNS outputs.
//
// In one step, LANES lanes take neighbouring runs of RUN inputs. Each lane has such a run from LINES outputs and
// from X_LINES rows. A run's products are added up before its scale is applied. Group is 0 for one group per output.

#include "anygfx/thread/codes.h"
#include "anygfx/wave/wave.h"

namespace anygfx {

template <class T, int Bits, int Rows, int Lanes, int Lines> struct QuantizedVectorEngine {
  static constexpr int LANES = Lanes, LINES = Lines, X_LINES = Rows, COLUMNS = WAVE / Lanes * Lines, RUN = 128 / Bits;
  Pack<f32, Rows> sums[Lines] = {};

  static ANYGFX_FUNCTION int part() { return lane_index() % Lanes; }
  static ANYGFX_FUNCTION int column(int line) { return lane_index() / Lanes * Lines + line; }
  static ANYGFX_FUNCTION int row(int line) { return line; }
  static ANYGFX_FUNCTION constexpr int least_row(int line) { return line; }

  template <class Run> ANYGFX_FUNCTION void add(const Run (&weights)[LINES], const Pack<T, RUN> (&x)[X_LINES]) {
    Pack<f32, Rows> unscaled[Lines] = {};
    ANYGFX_UNROLL for (int pair = 0; pair < RUN / 2; ++pair) {
      ANYGFX_UNROLL for (int line = 0; line < Lines; ++line) {
        ANYGFX_UNROLL for (int r = 0; r < Rows; ++r) unscaled[line][r] = add_pair(weights[line], x[r], pair, unscaled[line][r]);
      }
      pin(unscaled);  // else clang unpacks the whole run first, and spills it
    }
    ANYGFX_UNROLL for (int line = 0; line < Lines; ++line) {
      const f32 scale = convert<f32>(weights[line].scale);
      ANYGFX_UNROLL for (int r = 0; r < Rows; ++r) sums[line][r] = fused_multiply_add(scale, unscaled[line][r], sums[line][r]);
    }
  }

  template <class Run> static ANYGFX_FUNCTION f32 add_pair(const Run& weights, const Pack<T, RUN>& x, int pair, f32 sum) {
    if constexpr (HAS_DOT2<T>) {
      const u32 halves = Codes<Bits>::template pair<f16>(weights.codes, pair, weights.zero);
      return dot(bit_cast<Pack<T, 2>>(halves), bit_cast<Pack<Pack<T, 2>, RUN / 2>>(x)[pair], sum);
    }
    ANYGFX_UNROLL for (int i = 2 * pair; i < 2 * pair + 2; ++i) {
      sum = fused_multiply_add(Codes<Bits>::single(weights.codes, i, weights.zero), convert<f32>(x[i]), sum);
    }
    return sum;
  }

  ANYGFX_FUNCTION void store_sums(f32 (&to)[Rows][COLUMNS]) const {
    ANYGFX_UNROLL for (int line = 0; line < Lines; ++line) {
      ANYGFX_UNROLL for (int r = 0; r < Rows; ++r) {
        const f32 total = wave_reduce<Lanes>(sums[line][r], Plus{});
        if (part() == 0) to[r][column(line)] = total;
      }
    }
  }
};

// The weights are the unit's A, so a lane's results belong to the outputs whose scales it has loaded.
template <class Feed, class T, int Bits, int Group, int Rows, int Tiles> struct QuantizedMatrixEngine {
  static constexpr int ROW_TILES = (Rows + 15) / 16, COLUMNS = 16 * Tiles;
  static constexpr int LANES = Feed::LANES, LINES = Tiles * Feed::LINES, X_LINES = ROW_TILES * Feed::LINES;
  static constexpr int RUN = Group ? min(128 / Bits, Group / LANES) : 128 / Bits;  // a step stays within a group
  typename Feed::Results sums[Tiles][ROW_TILES] = {};

  static ANYGFX_FUNCTION int part() { return Feed::part(); }
  static ANYGFX_FUNCTION int column(int line) { return Feed::row(0) + line * Feed::LINES_APART; }
  static ANYGFX_FUNCTION int row(int line) { return Feed::first_line_of_b() + least_row(line); }
  static ANYGFX_FUNCTION constexpr int least_row(int line) { return line * Feed::LINES_APART; }

  template <class Run> ANYGFX_FUNCTION void add(const Run (&weights)[LINES], const Pack<T, RUN> (&x)[X_LINES]) {
    constexpr int PIECES = RUN / 2 / Feed::PAIRS;
    using Pieces = Pack<Pack<u32, Feed::PAIRS>, PIECES>;
    ANYGFX_UNROLL for (int tile = 0; tile < Tiles; ++tile) {
      const Run* const own = weights + tile * Feed::LINES;
      typename Feed::Results unscaled[ROW_TILES] = {};
      ANYGFX_UNROLL for (int piece = 0; piece < PIECES; ++piece) {
        typename Feed::Lines a, b;
        ANYGFX_UNROLL for (int i = 0; i < Feed::LINES; ++i) {
          ANYGFX_UNROLL for (int j = 0; j < Feed::PAIRS; ++j) {
            a[i][j] = Codes<Bits>::template pair<T>(own[i].codes, piece * Feed::PAIRS + j, own[i].zero);
          }
        }
        ANYGFX_UNROLL for (int t = 0; t < ROW_TILES; ++t) {
          ANYGFX_UNROLL for (int i = 0; i < Feed::LINES; ++i) b[i] = bit_cast<Pieces>(x[t * Feed::LINES + i])[piece];
          Feed::multiply(Feed::as_a(a), Feed::as_b(b), unscaled[t]);
        }
      }
      for_each_result([&](int t, int line, int result, int) {
        sums[tile][t][result] = fused_multiply_add(convert<f32>(own[line].scale), unscaled[t][result], sums[tile][t][result]);
      });
    }
  }

  ANYGFX_FUNCTION void store_sums(f32 (&to)[Rows][COLUMNS]) const {
    ANYGFX_UNROLL for (int tile = 0; tile < Tiles; ++tile) {
      for_each_result([&](int t, int line, int result, int row) {
        if (row < Rows) to[row][column(tile * Feed::LINES + line)] = sums[tile][t][result];
      });
    }
  }

  template <class Visit> static ANYGFX_FUNCTION void for_each_result(Visit visit) {
    ANYGFX_UNROLL for (int t = 0; t < ROW_TILES; ++t) {
      ANYGFX_UNROLL for (int line = 0; line < Feed::LINES; ++line) {
        ANYGFX_UNROLL for (int i = 0; i < Feed::RUNS * Feed::RUN; ++i) {
          const int run = i / Feed::RUN, in_run = i % Feed::RUN;
          visit(t, line, Feed::first_result(line, run) + in_run, 16 * t + Feed::column(run) + in_run);
        }
      }
    }
  }
};

}  // namespace anygfx
