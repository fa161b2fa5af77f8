// Addressing of LDS: its bounds, its bank conflicts and, in strict mode, its races.
#include "access.h"

// ---- Bank conflicts
//
// LDS has 32 banks, each of which delivers one dword a cycle. Consecutive lanes are served together, as many
// as ask for 128 bytes. They take as many cycles as the busiest bank has different dwords to deliver.

enum { BANKS = 32 };

static void work_out_cost(LdsPattern *pattern, u32 lanes) {
  u32 dwords = (pattern->bytes + 3) / 4, lanes_at_once = BANKS / (dwords == 3 ? 4 : dwords);
  pattern->cycles = pattern->conflicts = 0;
  for (u32 first = 0; first < lanes; first += lanes_at_once) {
    u32 asked[BANKS][BANKS], busiest = 0;
    u8 depth[BANKS] = {0};
    FOR_LANES_IN(pattern->active & ((1ull << lanes_at_once) - 1) << first) {
      for (u32 part = 0; part < dwords; part++) {
        u32 dword = (pattern->offsets[lane] + 4 * part) / 4, bank = dword % BANKS, seen = 0;
        while (seen < depth[bank] && asked[bank][seen] != dword) seen++;
        if (seen == depth[bank]) asked[bank][depth[bank]++] = dword;
        busiest = MAX(busiest, depth[bank]);
      }
    }
    pattern->cycles += busiest;
    pattern->conflicts += busiest ? busiest - 1 : 0;
  }
}

// Moving all addresses by whole dwords changes no cost, so a loop's accesses share a few patterns.
INLINE void count_cycles(Wave *wave, const u32 *addresses, u64 active, u32 bytes) {
  const u32 lanes = wave->lanes, origin = addresses[__builtin_ctzll(active)] & ~3u;
  u32 hash = bytes + (u32)active + (u32)(active >> 32) * 3;
  for (u32 lane = 1; lane < 32; lane *= 2) hash = hash * 31 + (addresses[lane] - origin);
  LdsPattern *pattern =
      &wave->worker
           ->lds_patterns[(hash + addresses[31] - origin) * 0x9e3779b1u / (UINT32_MAX / LDS_PATTERNS + 1)];
  u32 differs = pattern->bytes != bytes || pattern->active != active;
  FOR_EACH_LANE(lanes) differs |= pattern->offsets[lane] ^ (addresses[lane] - origin);
  if (differs) {
    FOR_EACH_LANE(lanes) pattern->offsets[lane] = addresses[lane] - origin;
    pattern->active = active;
    pattern->bytes = bytes;
    work_out_cost(pattern, lanes);
  }
  wave->counts[COUNT_lds_cycles] += pattern->cycles;
  wave->counts[COUNT_lds_bank_conflicts] += pattern->conflicts;
}

// ---- Races
//
// For each byte the workgroup records which wave wrote it and which read it since the last barrier. Lanes of
// one wave run in step, so they can't race. An atomic counts as a read: it conflicts only with a plain store.

enum { NOBODY = 0, SEVERAL_WAVES = 0xff };
typedef u8 Bytes __attribute__((vector_size(16), aligned(1)));

static Bytes bytes_to_store(Wave *wave, const Step *step, u32 lane) {
  u32 dwords[4] = {0};
  for (u32 dword = 0; 4 * dword < access_bytes(step); dword++)
    dwords[dword] = at(wave, step->d)[dword * wave->lanes + lane];
  return *(Bytes *)dwords;
}

static void report_race(Wave *wave, const Step *step, u32 lane, u32 address, Bytes racing) {
  while (!racing[0])
    racing = __builtin_shufflevector(racing, racing, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 0),
    address++;
  u32 writer = wave->group->lds_writers[address], reader = wave->group->lds_readers[address];
  bool after_write = writer != NOBODY && writer != wave->index + 1;
  u32 other = after_write ? writer : reader;
  if (other == SEVERAL_WAVES)
    note_finding(wave, step, ANYGFX_LDS_RACE, lane,
                 "LDS race: this %s is to byte %u, which other waves read with no barrier in between",
                 access_name(step), address);
  else
    note_finding(wave, step, ANYGFX_LDS_RACE, lane,
                 "LDS race: this %s is to byte %u, which wave %u %s with no barrier in between",
                 access_name(step), address, other - 1, after_write ? "wrote" : "read");
}

static void check_races(Wave *wave, const Step *step, const u32 *addresses, u64 lanes) {
  const Workgroup *group = wave->group;
  const Bytes place = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const Bytes touched = place < (u8)access_bytes(step), me = (Bytes){0} + (u8)(wave->index + 1);
  FOR_LANES_IN(lanes) {
    Bytes *writers = (Bytes *)(group->lds_writers + addresses[lane]),
          *readers = (Bytes *)(group->lds_readers + addresses[lane]);
    Bytes other_wrote = (*writers != NOBODY) & (*writers != me),
          other_read = (*readers != NOBODY) & (*readers != me);
    Bytes racing = other_wrote & touched;
    if (!(step->e & ACCESS_LOADS)) {
      // Waves may all store the same value, as when each raises one flag.
      Bytes repeats = (*writers != NOBODY) &
                      (bytes_to_store(wave, step, lane) == *(Bytes *)(group->lds + addresses[lane]));
      racing = (other_wrote | other_read) & touched & ~repeats;
    }
    if (__builtin_reduce_or(racing)) report_race(wave, step, lane, addresses[lane], racing);
    if (step->e & ACCESS_LOADS) *readers = (*readers & ~touched) | ((me | other_read) & touched);
    else *writers = (*writers & ~touched) | (me & touched);
  }
}

// ---- Addresses
//
// An access beyond the workgroup's allocation is no fault on a card (the manuals' "Out-of-Range Behavior").
// If any of its bytes is out of range, a load or an atomic gets zeros and nothing is stored.
//
// It is still a mistake, unless the kernel counts on that. Such a kernel uses an address far beyond any LDS:
// a load from one clears registers. So strict mode spares only a load whose lanes all use one far address.
// Other modes report only a store or an atomic that isn't far, since it loses data that the kernel meant to
// keep.
static bool is_finding(Wave *wave, const Step *step, const u32 *addresses, u64 lanes, u32 address) {
  const AnygfxConfig *config = &wave->worker->job->gpu->config;
  bool is_far = (i32)address >= (i32)(2 * config->lds_bytes), stores = step->e & ACCESS_STORES;
  if (!config->checks_order) return stores && !is_far;
  FOR_LANES_IN(lanes)
    if (addresses[lane] != address) return true;
  return stores || !is_far;
}

// Inactive lanes of `addresses` must hold repeatable values, or the cache of conflict patterns would never
// hit.
void point_into_lds(Wave *wave, const Step *step, const u32 *addresses, u64 lanes) {
  const Workgroup *group = wave->group;
  u32 bytes = access_bytes(step);
  const u64 asking = lanes;
  FOR_LANES_IN(asking) {
    u64 end = (u64)addresses[lane] + bytes;
    if (end > group->lds_bytes && is_finding(wave, step, addresses, asking, addresses[lane]))
      note_finding(wave, step, ANYGFX_MEMORY_FAULT, lane,
                   "out-of-bounds LDS %s of %u bytes at %d; the workgroup has %u bytes", access_name(step),
                   bytes, (i32)addresses[lane], group->lds_bytes);
    if (end > group->allocated_lds_bytes) {
      wave->pointers[lane] = wave->shadow_pointers[lane] = zeros_or_sink(wave, step);
      lanes &= ~(1ull << lane);
      continue;
    }
    check_alignment(wave, step, lane, addresses[lane]);
    wave->pointers[lane] = group->lds + addresses[lane];
    if (wave->shadow) wave->shadow_pointers[lane] = group->lds_shadow + addresses[lane];
  }
  if (lanes) count_cycles(wave, addresses, lanes, bytes);
  if (group->lds_writers) check_races(wave, step, addresses, lanes);
}

static __attribute__((noinline)) STEP(address_lds_by_lane) {
  u32 *addresses = (u32 *)wave->addresses;
  point_nowhere(wave);
  if (!wave->active) NEXT;
  FOR_LANES_IN(wave->all_lanes & ~wave->active) addresses[lane] = addresses[__builtin_ctzll(wave->active)];
  point_into_lds(wave, step, addresses, wave->active);
  NEXT;
}

STEP(address_lds) {
  const Workgroup *group = wave->group;
  const u32 *row = at(wave, step->a), lanes = wave->lanes, offset = step->c, bytes = access_bytes(step);
  u32 *addresses = (u32 *)wave->addresses, highest = 0;
  const uintptr_t lds = (uintptr_t)group->lds, shadow = (uintptr_t)group->lds_shadow;
  FOR_EACH_LANE(lanes) {
    u32 address = row[lane] + offset;
    addresses[lane] = address;
    highest = MAX(highest, address);
    wave->pointers[lane] = (u8 *)(lds + address);
  }
  if (!wave->all_active || (u64)highest + bytes > group->lds_bytes || is_atomic(step)) __attribute__
    ((musttail)) return address_lds_by_lane(wave, step);
  count_cycles(wave, addresses, wave->active, bytes);
  if (wave->shadow)
    FOR_EACH_LANE(lanes) wave->shadow_pointers[lane] = (u8 *)(shadow + addresses[lane]);
  if (group->lds_writers) check_races(wave, step, addresses, wave->active);
  NEXT;
}
