// The platform layer: loads of what is read only once, which shouldn't push other data out of the caches.

#include "anygfx/numeric.h"

namespace anygfx {

// Aligned as for `load`.
template <int Count, class T> ANYGFX_FUNCTION Pack<T, Count> load_once(const T* address) {
  constexpr int Bytes = Count * sizeof(T), Step = Bytes < 16 ? Bytes : 16;
  typedef typename Word<Step>::Type Piece;
  Pack<T, Count> pack;
  ANYGFX_UNROLL for (int i = 0; i < Bytes / Step; ++i) {
#if ANYGFX_AMD
    const Piece piece = __builtin_nontemporal_load(reinterpret_cast<const Piece*>(address) + i);
#else
    const Piece piece = __ldcs(reinterpret_cast<const Piece*>(address) + i);
#endif
    copy_bytes(pack.elements + i * (Step / sizeof(T)), &piece, Step);
  }
  return pack;
}

}  // namespace anygfx
