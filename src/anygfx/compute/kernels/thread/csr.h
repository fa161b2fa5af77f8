// A sparse matrix as ops/sparse/storage.py lays it out: its entries in row order, cut into equal tiles.
// A tile writes each row that ends in it, and leaves the sum of its entries after the last end as its carry.
// Needs: SUM_TYPE, WIDE_INDEX.

#include "anygfx/thread/axes.h"

namespace anygfx {

using Sum = SUM_TYPE;

// An entry's column, with the top bit set if it is its row's last.
struct FlaggedColumn {
  u32 bits;

  ANYGFX_FUNCTION bool ends_row() const { return bits >> 31; }
  ANYGFX_FUNCTION i32 column() const { return bits & 0x7FFFFFFF; }
  // A blank stands for an empty row, or fills the last tile.
  ANYGFX_FUNCTION bool is_blank() const { return column() == 0x7FFFFFFF; }
};

// A row that starts in one tile and ends in another.
struct SplitRow {
  i32 row, first_tile, carries, unused;
};

template <class T> ANYGFX_FUNCTION T add_product(T total, T a, T b) {
  if constexpr (is_same<T, u64>) return total + a * b;
  else return fused_multiply_add(a, b, total);
}

}  // namespace anygfx
