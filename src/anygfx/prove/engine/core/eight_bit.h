// Floats of 8 bits: FP8 has 4 bits of exponent and BF8 has 5. arithmetic.h includes this.
#pragma once

enum {
  EIGHT_FP8 = 0,
  EIGHT_BF8 = 1,
  // CDNA3's variants: the bias is one greater, the only NaN is where -0 would be, and there is no infinity.
  EIGHT_UNSIGNED_ZERO = 2,
  EIGHT_SATURATES = 4,
};

INLINE i32 eight_digits(u32 format) { return format & EIGHT_BF8 ? 2 : 3; }
INLINE i32 eight_bias(u32 format) { return (format & EIGHT_BF8 ? 15 : 7) + !!(format & EIGHT_UNSIGNED_ZERO); }
INLINE u32 eight_largest(u32 format) {
  return format & EIGHT_UNSIGNED_ZERO ? 0x7f : format & EIGHT_BF8 ? 0x7b : 0x7e;
}
INLINE f32 power_of_two(i32 exponent) { return BIT_CAST(f32, (u32)(exponent + 127) << 23); }

INLINE f32 from_eight(u8 bits, u32 format) {
  u32 size = bits & 0x7f, digits = eight_digits(format), exponent = size >> digits;
  u32 significand = size - ((MAX(exponent, 1) - 1) << digits);
  f32 value = significand * power_of_two(MAX(exponent, 1) - eight_bias(format) - digits);
  if (size > eight_largest(format)) value = size == 0x7c ? INFINITY : NAN;
  if (bits == 0x80 && format & EIGHT_UNSIGNED_ZERO) return NAN;
  return bits & 0x80 ? -value : value;
}

// To nearest even, whatever the rounding mode.
INLINE u32 to_eight(f32 value, u32 format) {
  i32 digits = eight_digits(format), lowest = 1 - eight_bias(format);
  f32 bounded = min_number(magnitude(value), 0x1p20f);
  i32 exponent = MAX(exponent_field(bounded) - 127, lowest);
  u32 size = ((exponent - lowest) << digits) + (u32)round_to_even(bounded * power_of_two(digits - exponent));
  u32 sign = to_bits(value) >> 31 << 7, largest = eight_largest(format);
  if (size > largest) size = value != value ? 0x80 : format & EIGHT_SATURATES ? largest : largest + 1;
  if (format & EIGHT_UNSIGNED_ZERO) return size ? sign | size : 0;
  return sign | MIN(size, 0x7f);
}

INLINE u64 two_from_eight(u16 pair, u32 format) {
  return to_bits(from_eight(pair, format)) | (u64)to_bits(from_eight(pair >> 8, format)) << 32;
}

INLINE f64 eight_dot_product(u32 a, u32 a_format, u32 b, u32 b_format) {
  f64 sum = 0;
  for (u32 shift = 0; shift < 32; shift += 8)
    sum += from_eight(a >> shift, a_format) * from_eight(b >> shift, b_format);
  return sum;
}
