// One workgroup's product. Slices of A and B, TILE_K deep, travel from memory into some of the LDS buffers
// while another is being multiplied.
// Needs: gemm_sources.h's constants; A_FORM and B_FORM, the arguments of Source after its first; BUFFERS,
// DYNAMIC_LDS_BYTES.

#include "anygfx/block/gemm_sources.h"

namespace anygfx {

using SourceA = Source<TILE_M, A_FORM>;
using SourceB = Source<TILE_N, B_FORM>;
using Product = Engine<SourceA, SourceB>;
constexpr int B_START = Slice<SourceA>::SIZE, BUFFER_BYTES = (B_START + Slice<SourceB>::SIZE) * sizeof(Staged);
static_assert(Product::STEPS % 2 == 0, "the two fragments take turns");

// Both pipelines prefetch the next slices. The partial slice of k goes first, so that the loop meets only whole
// ones. `advance` makes the next slice readable, and frees the buffer of the previous one.
#if BUFFERS == 2

struct Pipeline {
  SourceA& a;
  SourceB& b;
  Staged* const lds;
  Index unread;
  int buffer = BUFFER_BYTES;

  ANYGFX_FUNCTION void start(int ragged_depth) {
    a.fetch<false>(ragged_depth);
    b.fetch<false>(ragged_depth);
  }

  // Fetching right after the barrier gives memory a whole iteration to answer. At the top of the
  // loop, a compiler would move the loads down to their first use.
  ANYGFX_FUNCTION void advance() {
    buffer ^= BUFFER_BYTES;
    a.stage(offset_by_bytes(lds, buffer));
    b.stage(offset_by_bytes(lds + B_START, buffer));
    __syncthreads();
    if (--unread > 0) {
      a.fetch<true>();
      b.fetch<true>();
    }
  }
};

#else

// A matrix unit finishes a slice sooner than memory can deliver one, so several copies are in flight at once.
struct Pipeline {
  SourceA& a;
  SourceB& b;
  Staged* const lds;
  Index unread;
  int buffer = (BUFFERS - 1) * BUFFER_BYTES;

  template <bool Whole> ANYGFX_FUNCTION void copy_if(bool is_needed, int to, int depth = TILE_K) {
    if (is_needed) {
      a.copy<Whole>(offset_by_bytes(lds, to), depth);
      b.copy<Whole>(offset_by_bytes(lds + B_START, to), depth);
    }
    end_copy_group();
  }

  ANYGFX_FUNCTION void start(int ragged_depth) {
    copy_if<false>(true, 0, ragged_depth);
    ANYGFX_UNROLL for (int slice = 1; slice < BUFFERS - 1; ++slice) copy_if<true>(slice < unread, slice * BUFFER_BYTES);
  }

  ANYGFX_FUNCTION void advance() {
    wait_for_copy_groups<BUFFERS - 2>();
    __syncthreads();
    copy_if<true>(--unread >= BUFFERS - 1, buffer);
    buffer = buffer == (BUFFERS - 1) * BUFFER_BYTES ? 0 : buffer + BUFFER_BYTES;
  }
};

#endif

ANYGFX_FUNCTION void multiply(Product& product, SourceA& a, SourceB& b, Index depth) {
#if DYNAMIC_LDS_BYTES
  static_assert(BUFFERS * BUFFER_BYTES <= DYNAMIC_LDS_BYTES, "the plan gave too little LDS");
  extern __shared__ __align__(16) Staged lds[];
#else
  __shared__ __align__(16) Staged lds[BUFFERS * BUFFER_BYTES / sizeof(Staged)];
#endif
  const Index whole_slices = UnsignedIndex(depth - 1) / TILE_K;
  Pipeline pipeline{a, b, lds, whole_slices + 1};
  pipeline.start(int(depth - whole_slices * TILE_K));
  pipeline.advance();

  Product::Fragment fragments[2];
  product.read(fragments[0], lds, lds + B_START, 0);
  ANYGFX_NO_UNROLL do {
    ANYGFX_UNROLL for (int step = 0; step < Product::STEPS; ++step) {
      // The last fragment is already in registers, so one barrier both frees this buffer and fills the next.
      if (step == Product::STEPS - 1) {
        product.pin_sums();
        pipeline.advance();
      }
      const Staged* const slices = offset_by_bytes(lds, pipeline.buffer);
      product.read(fragments[(step + 1) % 2], slices, slices + B_START, (step + 1) % Product::STEPS);
      schedule_barrier();
      product.accumulate(fragments[step % 2]);
      schedule_barrier();
    }
  } while (pipeline.unread >= 0);
}

}  // namespace anygfx
