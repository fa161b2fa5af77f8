// Unpacks quantised weights, from input `first_input` on. Each thread takes one word of codes.
// Needs: TYPE, SCALE_TYPE, BITS, THREADS; PACKED, where a word's weights can be stored at once.

#include "anygfx/thread/axes.h"
#include "anygfx/thread/codes.h"
using namespace anygfx;

constexpr int PER_WORD = Codes<BITS>::PER_WORD;

struct Parameters {
  Divisor words, group_size;
  Index count, first_input, inputs, codes_stride, group_stride_n, group_stride_k, out_stride_n, out_stride_k;
};

extern "C" __global__ void __launch_bounds__(THREADS)
    dequantize(const u32* codes, const SCALE_TYPE* scales, const u8* zeros, TYPE* out, Parameters p) {
  Index output = workgroup_index() * THREADS + threadIdx.x;
  if (output >= p.count) return;
  const Index input = p.words.take_from(output) * PER_WORD;
  Index group = p.first_input + input;
  const Pack<u32, 1> word = load<1>(codes + (output * p.codes_stride + Index(UnsignedIndex(group) / PER_WORD)));
  p.group_size.take_from(group);
  const Index place = output * p.group_stride_n + group * p.group_stride_k;
  const f32 scale = convert<f32>(scales[place]);
  const u32 zero = zeros[place];

  Pack<f32, PER_WORD> exact;
  ANYGFX_UNROLL for (int i = 0; i < PER_WORD; ++i) exact[i] = scale * Codes<BITS>::single(word, i, zero);
  const Pack<TYPE, PER_WORD> weights = round_in_pairs<TYPE>(exact);
  TYPE* const first = out + (output * p.out_stride_n + input * p.out_stride_k);
  if constexpr (PACKED) {
    store(first, weights);
  } else {
    ANYGFX_UNROLL for (int i = 0; i < PER_WORD; ++i) {
      if (input + i < p.inputs) first[i * p.out_stride_k] = weights[i];
    }
  }
}
