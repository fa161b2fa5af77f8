// Attention's two products on the vector unit, with FMA or dot2.
//
// ROW_LANES neighbouring lanes share THREAD_ROWS rows. Each lane holds a slice of the rows' elements, and a slice
// of their scores. A score travels round the lanes, and each adds its part; a weight travels the same way, and each
// uses it. So only the streamed tile passes through LDS, and the registers don't grow with the head size.
// Needs: attention_rows.h's constants; ROW_LANES, THREAD_ROWS, TILE_COLUMNS, DOT_LENGTH.

#include "anygfx/thread/attention_rows.h"
#include "anygfx/wave/wave.h"

namespace anygfx {

#if ROW_LANES

template <class T, int Count> ANYGFX_FUNCTION Sum multiply_add(const Pack<T, Count>& a, const Pack<T, Count>& b, Sum sum) {
  if constexpr (Count > 1) return dot(a, b, sum);
  else return fused_multiply_add(a[0], b[0], sum);
}

struct VectorEngine {
#if DOT_LENGTH > 1
  using Staged = In;
#else
  using Staged = Sum;
#endif
  static constexpr int K_PACK = DOT_LENGTH, PADDING = 0, ROWS = THREAD_ROWS, WAVE_ROWS = WAVE / ROW_LANES * ROWS;
  using KPack = Pack<Staged, K_PACK>;
  static constexpr int SCORES = TILE_COLUMNS / ROW_LANES, RUN = 16 / sizeof(KPack);
  static_assert(SCORES % K_PACK == 0, "each lane needs whole packs of scores");

  static __host__ ANYGFX_FUNCTION constexpr int per_lane(int size) {
    return (size + 4 * ROW_LANES - 1) / (4 * ROW_LANES) * 4;
  }
  static __host__ ANYGFX_FUNCTION constexpr int padded(int size) { return per_lane(size) * ROW_LANES; }

  static ANYGFX_FUNCTION u32 own_lane() { return threadIdx.x % ROW_LANES; }
  static ANYGFX_FUNCTION int row(int i) { return threadIdx.x % WAVE / ROW_LANES * ROWS + i; }
  static ANYGFX_FUNCTION int first_score() { return own_lane() * K_PACK; }
  static ANYGFX_FUNCTION constexpr int score_offset(int j) { return j / K_PACK * ROW_LANES * K_PACK + j % K_PACK; }
  static ANYGFX_FUNCTION int sum_column(int run) { return (run * ROW_LANES + own_lane()) * RUN; }

  template <class Combine> static ANYGFX_FUNCTION Sum across_row(Sum value, Combine combine) {
    return wave_reduce<ROW_LANES>(value, combine);
  }

  // The route round the lanes is a Gray code, so that each hop is one DPP move.
  template <class T> static ANYGFX_FUNCTION T hop(T value, int number) {
    return move_by_words(value, [=](u32 word) {
      return number & 1   ? lanes::from_partner_group<1>(word)
             : number & 2 ? lanes::from_partner_group<2>(word)
             : number & 4 ? lanes::from_partner_group<4>(word)
                          : lanes::from_partner_group<8>(word);
    });
  }

  // The bits in which a lane differs from the one whose value it holds after `hops`.
  static ANYGFX_FUNCTION constexpr int flip_after(int hops) {
    int flip = 0;
    for (int span = 1; span < ROW_LANES; span *= 2) flip ^= (hops ^ hops >> 1) & span ? lanes::partner_flip(span) : 0;
    return flip;
  }

  // Calls `use(step, slice)` with this lane's slice of the line that `line_of(step, lane)` names, reading one ahead.
  template <int Steps, int Count, int Run, int Pitch, class LineOf, class Use>
  static ANYGFX_FUNCTION void sweep(const Staged* tile, LineOf line_of, Use use) {
    using Slice = Pack<Words<KPack, Run>, Count / Run>;
    u32 lane = own_lane();
    rematerialize(lane);  // else every line's address is kept in a register
    const auto read = [&](int step) {
      const u32* const line = reinterpret_cast<const u32*>(tile + line_of(step, lane) * Pitch + lane * (Run * K_PACK));
      constexpr int WORDS = Run * sizeof(KPack) / 4;
      Slice slice;
      ANYGFX_UNROLL for (int run = 0; run < Count / Run; ++run) slice[run] = load<WORDS>(line + run * ROW_LANES * WORDS);
      return slice;
    };
    Slice next = read(0);
    ANYGFX_UNROLL for (int step = 0; step < Steps; ++step) {
      const Slice slice = next;
      if (step + 1 < Steps) next = read(step + 1);
      schedule_barrier();
      use(step, bit_cast<Pack<KPack, Count>>(slice));
      schedule_barrier();
    }
  }

  template <int Size> struct Resident {
    static constexpr int PACKS = per_lane(Size) / K_PACK, PACK_RUN = PACKS % RUN ? RUN / 2 : RUN;
    Pack<Words<KPack, PACK_RUN>, PACKS / PACK_RUN> rows[ROWS];
    struct Lds {};

    template <class RowOf> ANYGFX_FUNCTION Resident(Lds&, RowOf row_of) {
      constexpr int COUNT = PACK_RUN * K_PACK;
      ANYGFX_UNROLL for (int i = 0; i < ROWS; ++i) {
        ANYGFX_UNROLL for (int run = 0; run < PACKS / PACK_RUN; ++run) {
          const auto loaded = load_run<COUNT, Size, padded(Size)>(row_of(i), (run * ROW_LANES + own_lane()) * COUNT);
          rows[i][run] = bit_cast<Words<KPack, PACK_RUN>>(convert_pack<Staged>(bit_cast<Pack<In, COUNT>>(loaded)));
        }
      }
    }

    // scores = these rows times the transposed tile.
    template <int Pitch> ANYGFX_FUNCTION void multiply(const Staged* tile, Sum (&scores)[ROWS][SCORES]) const {
      const auto line_of = [](int step, u32 lane) {
        const int j = step / ROW_LANES, flip = flip_after(step % ROW_LANES) ^ flip_after(ROW_LANES - 1);
        return (j / K_PACK * ROW_LANES + (lane ^ flip)) * K_PACK + j % K_PACK;
      };
      Sum travelling[ROWS];
      sweep<TILE_COLUMNS, PACKS, PACK_RUN, Pitch>(tile, line_of, [&](int step, const Pack<KPack, PACKS>& slice) {
        const int hops = step % ROW_LANES;
        ANYGFX_UNROLL for (int i = 0; i < ROWS; ++i) travelling[i] = hops ? hop(travelling[i], hops) : 0;
        ANYGFX_UNROLL for (int k = 0; k < PACKS; ++k) {
          ANYGFX_UNROLL for (int i = 0; i < ROWS; ++i) {
            travelling[i] = multiply_add(bit_cast<Pack<KPack, PACKS>>(rows[i])[k], slice[k], travelling[i]);
          }
        }
        pin(travelling);
        ANYGFX_UNROLL for (int i = 0; i < ROWS; ++i) scores[i][step / ROW_LANES] = travelling[i];
      });
    }
  };

  // sums += weights times the tile, whose lines have K_PACK rows each.
  template <int Pitch, int Count>
  static ANYGFX_FUNCTION void accumulate(const Sum (&weights)[ROWS][SCORES], const Staged* tile, Sum (&sums)[ROWS][Count]) {
    const auto line_of = [](int step, u32 lane) {
      return step / ROW_LANES * ROW_LANES + (lane ^ flip_after(step % ROW_LANES));
    };
    KPack travelling[ROWS];
    wave_barrier();  // else NVRTC keeps in registers what scoring read of the same tile
    sweep<TILE_COLUMNS / K_PACK, Count, RUN, Pitch>(tile, line_of, [&](int step, const Pack<KPack, Count>& slice) {
      const int hops = step % ROW_LANES, j = step / ROW_LANES * K_PACK;
      ANYGFX_UNROLL for (int i = 0; i < ROWS; ++i) {
        travelling[i] = hops ? hop(travelling[i], hops) : pack_of(weights[i] + j);
        ANYGFX_UNROLL for (int e = 0; e < Count; ++e) sums[i][e] = multiply_add(travelling[i], slice[e], sums[i][e]);
      }
      pin(sums);
    });
  }

  static ANYGFX_FUNCTION KPack pack_of(const Sum* weights) {
#if DOT_LENGTH > 1
    return bit_cast<KPack>(round_pair<Staged>(weights[0], weights[1]));
#else
    return {{weights[0]}};
#endif
  }
};

#endif

}  // namespace anygfx
