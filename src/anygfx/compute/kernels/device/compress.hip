// Writes the elements whose bits are set one after another; with POSITIONS, their positions.
//
// A wave takes a group of rows, with one mask to a row, and needs nothing from any other wave: `ends` holds the
// running sums of the groups' counts. Elements that are left out are never read.
// Needs: ELEMENT, POSITIONS, UNIT_STRIDE, THREADS.

#include "anygfx/thread/axes.h"
#include "anygfx/platform/intrinsics.h"
using namespace anygfx;

constexpr int ROWS = 16;  // the bits that a lane of compress_count.hip packs

struct Parameters {
  Index groups, stride;
};

// Masks of 64 bits are read one by one: some releases of comgr crash on splitting a wide load into them.
ANYGFX_FUNCTION Pack<LaneMask, ROWS> masks_at(const LaneMask* bits) {
  Pack<LaneMask, ROWS> masks;
  if constexpr (WAVE == 32) masks = load<ROWS>(bits);
  else ANYGFX_UNROLL for (int row = 0; row < ROWS; ++row) masks[row] = bits[row];
  return masks;
}

extern "C" __global__ void __launch_bounds__(THREADS)
    compress(const ELEMENT* __restrict__ x, const LaneMask* __restrict__ bits, const u64* __restrict__ ends,
             ELEMENT* __restrict__ out, Parameters p) {
  const i64 group = i64(workgroup_index()) * (THREADS / WAVE) + uniform(threadIdx.x / WAVE);
  if (group >= p.groups) return;
  const int lane = threadIdx.x % WAVE;
  const Index stride = UNIT_STRIDE ? 1 : p.stride, first = Index(group) * (ROWS * WAVE) + lane;
  const Pack<LaneMask, ROWS> masks = masks_at(bits + group * ROWS);
  out += group ? ends[group - 1] : 0;
  x += i64(first) * stride;

  Pack<ELEMENT, 1> values[ROWS] = {};
  ANYGFX_UNROLL for (int row = 0; row < ROWS; ++row) {
    if constexpr (POSITIONS) values[row][0] = convert<ELEMENT>(first + row * WAVE);
    else if (masks[row] >> lane & 1) values[row] = load<1>(x + row * WAVE * stride);
  }
  u32 written = 0;
  ANYGFX_UNROLL for (int row = 0; row < ROWS; ++row) {
    if (masks[row] >> lane & 1) store(out + (written + count_lanes_below(masks[row])), values[row]);
    written += count_lanes(masks[row]);
  }
}
