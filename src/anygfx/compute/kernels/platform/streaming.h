// Non-temporal loads, for data that is read only once and shouldn't evict other data from the caches.

#include "anygfx/platform/numeric.h"

namespace anygfx {

// The address is aligned as for `load`. A pack that takes several loads is cached, since they share cache lines.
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
