// Turns a flat index into offsets in several strided operands. ops/axes.py packs these structures.
// Needs: WIDE_INDEX, set when an index or an offset may not fit 31 bits.

#include "anygfx/platform/numeric.h"

namespace anygfx {

#if WIDE_INDEX
using Index = i64;
using UnsignedIndex = u64;
#else
using Index = i32;
using UnsignedIndex = u32;
#endif

// A grid holds fewer than 2^32 work-items along x on AMD, so long grids fold into rows.
constexpr u32 WORKGROUPS_PER_GRID_ROW = 1 << 20;
ANYGFX_FUNCTION Index workgroup_index() { return Index(blockIdx.y) * WORKGROUPS_PER_GRID_ROW + blockIdx.x; }

// GPUs have no integer divider, so the host supplies a reciprocal (Granlund and Montgomery's method).
struct Divisor {
  Index value;
  UnsignedIndex multiplier, shift;

  // Leaves the quotient in `n`, which must not be negative, and returns the remainder.
  ANYGFX_FUNCTION Index take_from(Index& n) const {
    const Index quotient = (multiply_high(UnsignedIndex(n), multiplier) + UnsignedIndex(n)) >> int(shift);
    const Index remainder = n - quotient * value;
    n = quotient;
    return remainder;
  }
};

// Axis 0 varies fastest.
template <int Rank, int Operands> struct Axes {
  Divisor lengths[Rank];
  Index strides[Operands][Rank];

  // Axis 0 is counted in steps of Vector elements.
  template <int Vector = 1> ANYGFX_FUNCTION Pack<Index, Operands> offsets(Index flat) const {
    Pack<Index, Operands> result = {};
    ANYGFX_UNROLL for (int axis = 0; axis < Rank; ++axis) {
      const Index step = axis == Rank - 1 ? flat : lengths[axis].take_from(flat);
      const Index coordinate = axis == 0 ? step * Vector : step;
      ANYGFX_UNROLL for (int operand = 0; operand < Operands; ++operand) {
        result[operand] += coordinate * strides[operand][axis];
      }
    }
    return result;
  }

  ANYGFX_FUNCTION Index inner_stride(int operand) const { return strides[operand][0]; }
};

}  // namespace anygfx
