// Turns the transform of a long real signal's pairs into the signal's own spectrum, in place.
// Needs: REAL_TYPE, RANK, THREADS, FINE_BITS, WIDE_INDEX.

#include "anygfx/thread/axes.h"
#include "anygfx/thread/butterfly.h"
using namespace anygfx;

using Value = Complex<REAL_TYPE>;
enum { SIGNAL, BIN, OPERANDS };

struct Parameters {
  Axes<RANK, OPERANDS> axes;
  Index count, stride, pairs;
};

extern "C" __global__ void __launch_bounds__(THREADS)
    fft_untangle(Value* spectra, const Value* __restrict__ roots, Parameters p) {
  const i64 task = i64(workgroup_index()) * THREADS + threadIdx.x;
  if (task >= p.count) return;
  const auto at = p.axes.offsets(Index(task));
  Value* spectrum = spectra + at[SIGNAL];
  const Index bin = at[BIN] * p.stride, mirror = (p.pairs - at[BIN]) * p.stride;
  const auto bins = untangled(element(spectrum, bin), element(spectrum, at[BIN] ? mirror : 0),
                              look_up_root<FINE_BITS>(roots, at[BIN]));
  store<1>(spectrum + bin, {{bins[0]}});
  store<1>(spectrum + mirror, {{bins[1]}});
}
