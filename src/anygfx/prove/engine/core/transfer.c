// Moves data between rows and the pointers that an addressing step left. Each lane's data moves in one piece,
// since kernels hand a flag and a value to each other in a single 64-bit store.
#include "access.h"

INLINE u8 *const *pointers_of(Wave *wave, const Step *step) { return (u8 *const *)at(wave, step->b); }

#define FOR_LANES_IN_ORDER                                                                            \
  _Pragma("clang loop vectorize(disable) unroll_count(8)") for (size_t lane = 0, lanes = wave->lanes; \
                                                                lane < lanes; lane++)

#define LOAD_STEP(name, Type)                                     \
  STEP(name) {                                                    \
    u8 *const *pointers = pointers_of(wave, step);                \
    u32 *to = result_rows(wave, step);                            \
    FOR_LANES_IN_ORDER {                                          \
      Type value;                                                 \
      memcpy(&value, pointers[lane], sizeof value);               \
      to[lane] = value;                                           \
      if (sizeof value == 8) to[lanes + lane] = (u64)value >> 32; \
    }                                                             \
    COMMIT_ROWS(sizeof(Type) == 8 ? 2 : 1);                       \
  }

#define STORE_STEP(name, Type)                                                                  \
  STEP(name) {                                                                                  \
    u8 *const *pointers = pointers_of(wave, step);                                              \
    const u32 *from = at(wave, step->a);                                                        \
    FOR_LANES_IN_ORDER {                                                                        \
      Type value = sizeof value == 8 ? from[lane] | (u64)from[lanes + lane] << 32 : from[lane]; \
      memcpy(pointers[lane], &value, sizeof value);                                             \
    }                                                                                           \
    NEXT;                                                                                       \
  }

LOAD_STEP(load_u8, u8)
LOAD_STEP(load_i8, i8)
LOAD_STEP(load_u16, u16)
LOAD_STEP(load_i16, i16)
LOAD_STEP(load_b32, u32)
LOAD_STEP(load_b64, u64)
STORE_STEP(store_b8, u8)
STORE_STEP(store_b16, u16)
STORE_STEP(store_b32, u32)
STORE_STEP(store_b64, u64)

STEP(load_b96) {
  u8 *const *pointers = pointers_of(wave, step);
  u32 *to = result_rows(wave, step);
  FOR_LANES_IN_ORDER for (u32 dword = 0; dword < 3; dword++) to[dword * lanes + lane] =
      load32(pointers[lane] + 4 * dword);
  COMMIT_ROWS(3);
}

STEP(store_b96) {
  u8 *const *pointers = pointers_of(wave, step);
  const u32 *from = at(wave, step->a);
  FOR_LANES_IN_ORDER for (u32 dword = 0; dword < 3; dword++)
      memcpy(pointers[lane] + 4 * dword, &from[dword * lanes + lane], 4);
  NEXT;
}

// ---- 128 bits: memory has four dwords per lane and rows have one, so this is a transposition.

typedef u32 Four __attribute__((vector_size(16), aligned(1)));
typedef u32 Eight __attribute__((vector_size(32), aligned(1)));

// Transposes the 4x4 matrix in the low halves, and that in the high halves.
INLINE void transpose(Eight *m) {
  Eight low01 = __builtin_shufflevector(m[0], m[1], 0, 8, 1, 9, 4, 12, 5, 13);
  Eight high01 = __builtin_shufflevector(m[0], m[1], 2, 10, 3, 11, 6, 14, 7, 15);
  Eight low23 = __builtin_shufflevector(m[2], m[3], 0, 8, 1, 9, 4, 12, 5, 13);
  Eight high23 = __builtin_shufflevector(m[2], m[3], 2, 10, 3, 11, 6, 14, 7, 15);
  m[0] = __builtin_shufflevector(low01, low23, 0, 1, 8, 9, 4, 5, 12, 13);
  m[1] = __builtin_shufflevector(low01, low23, 2, 3, 10, 11, 6, 7, 14, 15);
  m[2] = __builtin_shufflevector(high01, high23, 0, 1, 8, 9, 4, 5, 12, 13);
  m[3] = __builtin_shufflevector(high01, high23, 2, 3, 10, 11, 6, 7, 14, 15);
}

STEP(load_b128) {
  u8 *const *pointers = pointers_of(wave, step);
  u32 *to = result_rows(wave, step);
  for (size_t first = 0, lanes = wave->lanes; first < lanes; first += 8) {
    Eight m[4];
    for (u32 i = 0; i < 4; i++)
      m[i] = __builtin_shufflevector(*(Four *)pointers[first + i], *(Four *)pointers[first + i + 4], 0, 1, 2,
                                     3, 4, 5, 6, 7);
    transpose(m);
    for (u32 dword = 0; dword < 4; dword++) *(Eight *)(to + dword * lanes + first) = m[dword];
  }
  COMMIT_ROWS(4);
}

STEP(store_b128) {
  u8 *const *pointers = pointers_of(wave, step);
  const u32 *from = at(wave, step->a);
  for (size_t first = 0, lanes = wave->lanes; first < lanes; first += 8) {
    Eight m[4];
    for (u32 dword = 0; dword < 4; dword++) m[dword] = *(const Eight *)(from + dword * lanes + first);
    transpose(m);
    for (u32 i = 0; i < 4; i++)
      *(Four *)pointers[first + i] = __builtin_shufflevector(m[i], m[i], 0, 1, 2, 3);
    for (u32 i = 0; i < 4; i++)
      *(Four *)pointers[first + i + 4] = __builtin_shufflevector(m[i], m[i], 4, 5, 6, 7);
  }
  NEXT;
}

// ---- The shadow of an atomic. `d`, `a` and `b` are shadow rows: the old value and the operands.

STEP(shadow_atomic) {
  const u32 lanes = wave->lanes, dwords = step->e / 4;
  FOR_LANES_IN(wave->active) {
    u32 *memory = (u32 *)wave->shadow_pointers[lane], unwritten = 0;
    for (u32 dword = 0; dword < dwords; dword++) {
      u32 old = (u8 *)memory == wave->sink ? 0 : memory[dword], index = dword * lanes + lane;
      unwritten |=
          at(wave, step->a)[index] | at(wave, step->b)[index] | (step->c & TRAIT_OVERWRITES ? 0 : old);
      at(wave, step->d)[index] = old;
    }
    if (unwritten && wave->global_lanes >> lane & 1)
      fault(wave, step, ANYGFX_UNWRITTEN_VALUE, lane,
            "unwritten value: nothing wrote this atomic's operand, or the global memory that it updates");
    memset(memory, unwritten ? 0xff : 0, step->e);
  }
  NEXT;
}
