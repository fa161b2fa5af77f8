// A wave's state, and the steps that act on it.
//
// An instruction is translated once into one or more steps. A step is a handler with its operands resolved to
// byte offsets into the wave, and ends by jumping to the next step's handler. A plain instruction is one
// step. A modifier, a scalar operand or a strict check adds steps around it, so code that doesn't use a thing
// doesn't pay for it.
#pragma once

#include "anygfx_engine.h"
#include "base.h"
#include "generated.h"

typedef struct Wave Wave;
typedef struct Step Step;
typedef struct Block Block;
typedef struct Worker Worker;
typedef struct Workgroup Workgroup;

typedef enum { WAVE_READY, WAVE_YIELDED, WAVE_AT_BARRIER, WAVE_ENDED } WaveState;
typedef WaveState (*Handler)(Wave *wave, const Step *step);
typedef u32 Offset;  // in bytes, from the start of the wave

struct Step {
  Handler run;
  Offset d, a;
  union {
    struct {
      Offset b, c;
    };
    u64 wide;
    void *data;
  };
  u32 e;         // a fourth source, or a constant
  u32 position;  // of the instruction in its block, in bytes
};

#define STEP(name) WaveState name(Wave *wave, const Step *step)
#define JUMP(target) __attribute__((musttail)) return (target)->run(wave, target)
#define NEXT JUMP(step + 1)

enum { MAX_LANES = 64, NO_LANE = -1 };

// Scalar slots. Those below 128 are the operand codes, with M0 and NULL where gfx10 has them.
enum {
  SLOT_VCC = 106,
  SLOT_TTMP = 108,
  SLOT_M0 = 124,
  SLOT_NULL = 125,
  SLOT_EXEC = 126,
  SCALAR_REGISTERS = 128,
  SLOT_SCC = 128,
  SLOT_TEMPORARY = 130,
  SCALAR_SLOTS = 160,
};

// A row holds one dword for each lane. The rows follow the scalar slots: staging, temporaries, VGPRs, AGPRs.
enum {
  STAGING_ROWS = 4,
  TEMPORARY_ROWS = 20,
  FIRST_VGPR_ROW = STAGING_ROWS + TEMPORARY_ROWS,
  MAX_VGPRS = 512
};

typedef enum { QUEUE_VECTOR_MEMORY, QUEUE_LDS, QUEUE_SCALAR_MEMORY, QUEUES, QUEUE_FLAT } Queue;

// Strict mode's record of loads in flight. Each takes a ticket, and a wait moves `done` up.
typedef struct {
  u32 issued[QUEUES], done[QUEUES];
  u32 ticket[SCALAR_REGISTERS + MAX_VGPRS];
  u8 queue[SCALAR_REGISTERS + MAX_VGPRS];
} Scoreboard;

struct Wave {
  u32 lanes;
  bool all_active;
  u64 active;  // EXEC, less the lanes that DPP has switched off for this instruction
  u64 all_lanes;
  // In strict mode, this far beyond each register lies its shadow, with a 1 for each bit that nothing wrote.
  u32 shadow;
  i32 fuel;  // about how many instructions it may run before it must yield
  const Block *block;
  _Alignas(32) u64 counts[COUNT_KINDS];
  _Alignas(32) u32 active_row[MAX_LANES];  // `active` as whole dwords, unless `all_active`

  // Left by one step of an instruction for the next.
  _Alignas(32) u64 addresses[MAX_LANES];
  u8 *pointers[MAX_LANES];
  u8 *shadow_pointers[MAX_LANES];
  u64 global_lanes;          // those whose pointers lead to global memory
  Queue flat_queue;          // by which the data of a flat access returns, if none of it is global
  u8 route[MAX_LANES];       // the lane that each lane reads, or MAX_LANES for a zero
  _Alignas(16) u8 sink[16];  // where idle lanes point, so that transfers need no branches

  WaveState state;
  const Step *resume;
  u32 index;          // in the workgroup
  u32 awaited_phase;  // of the workgroup's barrier
  u64 global_stores;
  Workgroup *group;
  Worker *worker;
  u8 *scratch;  // each lane's bytes in turn, then their shadows
  Scoreboard *scoreboard;

  _Alignas(64) u32 scalars[SCALAR_SLOTS];
};

INLINE u32 *at(Wave *wave, Offset offset) { return (u32 *)((u8 *)wave + offset); }
INLINE Offset slot_offset(u32 slot) { return offsetof(Wave, scalars) + 4 * slot; }
INLINE Offset row_offset(u32 row, u32 lanes) { return sizeof(Wave) + 4 * lanes * row; }
INLINE u64 mask_at(Wave *wave, Offset offset) { return load64(at(wave, offset)) & wave->all_lanes; }

void set_active(Wave *wave, u64 active);

// A loop over all lanes, which the compiler turns into vector code. Lanes must not depend on each other.
// clang-format off
#define FOR_EACH_LANE(lanes)                                                                            \
  _Pragma("nounroll") for (size_t first_ = 0; first_ == 0 || first_ < (lanes); first_ += 32)            \
  _Pragma("clang loop vectorize(assume_safety) vectorize_width(8) interleave_count(4) unroll(disable)") \
  for (size_t lane = first_; lane < first_ + 32; lane++)
// clang-format on

// A step writes every lane of its result. If some are inactive it writes to the staging rows, and
// COMMIT_ROWS copies the active lanes over.
INLINE u32 *result_rows(Wave *wave, const Step *step) {
  return LIKELY(wave->all_active) ? at(wave, step->d) : at(wave, sizeof(Wave));
}

STEP(commit_1);
STEP(commit_2);
STEP(commit_3);
STEP(commit_4);
#define COMMIT_ROWS(rows)                                    \
  if (LIKELY(wave->all_active)) NEXT;                        \
  __attribute__((musttail)) return ((rows) == 1   ? commit_1 \
                                    : (rows) == 2 ? commit_2 \
                                    : (rows) == 3 ? commit_3 \
                                                  : commit_4)(wave, step)

// Stops the job and unwinds to the worker's loop.
_Noreturn void fault(Wave *wave, const Step *step, AnygfxStatus status, int lane, const char *reason, ...)
    PRINTF_LIKE(5, 6);
// The same, unless the GPU's listener takes findings: then the wave goes on.
void note_finding(Wave *wave, const Step *step, AnygfxStatus status, int lane, const char *reason, ...)
    PRINTF_LIKE(5, 6);
