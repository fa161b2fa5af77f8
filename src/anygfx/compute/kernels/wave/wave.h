// Wave primitives, for any trivially copyable type. Every lane of the wave must call them.
// Width, a power of two, splits the wave into independent groups of neighbouring lanes.

#include "anygfx/platform/lanes.h"

namespace anygfx {

struct Plus {
  template <class T> ANYGFX_FUNCTION T operator()(T a, T b) const { return a + b; }
};

ANYGFX_FUNCTION int lane_index() { return lanes::index(); }

// Bit i is lane i's vote.
ANYGFX_FUNCTION u64 wave_ballot(bool vote) { return lanes::ballot(vote); }

template <class T, class Move> ANYGFX_FUNCTION T move_by_words(T value, Move move) {
  constexpr int Words = (sizeof(T) + 3) / 4;
  u32 words[Words] = {};
  copy_bytes(words, &value, sizeof(T));
  ANYGFX_UNROLL for (int i = 0; i < Words; ++i) words[i] = move(words[i]);
  copy_bytes(&value, words, sizeof(T));
  return value;
}

// The value of lane `source`, which each lane chooses for itself.
template <class T> ANYGFX_FUNCTION T wave_shuffle(T value, int source) {
  return move_by_words(value, [=](u32 word) { return lanes::gather(word, source & (WAVE - 1)); });
}

// The value of lane `source`, which is the same for all lanes.
template <class T> ANYGFX_FUNCTION T wave_broadcast(T value, int source) {
  return move_by_words(value, [=](u32 word) { return lanes::read(word, source); });
}

template <int Span, class T> ANYGFX_FUNCTION T from_scan_predecessor(T value) {
  return move_by_words(value, [](u32 word) { return lanes::from_scan_predecessor<Span>(word); });
}

// Every lane gets its group's total. `combine` must be associative and commutative.
template <int Width = WAVE, class T, class Combine> ANYGFX_FUNCTION T wave_reduce(T value, Combine combine) {
  static_assert(Width <= WAVE && (Width & (Width - 1)) == 0, "Width must be a power of two within a wave");
  if constexpr (Width == 1) {
    return value;
  } else if constexpr (Width == 64 && lanes::TOTALS_FLOW_UPWARD) {
    value = wave_reduce<16>(value, combine);
    value = combine(from_scan_predecessor<16>(value), value);
    value = combine(from_scan_predecessor<32>(value), value);
    return wave_broadcast(value, 63);
  } else {
    value = wave_reduce<Width / 2>(value, combine);
    return combine(value, move_by_words(value, [](u32 word) { return lanes::from_partner_group<Width / 2>(word); }));
  }
}

// Lane i gets the total of its group's lanes up to and including i. `combine` must be associative.
template <int Width = WAVE, int Span = 1, class T, class Combine>
ANYGFX_FUNCTION T wave_inclusive_scan(T value, Combine combine) {
  static_assert(Width <= WAVE && (Width & (Width - 1)) == 0, "Width must be a power of two within a wave");
  if constexpr (Span >= Width) {
    return value;
  } else {
    const T before = from_scan_predecessor<Span>(value);
    if (lanes::continues_scan<Span>(lane_index() % Width)) value = combine(before, value);
    return wave_inclusive_scan<Width, Span * 2>(value, combine);
  }
}

// Lane i gets the total of its group's lanes before i; the first gets `identity`.
template <int Width = WAVE, class T, class Combine>
ANYGFX_FUNCTION T wave_exclusive_scan(T value, T identity, Combine combine) {
  const T inclusive = wave_inclusive_scan<Width>(value, combine);
  const T previous = move_by_words(inclusive, [](u32 word) { return lanes::from_previous_lane(word); });
  return lane_index() % Width == 0 ? identity : previous;
}

}  // namespace anygfx
