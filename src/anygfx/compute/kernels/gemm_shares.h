// Where the tiles don't fill the GPU evenly, their slices of k are laid end to end, and each workgroup takes an equal
// share of them (Stream-K). A tile's last slices finish it; whoever has others posts their sum.
// Needs: gemm_loop.h's constants.

#include "anygfx/gemm_loop.h"
#include "anygfx/look_back.h"

namespace anygfx {

struct Shares {
  Divisor slices, count;  // in a tile, and of shares
  Index least, spare;  // slices in each share, and left over

  // The spare slices are spread evenly, so that as many shares as can end with a tile.
  ANYGFX_FUNCTION Index start(Index share) const {
    Index extra = share * spare;
    count.take_from(extra);
    return share * least + extra;
  }
};

// Each share has room for one tile's sums, and a flag that starts as zero.
struct PartialSums {
  static constexpr int WIDTH = 16 / sizeof(Sum), PIECES = sizeof(Product::sums) / 16;
  Sum* values;
  u32* flags;

  static ANYGFX_FUNCTION u32 own_bytes(Index share) {
    u32 bytes = (u32(share) * (PIECES * THREADS) + thread_index()) * 16;
    forget(bytes);  // else each piece's offset is kept in a scalar register
    return bytes;
  }

  ANYGFX_FUNCTION Sum* place(u32 own, int piece) const { return (Sum*)((char*)values + (own + piece * THREADS * 16)); }

  ANYGFX_FUNCTION void post(Index share, const Product& product) const {
    const auto pieces = bit_cast<Pack<Pack<Sum, WIDTH>, PIECES>>(product.sums);
    const u32 own = own_bytes(share);
    ANYGFX_UNROLL for (int piece = 0; piece < PIECES; ++piece) store(place(own, piece), pieces[piece]);
    __syncthreads();
    if (thread_index() == 0) {
      __threadfence();
      publish(flags + share, 1u);
    }
  }

  ANYGFX_FUNCTION void add_to(Product& product, Index share) const {
    if (thread_index() == 0) {
      while (!peek(flags + share)) back_off();
      __threadfence();
    }
    __syncthreads();
    const u32 own = own_bytes(share);
    auto pieces = bit_cast<Pack<Pack<Sum, WIDTH>, PIECES>>(product.sums);
    ANYGFX_UNROLL for (int piece = 0; piece < PIECES; ++piece) {
      const auto addends = load<WIDTH>(place(own, piece));
      ANYGFX_UNROLL for (int e = 0; e < WIDTH; ++e) pieces[piece][e] = pieces[piece][e] + addends[e];
      if (piece % 4 == 3) keep_order();  // all the loads at once would take as many registers again
    }
    copy_bytes(&product.sums, &pieces, sizeof pieces);
  }
};

}  // namespace anygfx
