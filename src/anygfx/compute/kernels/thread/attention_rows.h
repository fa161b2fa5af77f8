// The types of the attention kernels, and a thread's loads and stores along a row of an operand.
// Needs: IN_TYPE, SUM_TYPE; VECTOR, how many elements of a row are aligned together.

#include "anygfx/platform/matrix_chain.h"
#include "anygfx/thread/axes.h"
#include "anygfx/thread/exponential.h"

namespace anygfx {

using In = IN_TYPE;
using Sum = SUM_TYPE;

// Loaded elements are held as whole words. A compiler would unpack narrow ones at once, and so wait for the load.
template <class T, int Count> using Words = Pack<u32, Count * sizeof(T) / 4>;

// Count elements from `column` on. A row has Size elements, and reads as zero from there to Padded.
template <int Count, int Size, int Padded> ANYGFX_FUNCTION Words<In, Count> load_run(const In* row, int column) {
  constexpr int WIDTH = min(Count, VECTOR);
  using Piece = Pack<typename Word<min(WIDTH * int(sizeof(In)), 4)>::Type, (WIDTH * sizeof(In) + 3) / 4>;
  Pack<Piece, Count / WIDTH> pieces = {};
  ANYGFX_UNROLL for (int i = 0; i < Count / WIDTH; ++i) {
    const int first = column + i * WIDTH;
    if (Size == Padded || first < Size) pieces[i] = load<1>(reinterpret_cast<const Piece*>(row + first))[0];
  }
  return bit_cast<Words<In, Count>>(pieces);
}

template <int Count, int Size, int Padded> ANYGFX_FUNCTION Pack<Sum, Count> load_widened(const In* row, int column) {
  return convert_pack<Sum>(bit_cast<Pack<In, Count>>(load_run<Count, Size, Padded>(row, column)));
}

template <int Size, int Padded, class T, int Count>
ANYGFX_FUNCTION void store_run(T* row, int column, const Pack<Sum, Count>& values) {
  constexpr int WIDTH = min(Count, VECTOR);
  const auto pieces = bit_cast<Pack<Pack<T, WIDTH>, Count / WIDTH>>(convert_pack<T>(values));
  ANYGFX_UNROLL for (int i = 0; i < Count / WIDTH; ++i) {
    if (Size == Padded || column + i * WIDTH < Size) store(row + column + i * WIDTH, pieces[i]);
  }
}

ANYGFX_FUNCTION f32 power_of_two(f32 x) { return math::native_exp2(x); }
ANYGFX_FUNCTION f64 power_of_two(f64 x) { return math::exp2(x); }
ANYGFX_FUNCTION f32 binary_log(f32 x) { return math::native_log2(x); }
ANYGFX_FUNCTION f64 binary_log(f64 x) { return math::log2(x); }

constexpr Sum LOG2_E = 0x1.71547652b82fep0, LOWEST = sizeof(Sum) == 4 ? -0x1.fffffep127 : -0x1.fffffffffffffp1023;

// Logits are kept as powers of two. With an additive mask they are powers of e until the shift is subtracted,
// since models mask with the lowest finite number, which mustn't become infinite. Needs: ADDITIVE_MASK.
constexpr Sum BITS_PER_LOGIT = ADDITIVE_MASK ? LOG2_E : 1;
ANYGFX_FUNCTION Sum logit_factor(f64 scale) { return Sum(scale) * (ADDITIVE_MASK ? 1 : LOG2_E); }
ANYGFX_FUNCTION Sum weight_of(Sum logit, Sum shift) { return power_of_two((logit - shift) * BITS_PER_LOGIT); }

// A row's softmax is weight_of(logit, shift) / total. One logarithm in place of the two would lose the total
// beside a large shift. A row with no key to attend to has a total of zero.
struct Statistics {
  Sum shift, total;
  ANYGFX_FUNCTION Sum normaliser() const { return total == 0 ? 0 : 1 / total; }
};

struct Larger {
  ANYGFX_FUNCTION Sum operator()(Sum a, Sum b) const { return math::fmax(a, b); }
};

}  // namespace anygfx
