// Feeds a MatrixUnit 16-bit floats from registers, for operands that are computed and never pass through LDS.

#include "anygfx/platform/matrix_unit.h"

namespace anygfx {

// Whether one instruction gives the dot product of two pairs.
template <class T> constexpr bool HAS_DOT2 = false;
#if ANYGFX_HAS_DOT2_F16
template <> constexpr bool HAS_DOT2<f16> = true;
#endif

// Both words hold two f16.
ANYGFX_FUNCTION u32 subtract_halves(u32 a, u32 b) {
#if ANYGFX_AMD
  return bit_cast<u32>(bit_cast<Native<_Float16, 2>>(a) - bit_cast<Native<_Float16, 2>>(b));
#else
  asm("sub.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
#endif
}

// Returns `(word & mask) | bits` in one instruction. With two constants, compilers make two.
ANYGFX_FUNCTION u32 mask_and_set(u32 word, u32 mask, u32 bits) {
#if ANYGFX_AMD
  asm("" : "+v"(bits));
  return (word & mask) | bits;
#else
  asm("lop3.b32 %0, %0, %1, %2, 0xEA;" : "+r"(word) : "r"(mask), "r"(bits));
  return word;
#endif
}

// A lane holds PAIRS pairs of values from each of LINES lines of an operand, and LANES lanes share a line's depth.
// Its lines of A are the rows of its results.
#if ANYGFX_NVIDIA

template <class T> struct MatrixFeed : MatrixUnit<T, f32> {
  static constexpr int LINES = 2, LANES = 4, PAIRS = 2, LINES_APART = 8;
  using Lines = Pack<Pack<u32, PAIRS>, LINES>;

  static ANYGFX_FUNCTION int part() { return threadIdx.x % LANES; }
  static ANYGFX_FUNCTION int first_line_of_b() { return threadIdx.x % WAVE / LANES; }
  static ANYGFX_FUNCTION Pack<u32, 4> as_a(const Lines& x) { return {{x[0][0], x[1][0], x[0][1], x[1][1]}}; }
  static ANYGFX_FUNCTION Pack<u32, 4> as_b(const Lines& x) { return {{x[0][0], x[0][1], x[1][0], x[1][1]}}; }
};

#elif ANYGFX_HAS_WMMA || ANYGFX_HAS_MFMA

template <class T> struct MatrixFeed : MatrixUnit<T, f32> {
  using Unit = MatrixUnit<T, f32>;
  static constexpr int LINES = 1, LANES = Unit::DEPTH / Unit::HELD, PAIRS = Unit::HELD / 2, LINES_APART = 16;
  using Lines = Pack<Pack<u32, PAIRS>, LINES>;

  static ANYGFX_FUNCTION int part() { return lanes::index() / 16 % LANES; }
  static ANYGFX_FUNCTION int first_line_of_b() { return Unit::column_fed_by(lanes::index() % 16); }
  static ANYGFX_FUNCTION typename Unit::Operand as_a(const Lines& x) { return bit_cast<typename Unit::Operand>(x); }
  static ANYGFX_FUNCTION typename Unit::Operand as_b(const Lines& x) { return as_a(x); }
};

#endif

}  // namespace anygfx
