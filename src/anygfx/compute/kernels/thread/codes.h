// Turns the codes of quantised weights into floats. A weight is scale * (code - zero).
//
// A word holds the codes of neighbouring inputs: the even ones in its low half, and the odd ones in its high
// half. A code that is put into the mantissa of a power of two is already a float, so no conversion is needed,
// and subtracting the zero point in the same form leaves their exact difference.

#include "anygfx/platform/matrix_feed.h"

namespace anygfx {

template <int Bits> struct Codes {
  static constexpr int PER_WORD = 32 / Bits, PAIRS_PER_WORD = PER_WORD / 2;

  // code - zero, for one input of those in `words`.
  template <int Words> static ANYGFX_FUNCTION f32 single(const Pack<u32, Words>& words, int input, u32 zero) {
    constexpr u32 TWO_TO_THE_23 = 0x4B000000;
    const int bit = input % 2 * 16 + input % PER_WORD / 2 * Bits;
    const u32 word = words[input / PER_WORD], bytes = Bits == 8 ? word : word >> bit % 8 & 0x0F0F0F0F;
    return bit_cast<f32>(permute_bytes(bytes, TWO_TO_THE_23, 0x07060500 + bit / 8)) - bit_cast<f32>(TWO_TO_THE_23 | zero);
  }

  // The same for inputs 2 * index and 2 * index + 1, as two 16-bit floats.
  template <class T, int Words> static ANYGFX_FUNCTION u32 pair(const Pack<u32, Words>& words, int index, u32 zero) {
    if constexpr (is_same<T, bf16>) {
      const f32 low = single(words, 2 * index, zero), high = single(words, 2 * index + 1, zero);
      return permute_bytes(bit_cast<u32>(low), bit_cast<u32>(high), 0x07060302);
    } else {
      // A byte's high nibble needs no shift: bit 4 of 64.0 is worth one, as bit 0 of 1024.0 is.
      constexpr u32 BOTH = 0x00010001;
      const int bit = index % PAIRS_PER_WORD * Bits, in_byte = bit % 8;
      const u32 power = (in_byte ? 0x5400 : 0x6400) * BOTH, mask = (((1 << Bits) - 1) << in_byte) * BOTH;
      const u32 codes = mask_and_set(words[index / PAIRS_PER_WORD] >> (bit - in_byte), mask, power);
      return subtract_halves(codes, (zero | zero << 16) << in_byte | power);
    }
  }
};

// Neighbouring weights of one output, all in one group.
template <int Words, class Scale> struct QuantizedRun {
  Pack<u32, Words> codes;
  Scale scale;
  u32 zero;
};

}  // namespace anygfx
