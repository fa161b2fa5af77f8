// What the two backward kernels share. Each makes the weights again from the forward pass's statistics, and owns
// the rows that it writes, so no gradient needs atomics.
// Needs: attention.h's constants.

#include "anygfx/device/attention.h"

namespace anygfx {

// All that the gradients need to know of a query's row. `mean` is the weighted mean of the weights' gradients.
struct RowTerms {
  // Unless a mask may make the shift huge, 16-bit results can't tell if the logarithm is added to it.
  static constexpr bool ONE_TERM = sizeof(In) == 2 && !ADDITIVE_MASK;
  Sum shift, log_total, mean;

  static ANYGFX_FUNCTION RowTerms of(const Statistics& row, Sum mean) {
    const Sum log_total = row.total == 0 ? math::infinity<Sum>() : binary_log(row.total);
    return {ONE_TERM ? row.shift + log_total : row.shift, log_total, mean};
  }

  ANYGFX_FUNCTION Sum weight(Sum logit) const {
    return power_of_two(ONE_TERM ? logit - shift : (logit - shift) * BITS_PER_LOGIT - log_total);
  }

  ANYGFX_FUNCTION Sum logit_gradient(Sum weight, Sum weight_gradient, bool is_kept, const Dropout& dropout) const {
    return weight * ((is_kept ? weight_gradient * dropout.factor : 0) - mean);
  }
};

}  // namespace anygfx
