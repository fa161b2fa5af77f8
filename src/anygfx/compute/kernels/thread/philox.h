// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011). Its 128 random bits depend only on a key and a counter,
// so any thread can make, or make again, any part of a stream.

#include "anygfx/platform/numeric.h"

namespace anygfx {

ANYGFX_FUNCTION Pack<u32, 4> philox(u64 key, u64 counter_low, u64 counter_high) {
  constexpr u32 MULTIPLIER_0 = 0xD2511F53, MULTIPLIER_1 = 0xCD9E8D57, KEY_STEP_0 = 0x9E3779B9, KEY_STEP_1 = 0xBB67AE85;
  Pack<u32, 4> x = {{u32(counter_low), u32(counter_low >> 32), u32(counter_high), u32(counter_high >> 32)}};
  u32 key_0 = u32(key), key_1 = u32(key >> 32);
  ANYGFX_UNROLL for (int round = 0; round < 10; ++round) {
    const u64 product_0 = u64(MULTIPLIER_0) * x[0], product_1 = u64(MULTIPLIER_1) * x[2];
    x = {{u32(product_1 >> 32) ^ x[1] ^ key_0, u32(product_1), u32(product_0 >> 32) ^ x[3] ^ key_1, u32(product_0)}};
    key_0 += KEY_STEP_0, key_1 += KEY_STEP_1;
  }
  return x;
}

}  // namespace anygfx
