// Adds the tiles' carries to the rows that they belong to, always in the same order.
// The first workgroups take one element of a long row each; in the rest, each thread takes one of a short row.
// Needs: OUT_TYPE, THREADS, and csr.h's.

#include "anygfx/block/block.h"
#include "anygfx/thread/csr.h"
using namespace anygfx;

struct Parameters {
  Divisor columns;
  Index long_elements, elements, row_stride, column_stride;
};

extern "C" __global__ void __launch_bounds__(THREADS)
    csr_carries(const SplitRow* __restrict__ split_rows, const Sum* __restrict__ carries, OUT_TYPE* out, Parameters p) {
  const bool is_long = workgroup_index() < p.long_elements;
  const i64 element =
      is_long ? workgroup_index() : p.long_elements + i64(workgroup_index() - p.long_elements) * THREADS + threadIdx.x;
  if (element >= p.elements) return;
  Index number = element;
  const Index column = p.columns.take_from(number);
  const SplitRow split = load<1>(split_rows + number)[0];
  carries += split.first_tile * p.columns.value + column;

  Sum total = {};
  _Pragma("unroll 4") for (i32 tile = is_long ? threadIdx.x : 0; tile < split.carries; tile += is_long ? THREADS : 1) {
    total = total + load<1>(carries + tile * p.columns.value)[0];
  }
  if (is_long) total = block_reduce<THREADS>(total, Plus{});
  if (is_long && threadIdx.x) return;
  out += split.row * p.row_stride + column * p.column_stride;
  store<1>(out, {{convert<OUT_TYPE>(total + convert<Sum>(load<1>(out)[0]))}});
}
