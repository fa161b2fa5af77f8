// The math library, anygfx::math, for f32 and f64. Special cases are C's, and docs/reference.md has the error bounds.
// Each function works in its own precision, since most Radeons do f64 at a sixteenth of the speed, or less.
// The functions are templates, so a kernel pays little for those that it doesn't call.

#include "anygfx/thread/exponential.h"
#include "anygfx/thread/fast_math.h"
#include "anygfx/thread/hyperbolic.h"
#include "anygfx/thread/special.h"
#include "anygfx/thread/trigonometric.h"
