// out = alpha * (the sum of a product's few splits of k, in order) + beta * C.
// Needs: gemm_epilogue.h's constants; SUM_TYPE, C_TYPE, READS_C, C_PACKED; RANK, OUT_VECTOR, THREADS.

#include "anygfx/device/gemm_epilogue.h"
#include "anygfx/platform/early_start.h"
using namespace anygfx;

using Sum = SUM_TYPE;

enum { C, OUT, OPERANDS = OUT + EPILOGUE_OPERANDS };
constexpr int VECTOR = OUT_VECTOR, LOADS_AT_ONCE = 4;

struct Parameters {
  Axes<RANK, OPERANDS> results;
  Index vectors, splits;
};

ANYGFX_STARTS_EARLY
extern "C" __global__ void __launch_bounds__(THREADS)
    gemm_sum(const Sum* partials, EPILOGUE_PARAMETERS, const C_TYPE* c, f64 alpha_re, f64 alpha_im, f64 beta_re,
             f64 beta_im, Parameters p) {
  const Index vector = workgroup_index() * THREADS + threadIdx.x;
  const Pack<Index, OPERANDS> at = p.results.offsets<VECTOR>(anygfx::min(vector, p.vectors - 1));
  wait_for_earlier_kernels();
  if (vector >= p.vectors) return;

  const Epilogue epilogue{EPILOGUE_ARGUMENTS};
  Place<VECTOR> place;
  ANYGFX_UNROLL for (int e = 0; e < EPILOGUE_OPERANDS; ++e) place.offsets[e] = at[OUT + e], place.steps[e] = p.results.inner_stride(OUT + e);
  const auto inputs = epilogue.fetch<VECTOR>(place);
  Pack<C_TYPE, VECTOR> old;
  if constexpr (READS_C) old = load_strided<VECTOR, C_PACKED>(c + at[C], p.results.inner_stride(C));
  Pack<Sum, VECTOR> sums = {};
  ANYGFX_NO_UNROLL for (Index first = 0; first < p.splits; first += LOADS_AT_ONCE) {
    Pack<Sum, VECTOR> terms[LOADS_AT_ONCE];
    ANYGFX_UNROLL for (int i = 0; i < LOADS_AT_ONCE; ++i) {
      terms[i] = load<VECTOR>(partials + (anygfx::min(first + i, p.splits - 1) * p.vectors + vector) * VECTOR);
    }
    ANYGFX_UNROLL for (int i = 0; i < LOADS_AT_ONCE; ++i) {
      ANYGFX_UNROLL for (int e = 0; e < VECTOR; ++e) sums[e] = sums[e] + (first + i < p.splits ? terms[i][e] : Sum{});
    }
  }
  ANYGFX_UNROLL for (int e = 0; e < VECTOR; ++e) {
    sums[e] = scaled(factor<Sum>(alpha_re, alpha_im), sums[e]);
    if constexpr (READS_C) sums[e] = sums[e] + scaled(factor<Sum>(beta_re, beta_im), convert<Sum>(old[e]));
  }
  epilogue.store(place, convert_pack<Out>(sums), inputs);
}
