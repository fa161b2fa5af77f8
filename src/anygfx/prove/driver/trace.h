// What trace.c is built from: sets of addresses, and digests of memory. trace.py reads what it writes.
#pragma once

#include "driver.h"

// ---- byte_set.c

enum { SET_PAGE_BYTES = 4096 };

typedef struct SetPage SetPage;

// A set of GPU addresses: a hash table of pages, each with a bit for every byte. All zeros is the empty set.
typedef struct {
  SetPage **slots, *latest;
  u64 page_count, capacity;
} ByteSet;

// Consecutive addresses within one page.
typedef struct {
  u64 address, bytes;
} Span;

void add_bytes(ByteSet *set, u64 address, u64 bytes);
void remove_bytes(ByteSet *set, u64 address, u64 bytes);
void clear_bytes(ByteSet *set);
u64 count_bytes(const ByteSet *set);
Span first_span_within(ByteSet *set, Span within);  // it has no bytes if there is none

// Gives a set's spans in order of address. From its start, the set can only be cleared.
typedef struct {
  ByteSet *set;
  u64 page, offset;
} Walk;

Walk start_walk(ByteSet *set);
Span next_span(Walk *walk);  // it has no bytes at the end

// ---- digest.c

// The same as _Digest in trace.py.
typedef struct {
  // Of the bytes as they are, and with each pointer among them made the same in every run. A number can look
  // like a pointer in one run alone, so the bytes are equal if either of the two is.
  u64 exact, relocated;
  u64 bytes;
  u8 start[16];
} Digest;

typedef struct {
  u64 state, pending;
  u32 pending_bytes;
} Hash;

// A digest that is being computed. It doesn't depend on the pieces in which the bytes come.
typedef struct {
  Hash exact, relocated;
  u64 bytes, gap_bytes;
  u8 start[16];
} Digester;

void digest_memory(Digester *digester, Span span);
void digest_gap(Digester *digester, u64 bytes);  // bytes whose values don't count
Digest digest_so_far(const Digester *digester);
void add_digest(Digest *sum, Digest part);  // in any order
