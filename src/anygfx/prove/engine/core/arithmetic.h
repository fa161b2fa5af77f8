// What the effects in isa/semantics/ may call.
#pragma once

#include <math.h>

#include "base.h"

// ---- Bits

INLINE u32 halves(u32 low, u32 high) { return (low & 0xffff) | high << 16; }
INLINE u32 u24(u32 a) { return a & 0xffffff; }
INLINE i32 i24(u32 a) { return (i32)(a << 8) >> 8; }
INLINE u32 reverse32(u32 a) { return __builtin_bitreverse32(a); }
INLINE u64 reverse64(u64 a) { return __builtin_bitreverse64(a); }
#define count_ones(a) ((u32)__builtin_popcountg(a))
// These give -1 if no bit is set.
#define lowest_one(a) __builtin_ctzg(a, -1)
INLINE u32 leading_zeros32(u32 a) { return __builtin_clzg(a, -1); }
INLINE u32 leading_zeros64(u64 a) { return __builtin_clzg(a, -1); }

INLINE u64 unsigned_field(u64 a, u32 low, u32 width) {
  return width >= 64 ? a >> low : a >> low & ((1ull << width) - 1);
}

INLINE i64 signed_field(i64 a, u32 low, u32 width) {
  return width == 0 ? 0 : width >= 64 ? a >> low : (i64)((u64)(a >> low) << (64 - width)) >> (64 - width);
}

INLINE i32 signed_field32(i32 a, u32 low, u32 width) {
  return width ? (i32)((u32)(a >> low) << (-width & 31)) >> (-width & 31) : 0;
}

INLINE u64 any_in_quads(u64 a) { return (a | a >> 1 | a >> 2 | a >> 3) & 0x1111111111111111; }
INLINE u64 whole_quads(u64 a) { return any_in_quads(a) * 15; }

INLINE u64 quad_mask(u64 a) {
  u64 mask = 0;
  for (u32 quad = 0; quad < 16; quad++) mask |= (any_in_quads(a) >> 4 * quad & 1) << quad;
  return mask;
}

INLINE u64 doubled_bits(u32 a) {
  u64 doubled = 0;
  for (u32 bit = 0; bit < 32; bit++) doubled |= (u64)(a >> bit & 1) * 3 << 2 * bit;
  return doubled;
}

// v_perm_b32: 0-7 pick a byte, 8-11 spread the sign of a half, 12 is zeros and the rest are `ones`.
INLINE u32 pick_byte(u32 high, u32 low, u32 selector, u32 ones) {
  u32 byte = (selector & 4 ? high : low) >> 8 * (selector & 3) & 0xff;
  u32 sign = -((selector & 2 ? high : low) >> (15 + 16 * (selector & 1)) & 1) & 0xff;
  return selector < 8 ? byte : selector < 12 ? sign : selector == 12 ? 0 : ones;
}

INLINE u32 pick_bytes(u32 high, u32 low, u32 selectors, u32 ones) {
  u32 picked = 0;
#pragma unroll
  for (u32 shift = 0; shift < 32; shift += 8)
    picked |= pick_byte(high, low, selectors >> shift & 0xff, ones) << shift;
  return picked;
}

INLINE u32 choose_bits(u32 by, u32 if_set, u32 if_clear) { return (by & if_set) | (~by & if_clear); }

// Bit 4a + 2b + c of the table is the result for those bits of the sources.
INLINE u32 by_truth_table(u32 table, u32 a, u32 b, u32 c) {
#define BY_C(n) choose_bits(c, -(table >> (n + 1) & 1), -(table >> n & 1))
  return choose_bits(a, choose_bits(b, BY_C(6), BY_C(4)), choose_bits(b, BY_C(2), BY_C(0)));
#undef BY_C
}

// ---- Unwritten bits

// The result bits that some choice of the unwritten bits would change.
INLINE u32 undecided(u32 table, u32 a, u32 b, u32 c, u32 sa, u32 sb, u32 sc) {
  u32 changed = 0;
#pragma unroll
  for (u32 flips = 1; flips < 8; flips++)
    changed |= by_truth_table(table, a, b, c) ^
               by_truth_table(table, flips & 4 ? a ^ sa : a, flips & 2 ? b ^ sb : b, flips & 1 ? c ^ sc : c);
  return changed;
}

#define all_if(undefined) ((undefined) ? -1 : 0)
#define upward(undefined) ((undefined) | -(undefined))
INLINE u32 or_undefined(u32 a, u32 sa, u32 b, u32 sb) { return (sa | sb) & (sa | ~a) & (sb | ~b); }

// ---- Integers

INLINE i64 clamped_to(i64 a, i64 low, i64 high) { return a < low ? low : a > high ? high : a; }
INLINE u8 saturate_u8(i64 a) { return clamped_to(a, 0, UINT8_MAX); }
INLINE i8 saturate_i8(i64 a) { return clamped_to(a, INT8_MIN, INT8_MAX); }
INLINE u16 saturate_u16(i64 a) { return clamped_to(a, 0, UINT16_MAX); }
INLINE i16 saturate_i16(i64 a) { return clamped_to(a, INT16_MIN, INT16_MAX); }
INLINE u32 saturate_u32(i64 a) { return clamped_to(a, 0, UINT32_MAX); }
INLINE i32 saturate_i32(i64 a) { return clamped_to(a, INT32_MIN, INT32_MAX); }

INLINE i32 element_of(u32 packed, u32 low, u32 bits, bool is_signed) {
  u32 on_top = packed << (32 - bits - low);
  return is_signed ? (i32)on_top >> (32 - bits) : (i32)(on_top >> (32 - bits));
}

INLINE i64 dot_product(u32 a, u32 b, u32 bits, bool a_signed, bool b_signed) {
  i64 sum = 0;
#pragma unroll
  for (u32 low = 0; low < 32; low += bits)
    sum += (i64)element_of(a, low, bits, a_signed) * element_of(b, low, bits, b_signed);
  return sum;
}

INLINE u32 sum_of_differences(u32 a, u32 b, u32 bits) {
  u32 sum = 0;
#pragma unroll
  for (u32 low = 0; low < 32; low += bits)
    sum += __builtin_abs(element_of(a, low, bits, false) - element_of(b, low, bits, false));
  return sum;
}

// ---- Floating point

#define F f32
#define U u32
#define DIGITS 23
#define BIAS 127
#include "float_math.h"
#define F f64
#define U u64
#define DIGITS 52
#define BIAS 1023
#include "float_math.h"

#define BELOW_ONE_f16 0x1.ffcp-1f
#define BELOW_ONE_f32 0x1.fffffep-1f
#define BELOW_ONE_f64 0x1.fffffffffffffp-1
#define SMALLEST_NORMAL_f16 0x1p-14f
#define SMALLEST_NORMAL_f32 0x1p-126f
#define SMALLEST_NORMAL_f64 0x1p-1022

INLINE f32 from_half(u16 bits) { return BIT_CAST(_Float16, bits); }
INLINE u16 to_half(f32 a) { return BIT_CAST(u16, (_Float16)a); }
INLINE f32 rounded_to_half(f32 a) { return from_half(to_half(a)); }
INLINE f32 from_bfloat(u16 bits) { return BIT_CAST(f32, (u32)bits << 16); }

INLINE u16 to_bfloat(f32 a) {
  return (a != a ? to_bits(quieted(a)) : to_bits(a) + 0x7fff + (to_bits(a) >> 16 & 1)) >> 16;
}

INLINE u16 half_toward_zero(f32 a) { return to_half(a) - (magnitude(rounded_to_half(a)) > magnitude(a)); }

// Widening would quiet a signalling NaN, so this looks at the bits.
INLINE u32 class_of_half(u16 bits) {
  return (bits & 0x7fff) > 0x7c00 ? bits >> 9 & 1 : class_of(from_half(bits), SMALLEST_NORMAL_f16);
}

INLINE f32 flush_f16(f32 a) { return magnitude(a) < SMALLEST_NORMAL_f16 ? with_sign_of(0.0f, a) : a; }
INLINE f32 flush_f32(f32 a) { return magnitude(a) < SMALLEST_NORMAL_f32 ? with_sign_of(0.0f, a) : a; }
INLINE f64 flush_f64(f64 a) { return magnitude(a) < SMALLEST_NORMAL_f64 ? with_sign_of(0.0, a) : a; }

INLINE f32 fma_f32(f32 a, f32 b, f32 c) { return __builtin_fmaf(a, b, c); }
INLINE f64 fma_f64(f64 a, f64 b, f64 c) { return __builtin_fma(a, b, c); }

// The product is exact in f32. The sum is rounded to odd, so that rounding it again, to f16, is harmless.
INLINE f32 fma_f16(f32 a, f32 b, f32 c) {
  f32 product = a * b, sum = product + c, from_c = sum - product;
  f32 error = (product - (sum - from_c)) + (c - from_c);
  u32 toward_zero = to_bits(sum) - ((to_bits(sum) ^ to_bits(error)) >> 31);
  return error < 0 || error > 0 ? BIT_CAST(f32, toward_zero | 1) : sum;
}

OVERLOAD f64 times_power_of_two(f64 a, i32 n) { return ldexp(a, n); }
OVERLOAD f32 times_power_of_two(f32 a, i32 n) {
  return a * BIT_CAST(f64, (u64)(MAX(MIN(n, 400), -400) + 1023) << 52);
}

// Folding into the first quarter turn is exact, so whole and half turns give exactly 0.
INLINE f64 sine_of_turns(f64 turns, f64 phase) {
  if (turns == 0 && phase == 0) return turns;
  f64 angle = turns - round_to_even(turns) + phase;
  if (magnitude(angle) > 0.25) angle = with_sign_of(0.5, angle) - angle;
  return sin(2 * M_PI * angle);
}

extern const u8 TWO_OVER_PI[];  // the bits after the point, highest first
enum { TWO_OVER_PI_BITS = 1201 };

// 53 bits of 2/pi, from where they start to matter for reducing the argument `a`.
static inline f64 two_over_pi_segment(f64 a, u32 segment) {
  i32 skipped = 53 * segment + MAX(exponent_field(a) - 1077, 0);
  u64 digits = 0;
  for (i32 bit = skipped; bit < skipped + 53; bit++)
    digits = digits << 1 | (bit < TWO_OVER_PI_BITS ? TWO_OVER_PI[bit / 8] >> (7 - bit % 8) & 1 : 0);
  return ldexp(digits, -53 - skipped + (exponent_field(a) >= 1968 ? 128 : 0));
}

#include "eight_bit.h"
