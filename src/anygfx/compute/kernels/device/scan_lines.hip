// Running sums of many lines, with LANES lanes walking along each.
//
// Lines that are too few to fill the GPU are cut into chunks. A launch with TOTALS then only sums each chunk into
// `carries`; once those are scanned, a second launch starts each chunk from its predecessor's.
// Needs: scan_run.h's constants; RANK, THREADS, LANES, TOTALS.

#include "anygfx/wave/scan_run.h"
using namespace anygfx;

// CHUNK has no array behind it: its strides give a chunk's number in its line.
enum { X, OUT, CARRY, CHUNK, OPERANDS };

struct Parameters {
  Axes<RANK, OPERANDS> chunk_axes;
  Index chunks, length, chunk_length, x_stride, out_stride, out_start, carry_stride;
};

extern "C" __global__ void __launch_bounds__(THREADS)
    scan_lines(const IN_TYPE* x, OUT_TYPE* out, Sum* carries, Parameters p) {
  const i64 flat = i64(workgroup_index()) * (THREADS / LANES) + threadIdx.x / LANES;
  // Lanes with no line don't return, since wave primitives need every lane.
  const bool present = flat < p.chunks;
  const auto at = p.chunk_axes.offsets(present ? Index(flat) : 0);
  const Index length = present ? anygfx::min(p.chunk_length, p.length - at[CHUNK] * p.chunk_length) : 0;
  out += p.out_start;
  Sum before = !TOTALS && at[CHUNK] > 0 ? carries[at[CARRY] - p.carry_stride] : empty_sum();

  for (Index done = 0; done < p.chunk_length; done += Run<LANES>::LENGTH) {
    const Index first = done + threadIdx.x % LANES * VECTOR;
    const bool whole = !wave_ballot(done + Run<LANES>::LENGTH > length);
    Run<LANES> run;
    run.read(x + at[X] + i64(first) * p.x_stride, p.x_stride, whole, length - first);
    const Sum total = run.scan();
    if (!TOTALS) run.write(out + at[OUT] + i64(first) * p.out_stride, p.out_stride, whole, length - first, before);
    before = combine(before, total);
  }
  if (TOTALS && present && threadIdx.x % LANES == 0) carries[at[CARRY]] = before;
}
