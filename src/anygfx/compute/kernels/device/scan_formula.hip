// Running results of an associative formula along the middle axis of (outer, length, inner). One kernel serves
// every shape: a wave walks along each line or, where neighbouring lines lie side by side, a thread does.
// Needs: FORMULA, IN_TYPE, OUT_TYPE, THREADS, UNROLL.

#include "anygfx/thread/complex_formulas.h"
#include "anygfx/thread/terms.h"
#include "anygfx/wave/wave.h"
using namespace anygfx;

using Total = Register<OUT_TYPE>;

struct Parameters {
  Divisor inner;
  Index lines, length, outer_stride, stride, inner_stride, lanes;
};

extern "C" __global__ void __launch_bounds__(THREADS)
    scan_formula(const IN_TYPE* __restrict__ x, OUT_TYPE* __restrict__ out, u64 identity_bits, Parameters p) {
  const bool by_wave = p.lanes > 1;
  const i64 thread = i64(workgroup_index()) * THREADS + threadIdx.x, line = by_wave ? thread / WAVE : thread;
  if (line >= p.lines) return;
  Index outer = line;
  const Index inner = p.inner.take_from(outer), lane = by_wave ? threadIdx.x % WAVE : 0;
  x += outer * p.outer_stride + inner * p.inner_stride;
  out += outer * p.length * p.inner.value + inner;

  const auto combine = [](Total a, Total b) { return in_register<OUT_TYPE>(formulas::FORMULA(a, b)); };
  const Total identity = from_words<OUT_TYPE>(identity_bits);
  Total before = identity;
  for (Index done = 0; done < p.length; done += UNROLL * p.lanes) {
    Total terms[UNROLL];
    ANYGFX_UNROLL for (int i = 0; i < UNROLL; ++i) {
      terms[i] = rounded<OUT_TYPE>(x[anygfx::min(done + i * p.lanes + lane, p.length - 1) * p.stride]);
    }
    ANYGFX_UNROLL for (int i = 0; i < UNROLL; ++i) {
      if (by_wave) before = combine(before, wave_exclusive_scan<WAVE>(terms[i], identity, combine));
      before = combine(before, terms[i]);
      const Index place = done + i * p.lanes + lane;
      if (place < p.length) out[place * p.inner.value] = convert<OUT_TYPE>(before);
      if (by_wave) before = wave_broadcast(before, WAVE - 1);
    }
  }
}
