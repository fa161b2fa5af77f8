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

ANYGFX_FUNCTION Staged* lds_buffers() {
#if DYNAMIC_LDS_BYTES
  static_assert(BUFFERS * BUFFER_BYTES <= DYNAMIC_LDS_BYTES, "the plan gave too little LDS");
  extern __shared__ __align__(1024) Staged lds[];  // a swizzle repeats after so many bytes
#else
  __shared__ __align__(16) Staged lds[BUFFERS * BUFFER_BYTES / sizeof(Staged)];
#endif
  return lds;
}

#if WARPGROUPS

// One more warpgroup, the producer, fills the buffers in a ring, and runs ahead into the workgroup's next tile while
// the others store this one. Each side has its own Pipeline.
struct Pipeline {
  struct Barriers {
    PhasedBarrier filled[BUFFERS], emptied[BUFFERS];
  };
  static constexpr int PRODUCER_REGISTERS = 40, EQUAL_SHARE = 65536 / OCCUPANCY / (THREADS + WARPGROUP) / 8 * 8;
  static constexpr int CONSUMER_REGISTERS = (EQUAL_SHARE + (EQUAL_SHARE - PRODUCER_REGISTERS) * WARPGROUP / THREADS) / 8 * 8;
  static constexpr bool MOVES_REGISTERS = CONSUMER_REGISTERS < 256;

  Barriers& barriers = *(Barriers*)offset_by_bytes(lds_buffers(), DYNAMIC_LDS_BYTES - sizeof(Barriers));
  u32 buffer = 0, parity = 0;

  ANYGFX_FUNCTION Pipeline() {
    if (threadIdx.x == 0) {
      ANYGFX_UNROLL for (int i = 0; i < BUFFERS; ++i) barriers.filled[i].set_up(1), barriers.emptied[i].set_up(THREADS / WAVE);
      release_to_bulk_copies();
    }
    __syncthreads();
  }

  // Calls `produce` in one thread and `consume` in the first THREADS.
  template <class Produce, class Consume> static ANYGFX_FUNCTION void divide_roles(Produce produce, Consume consume) {
    if (lanes::read(threadIdx.x / WARPGROUP, 0) == THREADS / WARPGROUP) {
      if constexpr (MOVES_REGISTERS) give_up_registers<PRODUCER_REGISTERS>();
      if (threadIdx.x == THREADS) produce();
    } else {
      if constexpr (MOVES_REGISTERS) claim_registers<CONSUMER_REGISTERS>();
      consume();
    }
  }

  ANYGFX_FUNCTION Staged* slices() const { return offset_by_bytes(lds_buffers(), buffer * BUFFER_BYTES); }

  ANYGFX_FUNCTION void advance() {
    if (++buffer == BUFFERS) buffer = 0, parity ^= 1;
  }

  ANYGFX_FUNCTION void load(SourceA a, SourceB b, u32 bytes, Index depth) {
    ANYGFX_NO_UNROLL for (; depth > 0; depth -= TILE_K, advance()) {
      barriers.emptied[buffer].wait(parity ^ 1);
      barriers.filled[buffer].arrive_and_expect(bytes);
      a.copy(slices(), barriers.filled[buffer]);
      b.copy(slices() + B_START, barriers.filled[buffer]);
    }
  }

  // A slice is started before the previous one has finished, so that the matrix unit never idles.
  ANYGFX_FUNCTION void multiply(Product& product, Index depth) {
    PhasedBarrier* previous = nullptr;
    ANYGFX_NO_UNROLL do {
      barriers.filled[buffer].wait(parity);
      product.start(slices(), slices() + B_START);
      product.wait_for_slices<1>();
      if (previous && threadIdx.x % WAVE == 0) previous->arrive();
      previous = &barriers.emptied[buffer];
      advance();
    } while ((depth -= TILE_K) > 0);
    product.wait_for_slices<0>();
    if (threadIdx.x % WAVE == 0) previous->arrive();
  }
};

#else

static_assert(Product::STEPS % 2 == 0, "the two fragments take turns");

// Both pipelines prefetch the next slices. The last slice of k, which may be partial, goes first, so that the loop
// meets only whole ones. `advance` makes the next slice readable, and frees the buffer of the previous one.
#if BUFFERS == 2

struct Pipeline {
  SourceA& a;
  SourceB& b;
  Staged* const lds;
  Index unread;
  int buffer = BUFFER_BYTES;

  ANYGFX_FUNCTION void start_last(int ragged_depth) {
    a.fetch<false>(ragged_depth);
    b.fetch<false>(ragged_depth);
  }

  ANYGFX_FUNCTION void start_others() {}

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

  ANYGFX_FUNCTION void start_last(int ragged_depth) { copy_if<false>(true, 0, ragged_depth); }

  ANYGFX_FUNCTION void start_others() {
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
  Staged* const lds = lds_buffers();
  const Index whole_slices = UnsignedIndex(depth - 1) / TILE_K;
  Pipeline pipeline{a, b, lds, whole_slices + 1};
  a.skip(whole_slices * TILE_K), b.skip(whole_slices * TILE_K);
  pipeline.start_last(int(depth - whole_slices * TILE_K));
  a.skip(-depth), b.skip(-depth);
  pipeline.start_others();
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

#endif

}  // namespace anygfx
