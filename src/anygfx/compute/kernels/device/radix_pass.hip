// One pass of a stable radix sort: each key is read once and written once (Adinets and Merrill's Onesweep).
//
// A workgroup counts its tile's digits and publishes the counts at once. It then orders the tile in LDS, which
// gives the tiles before it time to publish theirs, adds those up, and writes each digit's keys as one run.
// With ORIGINS, each key's first position then follows it, through the same LDS.
// Needs: KEY_TYPE, ORIGINS, THREADS, ITEMS, LOOK_BACK, OCCUPANCY.

#include "anygfx/thread/axes.h"
#include "anygfx/device/look_back.h"
#include "anygfx/thread/sort_keys.h"
using namespace anygfx;

using Count = UnsignedIndex;
constexpr int WAVES = THREADS / WAVE, KEYS_PER_WAVE = WAVE * ITEMS, TILE = WAVES * KEYS_PER_WAVE;
static_assert(THREADS == DIGITS, "each digit needs a thread");

struct Parameters {
  Divisor tiles;  // of one line
  Index lines, length, place, places;
};

// A tile's look-back word for one digit: a count, under two bits of state. The states advance by two with each
// pass, so the last word of one pass reads as INVALID in the next, and the words are cleared only once.
struct TileStatus {
  enum State { INVALID, AGGREGATE, INCLUSIVE_PREFIX };
  static constexpr int STATE_SHIFT = 8 * sizeof(Count) - 2;

  static ANYGFX_FUNCTION Count word(State state, Count count, int place) {
    return Count(state + 2 * place) << STATE_SHIFT | count;
  }
  static ANYGFX_FUNCTION int state(Count word, int place) { return (int(word >> STATE_SHIFT) + 2 * place) % 4; }
  static ANYGFX_FUNCTION Count count(Count word) { return word << 2 >> 2; }
};

// Returns where this tile's run of a digit starts. A line's first tile always publishes an INCLUSIVE_PREFIX.
ANYGFX_FUNCTION Count run_start(Count* own_status, Index tile, int place) {
  Count start = 0;
  for (Index back = 1;; back += LOOK_BACK) {
    Count* earlier[LOOK_BACK];
    Count words[LOOK_BACK];
    ANYGFX_UNROLL for (int i = 0; i < LOOK_BACK; ++i) {
      earlier[i] = own_status - anygfx::min(back + i, tile) * DIGITS;
      words[i] = atomic_load_word(earlier[i]);
    }
    ANYGFX_UNROLL for (int i = 0; i < LOOK_BACK; ++i) {
      for (; TileStatus::state(words[i], place) == TileStatus::INVALID; words[i] = atomic_load_word(earlier[i])) back_off();
      start += TileStatus::count(words[i]);
      if (TileStatus::state(words[i], place) == TileStatus::INCLUSIVE_PREFIX) return start;
    }
  }
}

// A small number for each item, packed to save registers.
template <int Bits> struct Fields {
  static constexpr int PER_WORD = 32 / Bits;
  u32 words[(ITEMS + PER_WORD - 1) / PER_WORD];

  ANYGFX_FUNCTION void set(int i, u32 value) { words[i / PER_WORD] += value << (i % PER_WORD * Bits); }
  ANYGFX_FUNCTION u32 operator[](int i) const { return (words[i / PER_WORD] >> (i % PER_WORD * Bits)) % (1 << Bits); }
};

// Calls `action(i)` for those of a thread's items, Step apart, that lie within `left`. Whole tiles skip the test.
template <int Step, class Action> ANYGFX_FUNCTION void for_items(bool whole, int left, Action action) {
  if (whole) {
    ANYGFX_UNROLL for (int i = 0; i < ITEMS; ++i) action(i);
  } else {
    ANYGFX_UNROLL for (int i = 0; i < ITEMS; ++i) {
      if (i * Step < left) action(i);
    }
  }
}

// The first pass has no `origins_in`. The last may have no `keys_out`, and writes `indices` in place of origins.
extern "C" __global__ void __launch_bounds__(THREADS, OCCUPANCY)
    radix_pass(const Key* __restrict__ keys_in, const Count* __restrict__ origins_in, Key* __restrict__ keys_out,
               Count* __restrict__ origins_out, i64* __restrict__ indices, Count* workspace, Parameters p) {
  __shared__ u32 cursors[WAVES][DIGITS];  // each wave's count of each digit; then the next place for one
  __shared__ Count displacements[DIGITS];  // from a place in the tile to one in the line
  __shared__ union {
    Key keys[TILE];
    Count origins[ORIGINS ? TILE : 1];
  } sorted;

  const int thread = threadIdx.x, wave = uniform(thread / WAVE), place = p.place;
  Count* const totals = workspace;
  Count* const tickets = totals + p.lines * p.places * DIGITS;
  Count* const statuses = tickets + DIGITS;

  ANYGFX_UNROLL for (int i = 0; i < DIGITS / WAVE; ++i) cursors[wave][i * WAVE + thread % WAVE] = 0;
  const Index ticket = take_ticket(tickets + place);
  Index line = ticket;
  const Index tile = p.tiles.take_from(line);
  if (line >= p.lines) return;
  const Index line_start = line * p.length;
  const int present = anygfx::min<Index>(p.length - tile * TILE, TILE);
  const bool whole = present == TILE;

  // A wave's keys are consecutive, and it meets them in their order, which makes the pass stable.
  const int in_tile = wave * KEYS_PER_WAVE + thread % WAVE;
  const Index in_line = tile * TILE + in_tile;
  HeldKey keys[ITEMS];
  ANYGFX_UNROLL for (int i = 0; i < ITEMS; ++i) keys[i] = LAST_KEY;
  keys_in += line_start + in_line;
  for_items<WAVE>(whole, present - in_tile, [&](int i) { keys[i] = keys_in[i * WAVE]; });
  ANYGFX_UNROLL for (int i = 0; i < ITEMS; ++i) atomic_add_lds(&cursors[wave][digit_of(keys[i], place)], 1);
  __syncthreads();

  // Each thread looks after the digit of its own number.
  Count* const status = statuses + ticket * DIGITS + thread;
  u32 count = 0;
  ANYGFX_UNROLL for (int other = 0; other < WAVES; ++other) count += cursors[other][thread];
  Count start = 0;
  if (tile == 0) {
    start = block_exclusive_scan<THREADS>(totals[(line * p.places + place) * DIGITS + thread], Count(0), Plus{});
  }
  atomic_store_word(status, TileStatus::word(tile ? TileStatus::AGGREGATE : TileStatus::INCLUSIVE_PREFIX, start + count, place));
  const u32 start_in_tile = block_exclusive_scan<THREADS>(count, 0u, Plus{});
  u32 cursor = start_in_tile;
  ANYGFX_UNROLL for (int other = 0; other < WAVES; ++other) {
    const u32 own = cursors[other][thread];
    cursors[other][thread] = cursor;
    cursor += own;
  }
  __syncthreads();

  Fields<16> slots = {};
  ANYGFX_UNROLL for (int i = 0; i < ITEMS; ++i) {
    schedule_barrier();
    rematerialize(keys[i]);  // else its digit and its cursor's address would stay in registers from the count on
    const u32 digit = digit_of(keys[i], place);
    const LaneMask peers = match_any_byte(digit);
    const u32 before = count_lanes_below(peers), at = cursors[wave][digit] + before;
    wave_barrier();
    if (before == 0) cursors[wave][digit] = at + count_lanes(peers);
    wave_barrier();
    sorted.keys[at] = keys[i];
    slots.set(i, at);
  }

  if (tile) {
    start = run_start(status, tile, place);
    atomic_store_word(status, TileStatus::word(TileStatus::INCLUSIVE_PREFIX, start + count, place));
  }
  displacements[thread] = line_start + start - start_in_tile;
  __syncthreads();

  Fields<8> digits = {};
  for_items<THREADS>(whole, present - thread, [&](int i) {
    const int at = i * THREADS + thread;
    const Key key = sorted.keys[at];
    const u32 digit = digit_of(key, place);
    if (!ORIGINS || keys_out) keys_out[displacements[digit] + at] = key;
    digits.set(i, digit);
  });

  if constexpr (ORIGINS) {
    Count origins[ITEMS];
    ANYGFX_UNROLL for (int i = 0; i < ITEMS; ++i) origins[i] = in_line + i * WAVE;
    if (origins_in) {
      origins_in += line_start + in_line;
      for_items<WAVE>(whole, present - in_tile, [&](int i) { origins[i] = origins_in[i * WAVE]; });
    }
    __syncthreads();
    ANYGFX_UNROLL for (int i = 0; i < ITEMS; ++i) sorted.origins[slots[i]] = origins[i];
    __syncthreads();
    for_items<THREADS>(whole, present - thread, [&](int i) {
      const int at = i * THREADS + thread;
      const Count to = displacements[digits[i]] + at;
      if (indices) indices[to] = sorted.origins[at];
      else origins_out[to] = sorted.origins[at];
    });
  }
}
