// The order in which sorts place elements. Needs: KEY_TYPE.
//
// Elements move as raw bits, and their rank in the order is worked out wherever it is needed. Converting them
// once would lose what tells apart the elements that tie: the sign of a zero, and a NaN's sign and payload.

#include "anygfx/platform/intrinsics.h"
#include "anygfx/platform/numeric.h"

namespace anygfx {

template <int Bytes> struct UnsignedOf;
template <> struct UnsignedOf<1> { using Stored = u8; using Held = u32; };
template <> struct UnsignedOf<2> { using Stored = u16; using Held = u32; };
template <> struct UnsignedOf<4> { using Stored = u32; using Held = u32; };
template <> struct UnsignedOf<8> { using Stored = u64; using Held = u64; };

using Key = UnsignedOf<sizeof(KEY_TYPE)>::Stored;
using HeldKey = UnsignedOf<sizeof(KEY_TYPE)>::Held;

constexpr bool KEY_IS_SHORT_FLOAT = is_same<KEY_TYPE, f16> || is_same<KEY_TYPE, bf16>;
constexpr bool KEY_IS_FLOAT = is_float<KEY_TYPE> || KEY_IS_SHORT_FLOAT;
constexpr HeldKey SIGN_BIT = is_same<KEY_TYPE, Key> ? 0 : HeldKey(1) << (8 * sizeof(Key) - 1);
constexpr HeldKey LAST_RANK = Key(~0ull);
constexpr HeldKey LAST_KEY = LAST_RANK ^ SIGN_BIT;  // pads a tile, since no key comes after it

template <class Value> ANYGFX_FUNCTION bool is_nan_key(HeldKey key) {
  const Value value = bit_cast<Value>(Key(key));
  if constexpr (KEY_IS_SHORT_FLOAT) return convert<f32>(value) != convert<f32>(value);
  else return value != value;
}

// As in NumPy, the two zeros tie, and all NaNs tie at the end.
ANYGFX_FUNCTION HeldKey rank_of(HeldKey key) {
  if constexpr (is_same<KEY_TYPE, f32>) {
    const u32 bits = canonical_bits(bit_cast<f32>(u32(key)));
    return bits ^ (i32(bits) >> 31 | SIGN_BIT);
  } else if constexpr (KEY_IS_FLOAT) {
    return is_nan_key<KEY_TYPE>(key) ? LAST_RANK : key & SIGN_BIT ? Key(-key) : key | SIGN_BIT;
  } else {
    return key ^ SIGN_BIT;
  }
}

constexpr int DIGITS = 256;
ANYGFX_FUNCTION u32 digit_of(HeldKey key, int place) { return byte_of(rank_of(key), place); }

}  // namespace anygfx
