// Stream-K, for tiles that don't fill the GPU evenly. All tiles' slices of k are laid end to end, and each workgroup
// takes an equal range. The workgroup with a tile's last slice adds the others' partial sums and stores the tile.
// Needs: gemm_loop.h's constants.

#include "anygfx/block/gemm_loop.h"
#include "anygfx/device/look_back.h"

#if STREAM_K

namespace anygfx {

struct StreamK {
  Divisor slices_per_tile, workgroups;
  Index slices_per_workgroup, spare_slices;

  // The spare slices are spread evenly, so that as many ranges as possible end where a tile ends.
  ANYGFX_FUNCTION Index start(Index workgroup) const {
    Index extra = workgroup * spare_slices;
    workgroups.take_from(extra);
    return workgroup * slices_per_workgroup + extra;
  }
};

// Each workgroup has room for one tile's sums, and a flag that starts as zero.
struct PartialSums {
  static constexpr int WIDTH = 16 / sizeof(Sum), PIECES = sizeof(Product::sums) / 16;
  Sum* values;
  u32* flags;

  static ANYGFX_FUNCTION u32 own_bytes(Index workgroup) {
    u32 bytes = (u32(workgroup) * (PIECES * THREADS) + thread_index()) * 16;
    rematerialize(bytes);  // else each piece's offset is kept in a scalar register
    return bytes;
  }

  ANYGFX_FUNCTION Sum* place(u32 own, int piece) const { return (Sum*)((char*)values + (own + piece * THREADS * 16)); }

  ANYGFX_FUNCTION void post(Index workgroup, const Product& product) const {
    const auto pieces = bit_cast<Pack<Pack<Sum, WIDTH>, PIECES>>(product.sums);
    const u32 own = own_bytes(workgroup);
    ANYGFX_UNROLL for (int piece = 0; piece < PIECES; ++piece) store(place(own, piece), pieces[piece]);
    // A barrier doesn't wait for stores to reach the memory that workgroups share, so each wave releases its own.
    __threadfence();
    __syncthreads();
    if (thread_index() == 0) {
      __threadfence();
      atomic_store_word(flags + workgroup, 1u);
    }
  }

  ANYGFX_FUNCTION void add_to(Product& product, Index workgroup) const {
    if (thread_index() == 0) {
      while (!atomic_load_word(flags + workgroup)) back_off();
      __threadfence();
    }
    __syncthreads();
    __threadfence();  // a workgroup's waves may be behind different caches, so each acquires
    const u32 own = own_bytes(workgroup);
    auto pieces = bit_cast<Pack<Pack<Sum, WIDTH>, PIECES>>(product.sums);
    ANYGFX_UNROLL for (int piece = 0; piece < PIECES; ++piece) {
      const auto addends = load<WIDTH>(place(own, piece));
      ANYGFX_UNROLL for (int e = 0; e < WIDTH; ++e) pieces[piece][e] = pieces[piece][e] + addends[e];
      if (piece % 4 == 3) schedule_barrier();  // all the loads at once would take as many registers again
    }
    copy_bytes(&product.sums, &pieces, sizeof pieces);
  }
};

}  // namespace anygfx

#endif
