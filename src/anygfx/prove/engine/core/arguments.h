// The constants that isa/semantics/ passes to lowering functions as a definition's `argument`.
#pragma once

enum { ALWAYS, IF_SCC_ZERO, IF_SCC_SET, IF_VCC_ZERO, IF_VCC_SET, IF_EXEC_ZERO, IF_EXEC_SET };
enum { ARRIVE = 1, WAIT = 2 };
enum { FOR_VECTOR_MEMORY = 1, FOR_LDS = 2, FOR_SCALAR_MEMORY = 4, FOR_STORES = 8 };
enum { INDEX_SRC0 = 1, INDEX_DST = 8 };  // as s_set_gpr_idx_on numbers them
enum { MODE_ROUND_SHIFT = 0, MODE_DENORMAL_SHIFT = 4 };

// `blocks` products of a `side` by `depth` matrix and a `depth` by `side` one, whose elements have `bits`
// bits.
#define MATRIX_SHAPE(side, depth, blocks, bits) ((side) | (depth) << 8 | (blocks) << 16 | (bits) << 24)
