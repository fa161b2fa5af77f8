// Digests of GPU memory that are the same in every run of a program, wherever its allocations lie.
#include <sys/mman.h>
#include <unistd.h>

#include "trace.h"

// Each step can be undone, so a change to one word always changes the hash.
static u64 mixed(u64 state, u64 word) {
  state = (state ^ word) * 0x9e3779b97f4a7c15 + 1;
  return state ^ state >> 32;
}

static void hash_bytes(Hash *hash, const u8 *bytes, u64 count) {
  for (const u8 *end = bytes + count; bytes < end;) {
    u32 taken = hash->pending_bytes || end - bytes < 8 ? 1 : 8;
    hash->pending |= (taken == 8 ? load64(bytes) : *bytes) << 8 * hash->pending_bytes;
    hash->pending_bytes += taken, bytes += taken;
    if (hash->pending_bytes == 8) *hash = (Hash){mixed(hash->state, hash->pending)};
  }
}

// ---- Pointers

static bool is_near(u64 word, const void *anchor) {
  const u64 REACH = 1ull << 40;
  return (uintptr_t)anchor > 2 * REACH && word - ((uintptr_t)anchor - REACH) < 2 * REACH;
}

// A system call is made only for what lies near the heap, the libraries or the stack.
static bool points_into_host(u64 word, const void *heap) {
  extern void *__libc_stack_end;
  return (is_near(word, heap) || is_near(word, &device) || is_near(word, __libc_stack_end)) &&
         !msync((void *)(word & -(u64)getpagesize()), 1, MS_ASYNC);
}

static u64 relocated(u64 word, const void *heap) {
  const u64 POINTER = 0xa11dull << 48;
  if (is_among_allocations(word)) {
    Place place = place_of(word);
    if (!place.bytes) place = place_of(word - 1);  // a pointer to an array's end
    if (place.bytes) return place.is_exact ? POINTER + (word - place.address) : POINTER;
  }
  return points_into_host(word, heap) ? POINTER : word;
}

// ---- Digests

void digest_memory(Digester *digester, Span span) {
  u8 bytes[SET_PAGE_BYTES];
  const void *memory = locate(span.address, span.bytes), *heap = sbrk(0);
  if (!memory) return digest_gap(digester, span.bytes);  // the program has freed it already
  memcpy(bytes, memory, span.bytes);
  if (digester->bytes < sizeof digester->start)
    memcpy(digester->start + digester->bytes, bytes,
           MIN(span.bytes, sizeof digester->start - digester->bytes));
  if (digester->gap_bytes) {
    hash_bytes(&digester->exact, (u8 *)&digester->gap_bytes, sizeof digester->gap_bytes);
    hash_bytes(&digester->relocated, (u8 *)&digester->gap_bytes, sizeof digester->gap_bytes);
  }
  digester->bytes += span.bytes, digester->gap_bytes = 0;
  hash_bytes(&digester->exact, bytes, span.bytes);
  for (u64 offset = -span.address % 8; offset + 8 <= span.bytes; offset += 8)
    store64(bytes + offset, relocated(load64(bytes + offset), heap));
  hash_bytes(&digester->relocated, bytes, span.bytes);
}

void digest_gap(Digester *digester, u64 bytes) { digester->gap_bytes += bytes; }

Digest digest_so_far(const Digester *digester) {
  Digest digest = {.exact = mixed(digester->exact.state, digester->exact.pending),
                   .relocated = mixed(digester->relocated.state, digester->relocated.pending),
                   .bytes = digester->bytes};
  memcpy(digest.start, digester->start, sizeof digest.start);
  return digest;
}

void add_digest(Digest *sum, Digest part) {
  if (!part.bytes) return;
  if (!sum->bytes) memcpy(sum->start, part.start, sizeof sum->start);
  sum->exact += part.exact, sum->relocated += part.relocated, sum->bytes += part.bytes;
}
