// Tests whether a position lies in a convolution's image or in its padding. ops/gemm/window.py packs this.
//
// An element's coordinates are fields of one word, so that a "position" adds up like an address. Each field's
// top bit is set while its coordinate is not negative, so one test covers both ends of every axis.

#include "anygfx/thread/axes.h"

namespace anygfx {

struct Window {
  Index origin, lengths, top_bits;

  ANYGFX_FUNCTION bool holds(Index position) const { return (position & ~(position - lengths) & top_bits) == top_bits; }
};

}  // namespace anygfx
