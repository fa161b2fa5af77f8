// A program as data. native/program.py declares the same structures, and fills them.

#pragma once
#include "python.h"

typedef struct {
  i64 used, peak;
} Usage;

// An allocator's idle blocks of one size.
typedef struct {
  PyObject *idle;              // by a stream's id, a list of (address, stream)
  PyObject *release, *nbytes;  // as a Memory of the pool has them
  Usage *usage;
  i64 size;
} Pool;

typedef struct {
  PyObject *pool;    // pinned
  PyObject *supply;  // takes a stream and returns a Memory, when no block is idle
  u32 slot, is_kept;
} Allocation;

// What a run holds of an allocation: a Memory, or for a temporary just the pool's block.
typedef struct {
  PyObject *memory, *block;
  u64 address;
} Held;

enum { BY_PYTHON, BY_CUDA, BY_HIP };

typedef struct {
  u32 driver, grid[3], block[3], shared_bytes;
  void *launch, *function;
  void *attributes;          // CUDA's
  int (*get_device)(int *);  // HIP's, where there are several GPUs
  u32 attribute_count;
  i32 ordinal;
} DriverLaunch;

// A word of a kernel's arguments that differs from call to call.
typedef struct {
  u32 offset, slot;
  u64 addend;
} Patch;

typedef struct {
  DriverLaunch call;
  PyObject *launcher;  // the backend's own, which also retries and reports a launch that failed
  SPAN(char) arguments;
  SPAN(Patch) patches;
  SPAN(u32) taken, freed;  // allocations
  SPAN(u32) dropped;       // owners
} Step;

// A run's values: some words, and then the items of a list, if there is one.
typedef struct {
  const u64 *words;
  size_t word_count;
  PyObject *list;
} Values;

typedef struct Program {
  // Returns 0, with a new reference to each kept allocation's Memory in `held`, which must come zeroed.
  int (*run)(const struct Program *, Values, PyObject *stream, PyObject *handle, PyObject *owners,
             Held *held);
  SPAN(char) codes;  // how kernels take each value: 'Q', 'd', or not at all
  SPAN(Allocation) allocations;
  SPAN(Step) steps;
  PyObject *after;  // None, or called with the stream
  size_t slot_count;
} Program;

int take_block(const Allocation *, PyObject *stream, Held *);
void release_block(const Allocation *, Held *);
