// A stretch of one line that Lanes neighbouring lanes scan in registers.
// Needs: IN_TYPE, OUT_TYPE, SUM_TYPE, VECTOR, ROWS; RAGGED, set if a line may end within a vector;
// MULTIPLIES, set if the "sums" are products.

#include "anygfx/thread/axes.h"
#include "anygfx/platform/intrinsics.h"
#include "anygfx/wave/wave.h"

namespace anygfx {

using Sum = SUM_TYPE;

struct Combine {
  ANYGFX_FUNCTION Sum operator()(Sum a, Sum b) const { return MULTIPLIES ? a * b : a + b; }
};
ANYGFX_FUNCTION Sum combine(Sum a, Sum b) { return Combine{}(a, b); }

// A sum's identity is -0, since adding +0 would turn a leading -0 into +0.
template <class T = Sum> ANYGFX_FUNCTION T empty_sum() {
  if constexpr (MULTIPLIES) return convert<T>(1);
  else if constexpr (is_complex<T>) return {empty_sum<typename T::Real>(), empty_sum<typename T::Real>()};
  else return T(-0.0);
}

// Every row's offset, worked out ahead for both operands, would overflow AMD's scalar registers.
ANYGFX_FUNCTION Index rematerialized(UnsignedIndex stride) {
  if constexpr (VECTOR > 1) return 1;
  rematerialize(stride);
  return stride;
}

// The lanes take turns by vectors, so every access is coalesced with no transposition through LDS.
// `left` counts the line's elements from the lane's first; `whole` says that no lane's run passes its end.
template <int Lanes> struct Run {
  static constexpr int ROW = Lanes * VECTOR, LENGTH = ROWS * ROW;
  Pack<Sum, VECTOR> rows[ROWS];

  ANYGFX_FUNCTION void read(const IN_TYPE* first, Index stride, bool whole, Index left) {
    stride = rematerialized(stride);
    Pack<IN_TYPE, VECTOR> given[ROWS];
    if (whole) {
      ANYGFX_UNROLL for (int row = 0; row < ROWS; ++row) given[row] = load<VECTOR>(first + row * ROW * stride);
    } else {
      ANYGFX_UNROLL for (int row = 0; row < ROWS; ++row) {
        ANYGFX_UNROLL for (int i = 0; i < VECTOR; ++i) given[row][i] = convert<IN_TYPE>(empty_sum());
        if (row * ROW + VECTOR <= left) {
          given[row] = load<VECTOR>(first + row * ROW * stride);
        } else {
          ANYGFX_UNROLL for (int i = 0; i < RAGGED * (VECTOR - 1); ++i) {
            if (row * ROW + i < left) given[row][i] = first[row * ROW + i];
          }
        }
      }
    }
    ANYGFX_UNROLL for (int row = 0; row < ROWS; ++row) {
      rows[row] = convert_pack<Sum>(convert_pack<OUT_TYPE>(given[row]));  // NumPy casts before it sums
    }
  }

  // Leaves the running sums in place, and returns the last.
  ANYGFX_FUNCTION Sum scan() {
    Sum total = empty_sum();
    ANYGFX_UNROLL for (int row = 0; row < ROWS; ++row) {
      Pack<Sum, VECTOR>& sums = rows[row];
      ANYGFX_UNROLL for (int i = 1; i < VECTOR; ++i) sums[i] = combine(sums[i - 1], sums[i]);
      Sum before = total, row_total = sums[VECTOR - 1];
      if constexpr (Lanes > 1) {
        const Sum in_row = wave_exclusive_scan<Lanes>(row_total, empty_sum(), Combine{});
        before = combine(total, in_row);
        if constexpr (Lanes == WAVE) row_total = wave_broadcast(combine(in_row, row_total), WAVE - 1);
        else row_total = wave_reduce<Lanes>(row_total, Combine{});
      }
      ANYGFX_UNROLL for (int i = 0; i < VECTOR; ++i) sums[i] = combine(before, sums[i]);
      total = combine(total, row_total);
    }
    return total;
  }

  ANYGFX_FUNCTION void write(OUT_TYPE* first, Index stride, bool whole, Index left, Sum before) const {
    stride = rematerialized(stride);
    const auto results = [&](int row) {
      Pack<OUT_TYPE, VECTOR> sums;
      ANYGFX_UNROLL for (int i = 0; i < VECTOR; ++i) sums[i] = convert<OUT_TYPE>(combine(before, rows[row][i]));
      return sums;
    };
    if (whole) {
      ANYGFX_UNROLL for (int row = 0; row < ROWS; ++row) store(first + row * ROW * stride, results(row));
      return;
    }
    ANYGFX_UNROLL for (int row = 0; row < ROWS; ++row) {
      if (row * ROW + VECTOR <= left) {
        store(first + row * ROW * stride, results(row));
      } else {
        ANYGFX_UNROLL for (int i = 0; i < RAGGED * (VECTOR - 1); ++i) {
          if (row * ROW + i < left) first[row * ROW + i] = results(row)[i];
        }
      }
    }
  }
};

}  // namespace anygfx
