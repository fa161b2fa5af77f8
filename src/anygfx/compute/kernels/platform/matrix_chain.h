// What a chain of matrix products needs, where one product's results become the next one's operand without
// leaving the registers.

#include "anygfx/platform/intrinsics.h"
#include "anygfx/platform/matrix_unit.h"

namespace anygfx {

#if ANYGFX_AMD

// Two values rounded to a 16-bit type, in one word. A tie between two bfloat16 values rounds away from zero.
template <class T> ANYGFX_FUNCTION u32 round_pair(f32 low, f32 high) {
  if constexpr (is_same<T, f16>) return bit_cast<u32>(Native<_Float16, 2>{_Float16(low), _Float16(high)});
  else return permute_bytes(bit_cast<u32>(low) + 0x8000, bit_cast<u32>(high) + 0x8000, 0x07060302);
}

namespace lanes {

// The bits in which a lane's index differs from that of its source in `from_partner_group`, for spans up to 8.
ANYGFX_FUNCTION constexpr int partner_flip(int span) { return span < 4 ? span : 2 * span - 1; }

// The word of the lane whose index differs in bit Flip, which is 16 or 32.
template <int Flip> ANYGFX_FUNCTION u32 exchange(u32 word) {
#if ANYGFX_HAS_PERMLANE16
  if constexpr (Flip == 16) {
    return in_all_lanes(__builtin_amdgcn_permlanex16(word, word, 0x76543210, 0xFEDCBA98, false, false));
  }
#endif
#if ANYGFX_HAS_PERMLANE64
  if constexpr (Flip == 32) return from_partner_group<32>(word);
#endif
  return gather(word, index() ^ Flip);
}

}  // namespace lanes

#if ANYGFX_HAS_WMMA || ANYGFX_HAS_MFMA

template <class T> struct MatrixChain : MatrixUnit<T, f32> {
  using Unit = MatrixUnit<T, f32>;
  using Operand = typename Unit::Operand;
  static constexpr int HELD = Unit::HELD, GROUPS = Unit::GROUPS;

  // A lane's part of A is PIECES pieces of PIECE neighbouring values of k, from each of its rows.
  static constexpr int PIECE = min(HELD, 8), PIECES = HELD / PIECE;
  static constexpr int DISTINCT_LANES = ANYGFX_REPEATED_OPERANDS ? 16 : WAVE;  // the others repeat their operands
  static ANYGFX_FUNCTION int first_k(int piece) { return lanes::index() / 16 * HELD % 16 + piece * PIECE; }
  static ANYGFX_FUNCTION constexpr int first_word(int, int piece) { return piece * PIECE / 2; }

  static constexpr int RUN_STEP = ANYGFX_REPEATED_OPERANDS ? 4 * GROUPS : 4;  // in columns, between runs of results

  // Combines the values of the lanes that share a row of results.
  template <class Combine> static ANYGFX_FUNCTION f32 across_row(f32 value, Combine combine) {
    value = combine(value, bit_cast<f32>(lanes::exchange<16>(bit_cast<u32>(value))));
    if constexpr (GROUPS == 4) value = combine(value, bit_cast<f32>(lanes::exchange<32>(bit_cast<u32>(value))));
    return value;
  }

  // Puts each Run of words beside the same run of the lane that differs in bit Flip, the lower lane's first.
  template <int Flip, int Run, int Count>
  static ANYGFX_FUNCTION Pack<u32, 2 * Count> interleaved(const Pack<u32, Count>& own) {
    const bool is_upper = lanes::index() & Flip;
    Pack<u32, 2 * Count> words;
    ANYGFX_UNROLL for (int w = 0; w < Count; ++w) {
      const u32 other = lanes::exchange<Flip>(own[w]);
      words[w / Run * 2 * Run + w % Run] = is_upper ? other : own[w];
      words[w / Run * 2 * Run + w % Run + Run] = is_upper ? own[w] : other;
    }
    return words;
  }

  static ANYGFX_FUNCTION Operand operand_from(const typename Unit::Results& results) {
    Pack<u32, Unit::RESULTS / 2> words;
    ANYGFX_UNROLL for (int w = 0; w < Unit::RESULTS / 2; ++w) words[w] = round_pair<T>(results[2 * w], results[2 * w + 1]);
    if constexpr (!ANYGFX_REPEATED_OPERANDS) return bit_cast<Operand>(words);
    else if constexpr (GROUPS == 2) return bit_cast<Operand>(interleaved<16, 2>(words));
    else return bit_cast<Operand>(interleaved<32, 4>(interleaved<16, 2>(words)));
  }

  // These read B from lines of LDS that are Pitch apart, where a line has one column, or K_PACK values of k.
  static constexpr int K_PACK = 4;

  template <int Pitch> static ANYGFX_FUNCTION Operand read_along_k(const T* block) {
    return load<HELD>(block + Unit::column_fed_by(lanes::index() % 16) * Pitch + first_k(0));
  }

  template <int Pitch> static ANYGFX_FUNCTION Operand read_across_k(const T* block) {
    const T* const own = block + first_k(0) / K_PACK * Pitch + Unit::column_fed_by(lanes::index() % 16) * K_PACK;
    Pack<Pack<u32, K_PACK / 2>, HELD / K_PACK> packs;
    ANYGFX_UNROLL for (int i = 0; i < HELD / K_PACK; ++i) {
      packs[i] = load<K_PACK / 2>(reinterpret_cast<const u32*>(own + i * Pitch));
    }
    return bit_cast<Operand>(packs);
  }
};

#endif
#else

template <class T> ANYGFX_FUNCTION u32 round_pair(f32 low, f32 high) {
#if __CUDA_ARCH__ >= 800
  u32 pair;
  if constexpr (is_same<T, f16>) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  else asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
#else
  return convert<T>(low).bits | u32(convert<T>(high).bits) << 16;
#endif
}

namespace lanes {
ANYGFX_FUNCTION constexpr int partner_flip(int span) { return span; }
}  // namespace lanes

template <class T> struct MatrixChain : MatrixUnit<T, f32> {
  using Unit = MatrixUnit<T, f32>;
  using Operand = typename Unit::Operand;

  static constexpr int PIECE = 2, PIECES = 2, DISTINCT_LANES = WAVE, RUN_STEP = 8;
  static ANYGFX_FUNCTION int first_k(int piece) { return Unit::column(piece); }
  static ANYGFX_FUNCTION constexpr int first_word(int row, int piece) { return 2 * piece + row; }

  template <class Combine> static ANYGFX_FUNCTION f32 across_row(f32 value, Combine combine) {
    value = combine(value, __shfl_xor_sync(~0u, value, 1));
    return combine(value, __shfl_xor_sync(~0u, value, 2));
  }

  static ANYGFX_FUNCTION Operand operand_from(const typename Unit::Results& results) {
    Operand words;
    ANYGFX_UNROLL for (int w = 0; w < 4; ++w) words[w] = round_pair<T>(results[2 * w], results[2 * w + 1]);
    return words;
  }

  static constexpr int K_PACK = 1;  // ldmatrix transposes as it reads
  template <int Pitch, bool AlongK> struct Lines {
    static constexpr int PITCH = Pitch;
    static constexpr bool ALONG_K = AlongK;
  };
  template <class Slice> static ANYGFX_FUNCTION Operand read_b(const T* block) {
    return Unit::template read<false, Slice>(block + Unit::template own_offset<false, Slice>());
  }
  template <int Pitch> static ANYGFX_FUNCTION Operand read_along_k(const T* block) {
    return read_b<Lines<Pitch, true>>(block);
  }
  template <int Pitch> static ANYGFX_FUNCTION Operand read_across_k(const T* block) {
    return read_b<Lines<Pitch, false>>(block);
  }
};

#endif

}  // namespace anygfx
