// The platform layer, part four: what element-wise functions, scans and sorts need that vendors spell differently.

#include "anygfx/lanes.h"

namespace anygfx {

// One bit for each lane of a wave.
#if ANYGFX_WAVE_SIZE == 32
using LaneMask = u32;
#else
using LaneMask = u64;
#endif

// `publish` and `peek` pass one word between workgroups that run at the same time. They go past the caches that
// a compute unit keeps to itself, and order nothing else, so the word must carry the whole message.

#if ANYGFX_AMD

ANYGFX_FUNCTION f32 round_down(f32 x) { return __builtin_floorf(x); }
ANYGFX_FUNCTION f64 round_down(f64 x) { return __builtin_floor(x); }
ANYGFX_FUNCTION f32 with_sign_of(f32 x, f32 sign) { return __builtin_copysignf(x, sign); }
ANYGFX_FUNCTION f64 with_sign_of(f64 x, f64 sign) { return __builtin_copysign(x, sign); }

template <class T> ANYGFX_FUNCTION void publish(T* address, T word) {
  __hip_atomic_store(address, word, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}
template <class T> ANYGFX_FUNCTION T peek(T* address) {
  return __hip_atomic_load(address, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}
template <class T> ANYGFX_FUNCTION T add_in_memory(T* address, T amount) {
  return __hip_atomic_fetch_add(address, amount, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}
ANYGFX_FUNCTION void increment_in_lds(u32* address) {
  __hip_atomic_fetch_add(address, 1u, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_WORKGROUP);
}

// Lets other waves have the memory system between two looks at a word.
ANYGFX_FUNCTION void back_off() { __builtin_amdgcn_s_sleep(1); }

// Orders LDS accesses among the lanes of a wave.
ANYGFX_FUNCTION void wave_barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

// For a value that is the same in every lane: what follows from it then stays in scalar registers.
ANYGFX_FUNCTION u32 uniform(u32 word) { return __builtin_amdgcn_readfirstlane(word); }

ANYGFX_FUNCTION int count_lanes(LaneMask mask) { return count_bits(mask); }

ANYGFX_FUNCTION int count_lanes_below(LaneMask mask) {
  const u32 low = __builtin_amdgcn_mbcnt_lo(u32(mask), 0u);
  return WAVE == 32 ? low : __builtin_amdgcn_mbcnt_hi(u32(u64(mask) >> 32), low);
}

// The lanes whose `word` has the same bit number `bit` as ours.
ANYGFX_FUNCTION LaneMask lanes_sharing_bit(u32 word, int bit) {
  const i32 spread = i32(word << (31 - bit)) >> 31;
  return ~(LaneMask(lanes::ballot(spread != 0)) ^ LaneMask(i64(spread)));
}

#else

ANYGFX_FUNCTION f32 round_down(f32 x) { return floorf(x); }
ANYGFX_FUNCTION f64 round_down(f64 x) { return ::floor(x); }
ANYGFX_FUNCTION f32 with_sign_of(f32 x, f32 sign) { return copysignf(x, sign); }
ANYGFX_FUNCTION f64 with_sign_of(f64 x, f64 sign) { return copysign(x, sign); }

template <class T> ANYGFX_FUNCTION void publish(T* address, T word) {
  __nv_atomic_store_n(address, word, __NV_ATOMIC_RELAXED, __NV_THREAD_SCOPE_DEVICE);
}
template <class T> ANYGFX_FUNCTION T peek(T* address) {
  return __nv_atomic_load_n(address, __NV_ATOMIC_RELAXED, __NV_THREAD_SCOPE_DEVICE);
}
template <class T> ANYGFX_FUNCTION T add_in_memory(T* address, T amount) { return atomicAdd(address, amount); }
ANYGFX_FUNCTION void increment_in_lds(u32* address) { atomicAdd(address, 1u); }
ANYGFX_FUNCTION void back_off() { __nanosleep(40); }
ANYGFX_FUNCTION void wave_barrier() { __syncwarp(); }
ANYGFX_FUNCTION u32 uniform(u32 word) { return word; }
ANYGFX_FUNCTION int count_lanes(LaneMask mask) { return __popc(mask); }
ANYGFX_FUNCTION int count_lanes_below(LaneMask mask) { return __popc(mask & ((1u << lanes::index()) - 1)); }

// From C++ the compiler makes a select and a shift of each bit; from this, one predicated instruction.
ANYGFX_FUNCTION LaneMask lanes_sharing_bit(u32 word, int bit) {
  u32 mask;
  asm volatile(
      "{ .reg .pred set; and.b32 %0, %1, %2; setp.ne.u32 set, %0, 0;"
      "  vote.ballot.sync.b32 %0, set, 0xffffffff; @!set not.b32 %0, %0; }"
      : "=r"(mask)
      : "r"(word), "r"(1u << bit));
  return mask;
}

#endif

}  // namespace anygfx
