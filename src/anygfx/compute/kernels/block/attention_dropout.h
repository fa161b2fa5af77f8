// Dropout of attention weights. Whether a weight is kept depends only on its query and key, so every kernel and
// every GPU agrees. A workgroup draws a tile's bits once, into LDS, whichever threads hold its weights.
// Needs: attention_tiles.h's constants; DROPOUT; SEED_IN_MEMORY, set if a kernel is given the seed's address.

#include "anygfx/block/attention_tiles.h"
#include "anygfx/thread/philox.h"

namespace anygfx {

struct Dropout {
  u64 seed, offset;
  u32 fraction;  // the probability, in units of 2^-24
  Sum factor;

  ANYGFX_FUNCTION Dropout(f64 probability, u64 seed, u64 offset)
      : seed(SEED_IN_MEMORY ? *reinterpret_cast<const u64*>(seed) : seed),
        offset(offset), fraction(uniform(u32(probability * 0x1p24))),
        factor(!DROPOUT ? 1 : probability < 1 ? 1 / Sum(1 - probability) : 0) {}

  // One bit for each of 16 keys, which is set if its random byte reaches a threshold. That is rounded up or down
  // at random, by bits that are independent of any one word, so each weight's probability is exact.
  ANYGFX_FUNCTION u16 kept_of_sixteen(Index query_number, Index first_key) const {
    const Pack<u32, 4> random = philox(seed, u64(query_number) << 32 | u32(first_key) / 16, offset);
    const u32 threshold = (fraction + ((random[0] ^ random[1] ^ random[2] ^ random[3]) >> 16)) >> 16;
    const u32 headroom = (256 - threshold) * 0x10001;
    u32 carries = 0;  // two bytes are compared at once, each in half a word
    ANYGFX_UNROLL for (int i = 0; i < 8; ++i) {
      carries += (((random[i / 2] >> i % 2 * 8 & 0x00FF00FF) + headroom) & 0x01000100) << i;
    }
    return permute_bytes(carries, carries, 0x03010301);
  }
};

template <int Queries, int Keys> struct KeptBits {
  static_assert(!DROPOUT || Keys % 16 == 0, "a word has 16 keys");
  static constexpr int WORDS = Keys / 16;
  u16 words[DROPOUT ? Queries * WORDS : 1];

  template <class NumberOf> ANYGFX_FUNCTION void draw(Dropout dropout, NumberOf number_of_query, Index first_key) {
    if constexpr (DROPOUT) {
      pin(dropout.seed);  // else the keys of all ten rounds are kept in scalar registers
      ANYGFX_NO_UNROLL for (u32 word = threadIdx.x; word < Queries * WORDS; word += THREADS) {
        words[word] = dropout.kept_of_sixteen(number_of_query(word / WORDS), first_key + word % WORDS * 16);
      }
    }
  }

  // The key is `key + offset`. The two have no bit in common, so one shifted word serves several offsets.
  ANYGFX_FUNCTION bool has(u32 query, u32 key, int offset = 0) const {
    return !DROPOUT || (words[query * WORDS + key / 16 + offset / 16] >> key % 16 & 1 << offset % 16);
  }
};

}  // namespace anygfx
