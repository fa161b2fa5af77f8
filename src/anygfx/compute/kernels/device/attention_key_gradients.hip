// The gradients of the keys, of the values, or of both where the registers allow. A workgroup keeps a tile of keys
// while the queries of each head in their group stream past, so its scores are transposed. Where those steps are
// split among workgroups, each leaves partial sums for attention_merge.hip.
// Needs: attention.h's constants; OCCUPANCY, KEY_GRADIENT, VALUE_GRADIENT.

#include "anygfx/device/attention_gradients.h"
using namespace anygfx;

using Keys = Engine::Resident<HEAD_SIZE>;
using Values = Engine::Resident<VALUE_SIZE>;
using Queries = Stream<HEAD_SIZE, true, KEY_GRADIENT>;
using OutGradients = Stream<VALUE_SIZE, KEY_GRADIENT, VALUE_GRADIENT>;
static_assert(TILE_COLUMNS <= THREADS, "a thread carries one query's terms");

struct Buffer {
  Queries::Tile queries;
  OutGradients::Tile out_gradients;
  Sum shifts[TILE_COLUMNS], log_totals[TILE_COLUMNS], means[TILE_COLUMNS];
  KeptBits<TILE_COLUMNS, TILE_ROWS> kept;

  ANYGFX_FUNCTION RowTerms terms(int column) const { return {shifts[column], log_totals[column], means[column]}; }
};

struct Lds {
  Buffer buffers[BUFFERS];
  Keys::Lds keys;
#if KEY_GRADIENT
  Values::Lds values;
#endif
};

// The heads take turns with each tile of queries.
struct Step {
  Index head, first_query;

  ANYGFX_FUNCTION Step(const Parameters& p, Index number)
      : head(p.group.take_from(number)), first_query(number * TILE_COLUMNS) {}

  template <int Operand> ANYGFX_FUNCTION Index offset(const Parameters& p) const {
    return head * p.head_strides[Operand] + first_query * p.row_strides[Operand];
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, OCCUPANCY)
    attention_key_gradients(const In* __restrict__ query, const In* __restrict__ key, const In* __restrict__ value,
                            const Mask* __restrict__ mask, const In* __restrict__ grad_out,
                            const RowTerms* __restrict__ row_terms, In* grad_key, In* grad_value, Sum* partial_keys,
                            Sum* partial_values, f64 scale, f64 probability, u64 seed, u64 offset, Parameters p) {
  const Place place(p);
  if (place.matrix >= p.matrices) return;
  Lds& lds = lds_as<Lds>();
  const Dropout dropout(probability, seed, offset);
  const Index first_key = place.tile * TILE_ROWS, first_wave_key = first_key + first_wave_row();
  const auto own_key = [&](int i) { return anygfx::min(first_key + own_row(i), p.keys - 1); };
  const Keys keys(lds.keys, [&](int i) { return key + place[KEY] + own_key(i) * p.row_strides[KEY]; });
#if KEY_GRADIENT
  const Values values(lds.values, [&](int i) { return value + place[VALUE] + own_key(i) * p.row_strides[VALUE]; });
#endif

  Queries queries;
  OutGradients out_gradients;
  RowTerms carried;
  const auto fetch = [&](Buffer& buffer, Index number) {
    const Step step(p, number);
    const Index count = p.queries - step.first_query;
    queries.fetch(buffer.queries, query + place[QUERY] + step.offset<QUERY>(p), p.row_strides[QUERY], count);
    const In* const out_rows = grad_out + place[GRAD_OUT] + step.offset<GRAD_OUT>(p);
    out_gradients.fetch(buffer.out_gradients, out_rows, p.row_strides[GRAD_OUT], count);
    carried = RowTerms::of({0, 0}, 0);  // which gives a query past the end no weight
    if (threadIdx.x < anygfx::min(count, Index(TILE_COLUMNS))) {
      carried = row_terms[p.query_number(place.matrix, step.head, step.first_query) + threadIdx.x];
    }
  };
  const auto stage = [&](Buffer& buffer, Index number) {
    const Step step(p, number);
    const Index first_number = p.query_number(place.matrix, step.head, step.first_query);
    buffer.kept.draw(dropout, [&](int column) { return first_number + column; }, first_key);
    queries.stage(buffer.queries);
    out_gradients.stage(buffer.out_gradients);
    if (const u32 column = threadIdx.x; column < TILE_COLUMNS) {
      buffer.shifts[column] = carried.shift;
      buffer.log_totals[column] = carried.log_total;
      buffer.means[column] = carried.mean;
    }
  };

  Sums<HEAD_SIZE> key_sums;
  Sums<VALUE_SIZE> value_sums;
  const auto attend = [&](const Buffer& buffer, Index number) {
    const Step step(p, number);
    if (first_wave_key >= p.keys || step.first_query + TILE_COLUMNS <= first_wave_key - p.lookahead) return;
    const auto mask_row = [&](int i) { return mask + place[MASK] + step.offset<MASK>(p) + own_key(i) * p.mask_key_stride; };
    const MaskAddends addends(mask_row, p.row_strides[MASK], p.queries - step.first_query);
    if (addends.hide_all_of_wave()) return;
    Scores scores;
    buffer.queries.score(keys, scores);
    addends.to_logits(scores, logit_factor(scale));
    if (step.first_query < first_wave_key + Engine::WAVE_ROWS - 1 - p.lookahead) {
      for_scores([&](int i, int j) {
        if (is_column_before(j, own_key(i) - p.lookahead - step.first_query)) scores[i][j] = -math::infinity<Sum>();
      });
    }
    const auto is_kept = [&](int i, int j) { return buffer.kept.has(own_column(j), own_row(i)); };
    for_scores([&](int i, int j) { scores[i][j] = buffer.terms(own_column(j)).weight(scores[i][j]); });
#if KEY_GRADIENT
    Scores gradients;
    buffer.out_gradients.score(values, gradients);
    for_scores([&](int i, int j) {
      gradients[i][j] = buffer.terms(own_column(j)).logit_gradient(scores[i][j], gradients[i][j], is_kept(i, j), dropout);
    });
#endif
#if VALUE_GRADIENT
    for_scores([&](int i, int j) { scores[i][j] = is_kept(i, j) ? scores[i][j] : 0; });
    buffer.out_gradients.add_weighted(scores, value_sums);
#endif
#if KEY_GRADIENT
    buffer.queries.add_weighted(gradients, key_sums);
#endif
  };
  const Steps steps = {p.lookahead ? 0 : first_key / TILE_COLUMNS * p.group.value, steps_over(p.queries) * p.group.value};
  pipeline(lds.buffers, place.share_of(steps), fetch, stage, attend);

  ANYGFX_UNROLL for (int i = 0; i < ROWS; ++i) {
    const Index row = first_key + own_row(i), part = (place.matrix * p.keys + row) * p.splits.value + place.split;
    if (row >= p.keys) continue;
    if (p.splits.value > 1) {
      if (KEY_GRADIENT) key_sums.store_row(i, partial_keys + part * HEAD_SIZE, scale);
      if (VALUE_GRADIENT) value_sums.store_row(i, partial_values + part * VALUE_SIZE, dropout.factor);
    } else {
      if (KEY_GRADIENT) key_sums.store_row(i, grad_key + place[GRAD_KEY] + row * p.row_strides[GRAD_KEY], scale);
      In* const value_row = grad_value + place[GRAD_VALUE] + row * p.row_strides[GRAD_VALUE];
      if (VALUE_GRADIENT) value_sums.store_row(i, value_row, dropout.factor);
    }
  }
}
