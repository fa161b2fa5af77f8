// out = softmax(scale * query * key^T + mask) * value, as flash attention (Dao and others, 2022): a workgroup keeps
// a tile of queries, and updates their softmax as the keys stream past. Where the keys are split among workgroups,
// each leaves partial results for attention_merge.hip.
// Needs: attention.h's constants; OCCUPANCY.

#include "anygfx/device/attention.h"
using namespace anygfx;

using Queries = Engine::Resident<HEAD_SIZE>;
using Streamed = KeysAndValues<Stream<HEAD_SIZE, true, false>, Stream<VALUE_SIZE, false, true>>;

struct Lds {
  Streamed::Buffer buffers[BUFFERS];
  Queries::Lds queries;
};

struct OnlineSoftmax {
  // The shift need only keep the weights in range. It follows the largest logit once that is this far ahead, so
  // that most tiles rescale nothing. float16 holds a weight of 2^6 with ease.
  static constexpr Sum SLACK = 6 / BITS_PER_LOGIT;
  Statistics rows[ROWS];  // until `finish`, a total covers only this lane's columns

  ANYGFX_FUNCTION OnlineSoftmax() {
    ANYGFX_UNROLL for (int i = 0; i < ROWS; ++i) rows[i] = {LOWEST, 0};
  }

  // Turns logits into weights, and keeps the sums in step with them.
  ANYGFX_FUNCTION void add(Scores& scores, Sums<VALUE_SIZE>& sums) {
    Sum largest[ROWS] = {};
    bool lags = false;
    for_scores([&](int i, int j) { largest[i] = j ? math::fmax(largest[i], scores[i][j]) : scores[i][j]; });
    ANYGFX_UNROLL for (int i = 0; i < ROWS; ++i) lags |= largest[i] - rows[i].shift > SLACK;
    if (wave_ballot(lags)) {
      ANYGFX_UNROLL for (int i = 0; i < ROWS; ++i) {
        const Sum peak = Engine::across_row(largest[i], Larger{});
        const Sum shift = peak - rows[i].shift > SLACK ? peak : rows[i].shift;
        const Sum correction = weight_of(rows[i].shift, shift);
        rows[i] = {shift, rows[i].total * correction};
        ANYGFX_UNROLL for (Sum& sum : sums.values[i]) sum *= correction;
      }
    }
    for_scores([&](int i, int j) { rows[i].total += scores[i][j] = weight_of(scores[i][j], rows[i].shift); });
  }

  ANYGFX_FUNCTION Statistics finish(int i) const { return {rows[i].shift, Engine::across_row(rows[i].total, Plus{})}; }
};

extern "C" __global__ void __launch_bounds__(THREADS, OCCUPANCY)
    attention_forward(const In* __restrict__ query, const In* __restrict__ key, const In* __restrict__ value,
                      const Mask* __restrict__ mask, In* out, Statistics* statistics, Sum* partial_sums, f64 scale,
                      f64 probability, u64 seed, u64 offset, Parameters p) {
  const Place place(p);
  if (place.matrix >= p.matrices) return;
  Lds& lds = lds_as<Lds>();
  const QueryRows rows(place);
  const Dropout dropout(probability, seed, offset);
  const Queries queries(lds.queries, [&](int i) { return query + place[QUERY] + rows.offset<QUERY>(i); });

  OnlineSoftmax softmax;
  Sums<VALUE_SIZE> sums;
  const auto attend = [&](const Streamed::Buffer& buffer, Index first_key) {
    if (first_key >= rows.keys_seen_by_any) return;
    const MaskAddends addends = rows.addends(mask + place[MASK], first_key);
    if (addends.hide_all_of_wave()) return;
    Scores scores;
    buffer.keys.score(queries, scores);
    addends.to_logits(scores, logit_factor(scale));
    rows.hide_unseen(scores, first_key);
    softmax.add(scores, sums);
    for_scores([&](int i, int j) { scores[i][j] = buffer.is_kept(i, j) ? scores[i][j] : 0; });
    buffer.values.add_weighted(scores, sums);
  };
  const Steps steps = place.share_of(rows.steps());
  Streamed::stream(rows, lds.buffers, key + place[KEY], value + place[VALUE], dropout, steps, attend);

  ANYGFX_UNROLL for (int i = 0; i < ROWS; ++i) {
    const Statistics row = softmax.finish(i);
    if (own_row(i) >= rows.count) continue;
    const Index number = rows.number(own_row(i)) * p.splits.value + place.split;
    if (statistics && Engine::sum_column(0) == 0) statistics[number] = row;
    if (partial_sums) sums.store_row(i, partial_sums + number * VALUE_SIZE, dropout.factor);
    else sums.store_row(i, out + place[OUT] + rows.offset<OUT>(i), dropout.factor * row.normaliser());
  }
}
