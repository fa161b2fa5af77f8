// Sets of GPU addresses, exact to the byte.
#include <stdlib.h>

#include "trace.h"

struct SetPage {
  u64 address;
  u64 bits[SET_PAGE_BYTES / 64];
};

static void *zeroed(u64 count, u64 bytes) {
  void *memory = calloc(count, bytes);
  if (!memory) end_with_error("the host has no memory left to trace a kernel");
  return memory;
}

static SetPage **slot_for(const ByteSet *set, u64 address) {
  u64 index = address / SET_PAGE_BYTES * 0x9e3779b97f4a7c15 >> 32;
  for (;; index++) {
    SetPage **slot = &set->slots[index & (set->capacity - 1)];
    if (!*slot || (*slot)->address == address) return slot;
  }
}

static void grow(ByteSet *set) {
  ByteSet larger = *set;
  larger.capacity = MAX(2 * set->capacity, 16);
  larger.slots = zeroed(larger.capacity, sizeof *larger.slots);
  for (u64 index = 0; index < set->capacity; index++)
    if (set->slots[index]) *slot_for(&larger, set->slots[index]->address) = set->slots[index];
  free(set->slots);
  *set = larger;
}

INLINE SetPage *page_of(ByteSet *set, u64 address, bool adds) {
  address -= address % SET_PAGE_BYTES;
  if (LIKELY(set->latest && set->latest->address == address)) return set->latest;
  if (adds && 2 * set->page_count >= set->capacity) grow(set);
  if (!set->capacity) return NULL;
  SetPage **slot = slot_for(set, address);
  if (adds && !*slot) {
    *slot = zeroed(1, sizeof **slot);
    (*slot)->address = address;
    set->page_count++;
  }
  return set->latest = *slot;
}

INLINE void change_bytes(ByteSet *set, u64 address, u64 bytes, bool adds) {
  for (u64 end = address + bytes, count; address < end; address += count) {
    SetPage *page = page_of(set, address, adds);
    count = MIN(end - address, page ? 64 - address % 64 : SET_PAGE_BYTES - address % SET_PAGE_BYTES);
    if (!page) continue;
    u64 *word = &page->bits[address % SET_PAGE_BYTES / 64], mask = ~0ull >> (64 - count) << address % 64;
    *word = adds ? *word | mask : *word & ~mask;
  }
}

void add_bytes(ByteSet *set, u64 address, u64 bytes) { change_bytes(set, address, bytes, true); }
void remove_bytes(ByteSet *set, u64 address, u64 bytes) { change_bytes(set, address, bytes, false); }

void clear_bytes(ByteSet *set) {
  for (u64 index = 0; index < set->capacity; index++) free(set->slots[index]);
  free(set->slots);
  *set = (ByteSet){0};
}

u64 count_bytes(const ByteSet *set) {
  u64 count = 0;
  for (u64 index = 0; index < set->capacity; index++)
    for (u32 word = 0; set->slots[index] && word < SET_PAGE_BYTES / 64; word++)
      count += __builtin_popcountll(set->slots[index]->bits[word]);
  return count;
}

// The first offset in [start, end) whose bit is `wanted`, or else `end`.
static u64 find_bit(const SetPage *page, u64 start, u64 end, bool wanted) {
  for (; start < end; start += 64 - start % 64) {
    u64 word = (wanted ? page->bits[start / 64] : ~page->bits[start / 64]) >> start % 64;
    if (word) return MIN(start + __builtin_ctzll(word), end);
  }
  return end;
}

static Span span_in_page(const SetPage *page, u64 start, u64 end) {
  start = find_bit(page, start, end, true);
  return (Span){page->address + start, find_bit(page, start, end, false) - start};
}

Span first_span_within(ByteSet *set, Span within) {
  const SetPage *page = page_of(set, within.address, false);
  u64 start = within.address % SET_PAGE_BYTES;
  return page ? span_in_page(page, start, start + within.bytes) : (Span){within.address + within.bytes, 0};
}

static int by_address(const void *left, const void *right) {
  const SetPage *a = *(SetPage *const *)left, *b = *(SetPage *const *)right;
  u64 first = a ? a->address : UINT64_MAX, second = b ? b->address : UINT64_MAX;
  return (first > second) - (first < second);
}

Walk start_walk(ByteSet *set) {
  if (set->capacity) qsort(set->slots, set->capacity, sizeof *set->slots, by_address);
  return (Walk){set};
}

Span next_span(Walk *walk) {
  for (; walk->page < walk->set->page_count; walk->page++, walk->offset = 0) {
    const SetPage *page = walk->set->slots[walk->page];
    Span span = span_in_page(page, walk->offset, SET_PAGE_BYTES);
    walk->offset = span.address + span.bytes - page->address;
    if (span.bytes) return span;
  }
  return (Span){0};
}
