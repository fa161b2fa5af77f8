// Moves one 32-bit word between the lanes of a wave.
// Each route is chosen by a feature of the target. Every lane of the wave must be active.

#include "anygfx/platform/platform.h"

namespace anygfx {
namespace lanes {

#if ANYGFX_AMD

ANYGFX_FUNCTION int index() {
  const u32 low = __builtin_amdgcn_mbcnt_lo(~0u, 0u);
  return WAVE == 32 ? low : __builtin_amdgcn_mbcnt_hi(~0u, low);
}

ANYGFX_FUNCTION u64 ballot(bool vote) {
#if ANYGFX_WAVE_SIZE == 32
  return __builtin_amdgcn_ballot_w32(vote);
#else
  return __builtin_amdgcn_ballot_w64(vote);
#endif
}

// `lane` must be the same in every lane.
ANYGFX_FUNCTION u32 read(u32 word, int lane) { return __builtin_amdgcn_readlane(word, lane); }

// Clang moves a permlane, and what feeds it, into a branch that only some lanes take: version 17 does so with
// permlanex16, and version 22 with permlane64. The other lanes' values are then never computed.
ANYGFX_FUNCTION u32 in_all_lanes(u32 permuted) {
  pin(permuted);
  return permuted;
}

ANYGFX_FUNCTION u32 gather(u32 word, int lane) {
#if ANYGFX_WAVE_SIZE == 64 && ANYGFX_HAS_PERMLANE16
  // An RDNA wave of 64 runs as two halves, and before gfx12 ds_bpermute can't leave its own.
  const int in_own_half = ((lane & 31) | (index() & 32)) * 4;
#if ANYGFX_HAS_PERMLANE64
  const u32 swapped = in_all_lanes(__builtin_amdgcn_permlane64(word));
#else
  u32 swapped = word;
  for (int source = 0; source < WAVE; ++source) {
    const u32 offered = read(word, source);
    if (index() == (source ^ 32)) swapped = offered;
  }
#endif
  const u32 near = __builtin_amdgcn_ds_bpermute(in_own_half, word);
  const u32 far = __builtin_amdgcn_ds_bpermute(in_own_half, swapped);
  return (lane ^ index()) & 32 ? far : near;
#else
  return __builtin_amdgcn_ds_bpermute(lane * 4, word);
#endif
}

// DPP moves data within rows of 16 lanes as part of an ordinary instruction.
constexpr int SWAP_NEIGHBOURS = 0xB1, SWAP_PAIRS = 0x4E, MIRROR_HALF_ROW = 0x141, MIRROR_ROW = 0x140;
constexpr int SHIFT_ROW_RIGHT = 0x110, BROADCAST_LANE_15 = 0x142, BROADCAST_LANE_31 = 0x143;

// A lane whose source lies outside its row gets 0, which lets the compiler fold the move into its user.
template <int Control> ANYGFX_FUNCTION u32 dpp(u32 word) {
  return __builtin_amdgcn_update_dpp(0u, word, Control, 0xF, 0xF, true);
}

// Odd rows get the last lane of the row before; what even rows get is unspecified.
ANYGFX_FUNCTION u32 from_end_of_previous_row(u32 word) {
#if ANYGFX_HAS_DPP_ROW_BCAST
  return dpp<BROADCAST_LANE_15>(word);
#else
  return in_all_lanes(__builtin_amdgcn_permlanex16(word, word, ~0u, ~0u, false, false));
#endif
}

// The upper half of a wave of 64 gets lane 31.
ANYGFX_FUNCTION u32 from_end_of_previous_half(u32 word) {
#if ANYGFX_HAS_DPP_ROW_BCAST
  return dpp<BROADCAST_LANE_31>(word);
#else
  return read(word, 31);
#endif
}

#else

ANYGFX_FUNCTION int index() {
  int lane;
  asm("mov.u32 %0, %%laneid;" : "=r"(lane));
  return lane;
}
ANYGFX_FUNCTION u64 ballot(bool vote) { return __ballot_sync(~0u, vote); }
ANYGFX_FUNCTION u32 read(u32 word, int lane) { return __shfl_sync(~0u, word, lane); }
ANYGFX_FUNCTION u32 gather(u32 word, int lane) { return __shfl_sync(~0u, word, lane); }

#endif

// A butterfly step. Where each group of Span lanes holds one value, every lane gets its partner group's.
template <int Span> ANYGFX_FUNCTION u32 from_partner_group(u32 word) {
#if ANYGFX_NVIDIA
  return __shfl_xor_sync(~0u, word, Span);
#else
  if constexpr (Span == 1) return dpp<SWAP_NEIGHBOURS>(word);
  else if constexpr (Span == 2) return dpp<SWAP_PAIRS>(word);
  else if constexpr (Span == 4) return dpp<MIRROR_HALF_ROW>(word);
  else if constexpr (Span == 8) return dpp<MIRROR_ROW>(word);
  else if constexpr (Span == 16) {
#if ANYGFX_HAS_PERMLANE16
    return in_all_lanes(__builtin_amdgcn_permlanex16(word, word, 0u, 0u, false, false));
#else
    constexpr int FLIP_LANE_BIT_4 = 0x401F;
    return __builtin_amdgcn_ds_swizzle(word, FLIP_LANE_BIT_4);
#endif
  } else {
#if ANYGFX_HAS_PERMLANE64
    return in_all_lanes(__builtin_amdgcn_permlane64(word));
#else
    const u32 low = read(word, 0), high = read(word, 32);
    return index() < 32 ? high : low;
#endif
  }
#endif
}

// A scan step: a lane for which `continues_scan<Span>` holds gets the partial result that precedes its own.
template <int Span> ANYGFX_FUNCTION u32 from_scan_predecessor(u32 word) {
#if ANYGFX_NVIDIA
  return __shfl_up_sync(~0u, word, Span);
#else
  if constexpr (Span < 16) return dpp<SHIFT_ROW_RIGHT + Span>(word);
  else if constexpr (Span == 16) return from_end_of_previous_row(word);
  else return from_end_of_previous_half(word);
#endif
}

template <int Span> ANYGFX_FUNCTION bool continues_scan(int lane_in_group) {
#if ANYGFX_NVIDIA
  return lane_in_group >= Span;
#else
  return Span < 16 ? lane_in_group % 16 >= Span : (lane_in_group & Span) != 0;
#endif
}

// What lane 0 gets is unspecified.
ANYGFX_FUNCTION u32 from_previous_lane(u32 word) {
  u32 previous = from_scan_predecessor<1>(word);
#if ANYGFX_AMD
  const u32 across_rows = from_end_of_previous_row(word);
  if (index() % 32 == 16) previous = across_rows;
#if ANYGFX_WAVE_SIZE == 64
  const u32 across_halves = from_end_of_previous_half(word);
  if (index() == 32) previous = across_halves;
#endif
#endif
  return previous;
}

// Row broadcasts carry a whole wave's total into its last lane, without the LDS crossbar.
#if ANYGFX_HAS_DPP_ROW_BCAST
constexpr bool TOTALS_FLOW_UPWARD = true;
#else
constexpr bool TOTALS_FLOW_UPWARD = false;
#endif

}  // namespace lanes
}  // namespace anygfx
