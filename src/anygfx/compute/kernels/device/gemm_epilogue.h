// What becomes of a product's results. An Epilogue fetches its other inputs for some neighbouring results, and then
// stores what it makes of both. The one here stores them as they are; ops/expressions/epilogues.py writes others.
// Needs: OUT_TYPE, the product's; EPILOGUE_OPERANDS, how many arrays the epilogue has, of which it stores the first;
// EPILOGUE_PACKED, with a bit for each whose neighbouring elements move as one access.

#include "anygfx/thread/axes.h"

namespace anygfx {

using Out = OUT_TYPE;

// Where Width neighbouring results lie in each of the epilogue's arrays.
template <int Width> struct Place {
  Pack<Index, EPILOGUE_OPERANDS> offsets, steps;

  template <class T> ANYGFX_FUNCTION Pack<T, Width> load(int operand, const T* array) const {
    if (EPILOGUE_PACKED >> operand & 1) return anygfx::load<Width>(array + offsets[operand]);
    return load_strided<Width, false>(array + offsets[operand], steps[operand]);
  }

  template <class T> ANYGFX_FUNCTION void store(int operand, T* array, const Pack<T, Width>& values) const {
    if (EPILOGUE_PACKED >> operand & 1) anygfx::store(array + offsets[operand], values);
    else store_strided<false>(array + offsets[operand], steps[operand], values);
  }
};

#ifndef EPILOGUE_PARAMETERS
#define EPILOGUE_PARAMETERS Out* out
#define EPILOGUE_ARGUMENTS out

struct Epilogue {
  Out* out;

  template <int Width> struct Inputs {};
  template <int Width, class Where> ANYGFX_FUNCTION Inputs<Width> fetch(const Where&) const { return {}; }

  template <int Width, class Where>
  ANYGFX_FUNCTION void store(const Where& place, const Pack<Out, Width>& product, const Inputs<Width>&) const {
    place.store(0, out, product);
  }
};
#endif

}  // namespace anygfx
