// Dropout of attention weights. Whether a weight is kept depends only on its query and key, so every kernel and
// every GPU agrees. A workgroup draws a tile's bits once, into LDS, whichever threads hold its weights.
// Needs: attention_tiles.h's constants; DROPOUT.

#include "anygfx/block/attention_tiles.h"
#include "anygfx/thread/philox.h"

namespace anygfx {

struct Dropout {
  u64 seed, offset;
  u32 threshold;
  Sum factor;

  ANYGFX_FUNCTION Dropout(f64 probability, u64 seed, u64 offset)
      : seed(seed), offset(offset), threshold(uniform(u32(probability * 65536 + 0.5))),
        factor(!DROPOUT ? 1 : probability < 1 ? 1 / Sum(1 - probability) : 0) {}

  // One bit for each of eight keys, which get 16 random bits each. Queries are numbered across heads and batches.
  ANYGFX_FUNCTION u32 kept_of_eight(Index query_number, Index first_key) const {
    const Pack<u32, 4> random = philox(seed, u64(query_number) << 32 | u32(first_key) / 8, offset);
    u32 kept = 0;
    ANYGFX_UNROLL for (int e = 0; e < 8; ++e) kept |= u32((random[e / 2] >> e % 2 * 16 & 0xFFFF) >= threshold) << e;
    return kept;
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
        const Index query = number_of_query(word / WORDS), key = first_key + word % WORDS * 16;
        words[word] = dropout.kept_of_eight(query, key) | dropout.kept_of_eight(query, key + 8) << 8;
      }
    }
  }

  ANYGFX_FUNCTION bool has(u32 query, u32 key) const { return !DROPOUT || words[query * WORDS + key / 16] >> key % 16 & 1; }
};

}  // namespace anygfx
