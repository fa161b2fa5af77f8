// Floating-point helpers. arithmetic.h includes this once for each precision, with F as the type, U as its
// bits, and DIGITS and BIAS as its format.
#define OVERLOAD INLINE __attribute__((overloadable))
#define SIGN ((U)1 << (8 * sizeof(F) - 1))

OVERLOAD U to_bits(F a) { return BIT_CAST(U, a); }
OVERLOAD F magnitude(F a) { return __builtin_elementwise_abs(a); }
OVERLOAD F with_sign_of(F a, F sign) { return __builtin_elementwise_copysign(a, sign); }
OVERLOAD i32 exponent_field(F a) { return to_bits(magnitude(a)) >> DIGITS; }
OVERLOAD bool is_finite(F a) { return magnitude(a) < (F)INFINITY; }
OVERLOAD F quieted(F nan) { return BIT_CAST(F, (U)(to_bits(nan) | (U)1 << (DIGITS - 1))); }
#define TWO_TO(n) BIT_CAST(F, (U)((U)((n) + BIAS) << DIGITS))

OVERLOAD F round_up(F a) { return __builtin_elementwise_ceil(a); }
OVERLOAD F round_down(F a) { return __builtin_elementwise_floor(a); }
OVERLOAD F round_to_zero(F a) { return __builtin_elementwise_trunc(a); }
OVERLOAD F round_to_even(F a) { return __builtin_elementwise_roundeven(a); }

OVERLOAD F fraction(F a, F below_one) {
  F rest = a - round_down(a);
  return rest > below_one ? below_one : rest;
}

// -0 counts as less than +0. The first pair pass a NaN on; the `number` pair prefer the other operand.
OVERLOAD F lesser(F a, F b) { return a == b ? BIT_CAST(F, (U)(to_bits(a) | to_bits(b))) : a < b ? a : b; }
OVERLOAD F greater(F a, F b) { return a == b ? BIT_CAST(F, (U)(to_bits(a) & to_bits(b))) : a > b ? a : b; }
OVERLOAD F minimum(F a, F b) { return a != a ? quieted(a) : b != b ? quieted(b) : lesser(a, b); }
OVERLOAD F maximum(F a, F b) { return a != a ? quieted(a) : b != b ? quieted(b) : greater(a, b); }
OVERLOAD F min_number(F a, F b) { return b != b ? (a != a ? quieted(a) : a) : lesser(a, b); }
OVERLOAD F max_number(F a, F b) { return b != b ? (a != a ? quieted(a) : a) : greater(a, b); }

OVERLOAD F median(F a, F b, F c) {
  if (a != a || b != b || c != c) return min_number(min_number(a, b), c);
  return greater(lesser(a, b), lesser(greater(a, b), c));
}

// Conversions to integers saturate, and take NaN to 0.
OVERLOAD i32 to_i32(F a) {
  return a != a ? 0 : a >= 0x1p31f ? INT32_MAX : a <= -0x1p31f ? INT32_MIN : (i32)a;
}
OVERLOAD u32 to_u32(F a) { return !(a > 0) ? 0 : a >= 0x1p32f ? UINT32_MAX : (u32)a; }

// The bit that v_cmp_class tests: signalling NaN, quiet NaN, then from -infinity up to +infinity.
OVERLOAD u32 class_of(F a, F smallest_normal) {
  u32 size = (a != 0) + (magnitude(a) >= smallest_normal) + !is_finite(a);
  return a != a ? to_bits(a) >> (DIGITS - 1) & 1 : to_bits(a) & SIGN ? 5 - size : 6 + size;
}

OVERLOAD F normalized(F a) { return exponent_field(a) ? a : a * TWO_TO(64); }

OVERLOAD i32 exponent_of(F a) {
  if (a == 0 || !is_finite(a)) return 0;
  return exponent_field(normalized(a)) - (BIAS - 1) - (exponent_field(a) ? 0 : 64);
}

OVERLOAD F mantissa_of(F a) {
  if (a == 0 || !is_finite(a)) return a;
  U kept = to_bits(normalized(a)) & (SIGN | (((U)1 << DIGITS) - 1));
  return BIT_CAST(F, (U)(kept | (U)(BIAS - 1) << DIGITS));
}

// Division is Newton's method between v_div_scale and v_div_fixup. Scaling keeps its terms out of the
// denormals. Where only one operand is scaled, so is the quotient, and v_div_fmas undoes that.
#define SCALE (sizeof(F) == 4 ? 64 : 128)

OVERLOAD bool quotient_is_huge(F divisor, F dividend) {
  return exponent_field(dividend) - exponent_field(divisor) >= 3 * (BIAS + 1) / 4;
}

OVERLOAD bool quotient_is_tiny(F divisor, F dividend) {
  return exponent_field(dividend) - exponent_field(divisor) <= 1 - BIAS;
}

OVERLOAD bool quotient_is_scaled(F divisor, F dividend) {
  if (divisor == 0 || dividend == 0) return false;
  return quotient_is_huge(divisor, dividend) || quotient_is_tiny(divisor, dividend);
}

OVERLOAD F scale_for_division(F a, F divisor, F dividend) {
  bool has_denormal_reciprocal = magnitude(divisor) > TWO_TO(BIAS - 1);
  F up = a * TWO_TO(SCALE), down = a * TWO_TO(-SCALE);
  if (divisor == 0 || dividend == 0) return NAN;
  if (quotient_is_huge(divisor, dividend)) return a == divisor ? up : a;
  if (exponent_field(divisor) == 0) return up;
  if (quotient_is_tiny(divisor, dividend)) {
    if (has_denormal_reciprocal) return a == divisor ? down : a;
    return a == dividend ? up : a;
  }
  if (has_denormal_reciprocal) return down;
  return exponent_field(dividend) <= DIGITS + (sizeof(F) == 8) ? up : a;
}

// The hardware rounds once. Rounding twice differs only where the first rounding lands halfway between two
// denormals, and there the first rounding's error breaks the tie.
OVERLOAD F fma_and_rescale(F a, F b, F c) {
  F sum = __builtin_elementwise_fma(a, b, c);
  if (exponent_field(c) > BIAS) return sum * TWO_TO(SCALE);
  F scaled = sum * TWO_TO(-SCALE), error = __builtin_elementwise_fma(a, b, c - sum);
  F half_step = TWO_TO(SCALE - BIAS - DIGITS);
  bool was_tie = magnitude(sum - scaled * TWO_TO(SCALE)) == half_step && error != 0;
  return was_tie ? (sum + with_sign_of(half_step, error)) * TWO_TO(-SCALE) : scaled;
}

OVERLOAD F fix_quotient(F quotient, F divisor, F dividend) {
  F sign = BIT_CAST(F, (U)(to_bits(divisor) ^ to_bits(dividend)));
  if (dividend != dividend) return quieted(dividend);
  if (divisor != divisor) return quieted(divisor);
  if ((divisor == 0 && dividend == 0) || (!is_finite(divisor) && !is_finite(dividend))) return -NAN;
  if (divisor == 0 || !is_finite(dividend)) return with_sign_of((F)INFINITY, sign);
  bool underflows = exponent_field(dividend) - exponent_field(divisor) < -(BIAS + DIGITS);
  if (dividend == 0 || !is_finite(divisor) || underflows) return with_sign_of((F)0, sign);
  return with_sign_of(quotient != quotient ? (F)INFINITY : quotient, sign);  // a NaN here is an overflow
}

#undef SCALE
#undef TWO_TO
#undef SIGN
#undef F
#undef U
#undef DIGITS
#undef BIAS
