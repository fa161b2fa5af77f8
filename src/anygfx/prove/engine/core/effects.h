// Turns an effect, which is an expression for one lane, into a step.
#pragma once

#include "arithmetic.h"
#include "wave.h"

// How each operand type lies in registers: the C type that effects see, the type of its bits, and the
// conversions between the two.
#define OPERAND_TYPE(name, Value, Bits, from, to)        \
  typedef Value value_##name;                            \
  typedef Bits bits_##name;                              \
  INLINE Value unpack_##name(Bits bits) { return from; } \
  INLINE Bits pack_##name(Value value) { return to; }

OPERAND_TYPE(lane, u32, u32, bits, value & 1)
OPERAND_TYPE(none, u32, u32, 0, value)
OPERAND_TYPE(u16, u16, u16, bits, value)
OPERAND_TYPE(i16, i16, u16, bits, value)
OPERAND_TYPE(f16, f32, u16, from_half(bits), to_half(value))
OPERAND_TYPE(bf16, f32, u16, from_bfloat(bits), to_bfloat(value))
OPERAND_TYPE(u32, u32, u32, bits, value)
OPERAND_TYPE(i32, i32, u32, bits, value)
OPERAND_TYPE(f32, f32, u32, BIT_CAST(f32, bits), to_bits(value))
OPERAND_TYPE(f16x2, u32, u32, bits, value)
OPERAND_TYPE(bf16x2, u32, u32, bits, value)
OPERAND_TYPE(u16x2, u32, u32, bits, value)
OPERAND_TYPE(f16_bits, u16, u16, bits, value)
OPERAND_TYPE(u64, u64, u64, bits, value)
OPERAND_TYPE(i64, i64, u64, bits, value)
OPERAND_TYPE(f64, f64, u64, BIT_CAST(f64, bits), to_bits(value))

// The upper half of a 64-bit operand is `stride` dwords on: the next row, or the next scalar register.
#define IS_WIDE(T) (sizeof(bits_##T) == 8)
#define READ_BITS(T, from, stride)                                           \
  (TYPE_##T == TYPE_none ? 0                                                 \
   : IS_WIDE(T)          ? (bits_##T)((from)[0] | (u64)(from)[stride] << 32) \
                         : (bits_##T)(from)[0])
#define WRITE_BITS(T, to, stride, value)             \
  do {                                               \
    bits_##T bits_ = value;                          \
    if (TYPE_##T != TYPE_none) (to)[0] = bits_;      \
    if (IS_WIDE(T)) (to)[stride] = (u64)bits_ >> 32; \
  } while (0)

#define LOCATE_SOURCES \
  const u32 *a_ = at(wave, step->a), *b_ = at(wave, step->b), *c_ = at(wave, step->c), *e_ = at(wave, step->e)

#define READ_SOURCES(A, B, C, E, index, stride)               \
  value_##A a = unpack_##A(READ_BITS(A, a_ + index, stride)); \
  value_##B b = unpack_##B(READ_BITS(B, b_ + index, stride)); \
  value_##C c = unpack_##C(READ_BITS(C, c_ + index, stride)); \
  value_##E e = unpack_##E(READ_BITS(E, e_ + index, stride)); \
  (void)a, (void)b, (void)c, (void)e

#define READ_SHADOWS(A, B, C, E, index, stride)             \
  bits_##A sa = READ_BITS(A, a_ + shadow_ + index, stride); \
  bits_##B sb = READ_BITS(B, b_ + shadow_ + index, stride); \
  bits_##C sc = READ_BITS(C, c_ + shadow_ + index, stride); \
  bits_##E se = READ_BITS(E, e_ + shadow_ + index, stride); \
  (void)sa, (void)sb, (void)sc, (void)se

// A result of one bit per lane goes to a temporary, where inactive lanes do no harm.
#define VECTOR_STEP(name, R, body)                                                 \
  STEP(name) {                                                                     \
    LOCATE_SOURCES;                                                                \
    u32 *d_ = TYPE_##R == TYPE_lane ? at(wave, step->d) : result_rows(wave, step); \
    const size_t lanes = wave->lanes, shadow_ = wave->shadow / 4;                  \
    (void)shadow_;                                                                 \
    FOR_EACH_LANE(lanes) {                                                         \
      body;                                                                        \
    }                                                                              \
    if (TYPE_##R == TYPE_lane) NEXT;                                               \
    COMMIT_ROWS(IS_WIDE(R) ? 2 : 1);                                               \
  }

#define VECTOR_EFFECT(name, R, A, B, C, E, effect)            \
  VECTOR_STEP(name, R, READ_SOURCES(A, B, C, E, lane, lanes); \
              WRITE_BITS(R, d_ + lane, lanes, pack_##R(effect)))

// A shadow step runs before its effect, since it may look at the sources' values. Its `d` is in the shadow.
#define VECTOR_SHADOW(name, R, A, B, C, E, undefined)                                                \
  VECTOR_STEP(name, R, READ_SOURCES(A, B, C, E, lane, lanes); READ_SHADOWS(A, B, C, E, lane, lanes); \
              WRITE_BITS(R, d_ + lane, lanes, pack_##R(undefined)))

#define KEEP_SCC (void)scc_
#define SET_SCC(condition) *scc_ = (condition) != 0

#define SCALAR_EFFECT(name, R, A, B, C, E, effect, scc) \
  STEP(name) {                                          \
    LOCATE_SOURCES;                                     \
    READ_SOURCES(A, B, C, E, 0, 1);                     \
    u32 *scc_ = &wave->scalars[SLOT_SCC];               \
    value_##R d = effect;                               \
    WRITE_BITS(R, at(wave, step->d), 1, pack_##R(d));   \
    scc;                                                \
    NEXT;                                               \
  }

#define SCALAR_SHADOW(name, R, A, B, C, E, effect, undefined, scc) \
  STEP(name) {                                                     \
    LOCATE_SOURCES;                                                \
    const size_t shadow_ = wave->shadow / 4;                       \
    READ_SOURCES(A, B, C, E, 0, 1);                                \
    READ_SHADOWS(A, B, C, E, 0, 1);                                \
    u32 *scc_ = at(wave, slot_offset(SLOT_SCC)) + shadow_;         \
    bits_##R d = pack_##R(effect), sd = undefined;                 \
    (void)d;                                                       \
    WRITE_BITS(R, at(wave, step->d), 1, sd);                       \
    scc;                                                           \
    NEXT;                                                          \
  }

// Lanes take their turns in order. Row `d` gets the old values. A lane that points at the sink is out of
// range, and gets 0.
#define ATOMIC_EFFECT(name, T, effect)                                                              \
  STEP(name) {                                                                                      \
    LOCATE_SOURCES;                                                                                 \
    const size_t lanes = wave->lanes;                                                               \
    FOR_LANES_IN(wave->active) {                                                                    \
      READ_SOURCES(T, T, none, none, lane, lanes);                                                  \
      bits_##T *place = (bits_##T *)wave->pointers[lane], seen = 0;                                 \
      if ((u8 *)place != wave->sink) {                                                              \
        seen = __atomic_load_n(place, __ATOMIC_RELAXED);                                            \
        value_##T old;                                                                              \
        do old = unpack_##T(seen), (void)old;                                                       \
        while (!__atomic_compare_exchange_n(place, &seen, pack_##T(effect), true, __ATOMIC_SEQ_CST, \
                                            __ATOMIC_RELAXED));                                     \
      }                                                                                             \
      WRITE_BITS(T, at(wave, step->d) + lane, lanes, seen);                                         \
    }                                                                                               \
    NEXT;                                                                                           \
  }
