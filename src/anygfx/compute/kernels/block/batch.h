// Several calls of one generated kernel, in one launch. ops/expressions/batching.py plans them.
// Needs: MEMBERS, which is at most 64.

#include "anygfx/block/loop_nest.h"

namespace anygfx {

template <class T> struct Members {
  T members[MEMBERS];

  ANYGFX_FUNCTION const T& operator[](int member) const { return members[member]; }
};

struct Batch {
  Index starts[MEMBERS];  // each member's first workgroup
  Nest nests[MEMBERS];

  ANYGFX_FUNCTION int member_of(Index workgroup) const {
    int member = 0;
    ANYGFX_UNROLL for (int step = 32; step > 0; step /= 2) {
      const int later = min(member + step, MEMBERS - 1);
      if (step < MEMBERS && starts[later] <= workgroup) member = later;
    }
    return member;
  }
};

}  // namespace anygfx
