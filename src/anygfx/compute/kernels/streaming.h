// The platform layer: loads of what is read only once, which shouldn't push other data out of the caches.

#include "anygfx/numeric.h"

namespace anygfx {

// Aligned as for `load`. The pieces of a pack too wide for one instruction share lines, so they are cached.
template <int Count, class T> ANYGFX_FUNCTION Pack<T, Count> load_once(const T* address) {
  if constexpr (Count * sizeof(T) > 16) {
    return load<Count>(address);
  } else {
    typedef typename Word<Count * sizeof(T)>::Type Piece;
#if ANYGFX_AMD
    const Piece piece = __builtin_nontemporal_load(reinterpret_cast<const Piece*>(address));
#else
    const Piece piece = __ldcs(reinterpret_cast<const Piece*>(address));
#endif
    return bit_cast<Pack<T, Count>>(piece);
  }
}

}  // namespace anygfx
