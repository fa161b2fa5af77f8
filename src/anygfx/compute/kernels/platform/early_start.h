// Lets a kernel be launched while the one before it in the stream is still running, which hides the launch.
// Only NVIDIA can, from Hopper on, as a "programmatic dependent launch". Elsewhere this does nothing.

#include "anygfx/platform/platform.h"

#if ANYGFX_NVIDIA && __CUDA_ARCH__ >= 900
// The runtime starts a module's kernels early if it has this symbol.
#define ANYGFX_STARTS_EARLY extern "C" { __device__ int anygfx_starts_early; }
#else
#define ANYGFX_STARTS_EARLY
#endif

namespace anygfx {

// A kernel that is marked ANYGFX_STARTS_EARLY must call this before it touches global memory. Its pointers must
// not be __restrict__, or the compiler may load through them sooner.
ANYGFX_FUNCTION void wait_for_earlier_kernels() {
#if ANYGFX_NVIDIA && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

}  // namespace anygfx
