// The loads and stores of fft.hip. They handle padding, real signals and chirps, which saves a pass over memory.
// Needs: REAL_TYPE, IN_TYPE, OUT_TYPE, RANK, LENGTH, COLUMNS, FINE_BITS, LOAD, STORE, PADDED, CROPPED,
// SOURCE_PACKED, DESTINATION_PACKED, PAIRS_LOADED_WHOLE, PAIRS_STORED_WHOLE, WEIGHS_INPUT, WEIGHS_OUTPUT.

#include "anygfx/thread/axes.h"
#include "anygfx/thread/butterfly.h"

namespace anygfx {

using Real = REAL_TYPE;
using Value = Complex<Real>;

// How a complex value of the transform relates to the array's elements.
enum class Form {
  elements,
  pairs,      // two neighbouring real elements
  hermitian,  // the array holds the first half of a real signal's spectrum
  tangled,    // the same, where the real signal is transformed as pairs
};

enum { SOURCE, DESTINATION, COLUMN, OPERANDS };

struct Parameters {
  Axes<RANK, OPERANDS> batch;
  Index count, source_stride, destination_stride;
  Index signal_length;
  Index available, kept;  // elements that the source has, and that the destination takes
};

// The conjugate makes a second forward transform undo the first.
ANYGFX_FUNCTION Value weighted(Value x, Value weight) { return conjugate(x) * weight; }

struct Reader {
  const IN_TYPE* source;
  const Value *roots, *weights;
  Real sign;  // of the imaginary parts: an inverse transform is a forward one between two conjugations

  ANYGFX_FUNCTION Value read(const Parameters& p, Index signal, Index position) const {
    if constexpr (WEIGHS_INPUT) {
      if (position >= p.signal_length) return {};
      return unweighted(p, signal, position) * element(weights, position);
    }
    return unweighted(p, signal, position);
  }

  ANYGFX_FUNCTION Value unweighted(const Parameters& p, Index signal, Index position) const {
    if constexpr (Form::LOAD == Form::elements) {
      return stored(p, signal, position);
    } else if constexpr (PAIRS_LOADED_WHOLE) {
      const auto pair = convert_pack<Real>(load<2>(source + signal + 2 * position));
      return {pair[0], pair[1]};
    } else if constexpr (Form::LOAD == Form::pairs) {
      return {stored(p, signal, 2 * position).re, stored(p, signal, 2 * position + 1).re};
    } else if constexpr (Form::LOAD == Form::hermitian) {
      const Index mirror = p.signal_length - position;
      const Value x = stored(p, signal, min(position, mirror));
      return {x.re, position == 0 || position == mirror ? 0 : position < mirror ? x.im : -x.im};
    } else {
      Value bin = stored(p, signal, position), mirror = stored(p, signal, Index(LENGTH) * COLUMNS - position);
      if (position == 0) bin.im = mirror.im = 0;
      return untangled(bin, mirror, look_up_root<FINE_BITS>(roots, position))[0];
    }
  }

  ANYGFX_FUNCTION Value stored(const Parameters& p, Index signal, Index position) const {
    if (PADDED && position >= p.available) return {};
    const Value x = convert<Value>(element(source + signal, position * (SOURCE_PACKED ? 1 : p.source_stride)));
    return {x.re, is_complex<IN_TYPE> ? x.im * sign : 0};
  }
};

struct Writer {
  OUT_TYPE* destination;
  const Value* weights;
  Value scales;  // of the real and of the imaginary part

  ANYGFX_FUNCTION void write(const Parameters& p, Index signal, Index position, Value x) const {
    if (CROPPED && position >= p.kept) return;
    if constexpr (WEIGHS_OUTPUT) x = weighted(x, element(weights, position));
    x = {x.re * scales.re, x.im * scales.im};
    if constexpr (PAIRS_STORED_WHOLE) {
      store(destination + signal + 2 * position, convert_pack<OUT_TYPE>(Pack<Real, 2>{{x.re, x.im}}));
    } else if constexpr (Form::STORE == Form::pairs) {
      put(p, signal, 2 * position, x);
      put(p, signal, 2 * position + 1, times_minus_i(x));
    } else {
      put(p, signal, position, x);
    }
  }

  // A real destination takes the real part.
  ANYGFX_FUNCTION void put(const Parameters& p, Index signal, Index position, Value x) const {
    store(destination + signal + position * (DESTINATION_PACKED ? 1 : p.destination_stride),
          Pack<OUT_TYPE, 1>{{convert<OUT_TYPE>(x)}});
  }
};

}  // namespace anygfx
