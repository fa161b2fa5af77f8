// The gradient of the queries, and that of the logits, which is an additive mask's. A workgroup keeps a tile of
// queries while the keys stream past. It also leaves each query's RowTerms for attention_key_gradients.hip.
// Needs: attention.h's constants; OCCUPANCY; GRAD_LOGITS_TYPE, only if the logits' gradient is wanted.

#include "anygfx/device/attention_gradients.h"
using namespace anygfx;

#ifdef GRAD_LOGITS_TYPE
constexpr bool WRITES_LOGITS = true;
using GradLogit = GRAD_LOGITS_TYPE;
#else
constexpr bool WRITES_LOGITS = false;
using GradLogit = In;
#endif

using Queries = Engine::Resident<HEAD_SIZE>;
using OutGradients = Engine::Resident<VALUE_SIZE>;
using Streamed = KeysAndValues<Stream<HEAD_SIZE, true, true>, Stream<VALUE_SIZE, true, false>>;

struct Lds {
  Streamed::Buffer buffers[BUFFERS];
  Queries::Lds queries;
  OutGradients::Lds out_gradients;
};

ANYGFX_FUNCTION Sum dot_of_rows(const In* a, const In* b) {
  using Row = Sums<VALUE_SIZE>;
  Sum sum = 0;
  ANYGFX_UNROLL for (int run = 0; run < Row::COUNT / Row::RUN; ++run) {
    const auto x = load_widened<Row::RUN, VALUE_SIZE, Row::PADDED>(a, Engine::sum_column(run));
    const auto y = load_widened<Row::RUN, VALUE_SIZE, Row::PADDED>(b, Engine::sum_column(run));
    ANYGFX_UNROLL for (int e = 0; e < Row::RUN; ++e) sum = fused_multiply_add(x[e], y[e], sum);
  }
  return Engine::across_row(sum, Plus{});
}

extern "C" __global__ void __launch_bounds__(THREADS, OCCUPANCY)
    attention_query_gradient(const In* __restrict__ query, const In* __restrict__ key, const In* __restrict__ value,
                             const Mask* __restrict__ mask, const In* __restrict__ out, const In* __restrict__ grad_out,
                             const Statistics* __restrict__ statistics, RowTerms* row_terms, In* grad_query,
                             GradLogit* grad_logits, f64 scale, f64 probability, u64 seed, u64 offset, Parameters p) {
  const Place place(p);
  if (place.matrix >= p.matrices) return;
  Lds& lds = lds_as<Lds>();
  const QueryRows rows(place);
  const Dropout dropout(probability, seed, offset);
  const auto grad_out_row = [&](int i) { return grad_out + place[GRAD_OUT] + rows.offset<GRAD_OUT>(i); };

  RowTerms terms[ROWS];
  ANYGFX_UNROLL for (int i = 0; i < ROWS; ++i) {
    const Sum mean = dot_of_rows(out + place[OUT] + rows.offset<OUT>(i), grad_out_row(i));
    terms[i] = RowTerms::of(statistics[rows.number(own_row(i))], mean);
  }
  const Queries queries(lds.queries, [&](int i) { return query + place[QUERY] + rows.offset<QUERY>(i); });
  const OutGradients out_gradients(lds.out_gradients, grad_out_row);
  ANYGFX_UNROLL for (int i = 0; i < ROWS; ++i) {
    if (own_row(i) < rows.count && Engine::sum_column(0) == 0) row_terms[rows.number(own_row(i))] = terms[i];
  }

  Sums<HEAD_SIZE> sums;
  const auto attend = [&](const Streamed::Buffer& buffer, Index first_key) {
    if (!WRITES_LOGITS && first_key >= rows.keys_seen_by_any) return;
    const MaskAddends addends = rows.addends(mask + place[MASK], first_key);
    if (!WRITES_LOGITS && addends.hide_all_of_wave()) return;
    Scores scores, gradients;
    buffer.keys.score(queries, scores);
    addends.to_logits(scores, logit_factor(scale));
    rows.hide_unseen(scores, first_key);
    buffer.values.score(out_gradients, gradients);
    for_scores([&](int i, int j) {
      const Sum weight = terms[i].weight(scores[i][j]);
      gradients[i][j] = terms[i].logit_gradient(weight, gradients[i][j], buffer.is_kept(i, j), dropout);
      if (WRITES_LOGITS && own_row(i) < rows.count && is_column_before(j, p.keys - first_key)) {
        grad_logits[rows.number(own_row(i)) * p.keys + first_key + own_column(j)] = convert<GradLogit>(gradients[i][j]);
      }
    });
    buffer.keys.add_weighted(gradients, sums);
  };
  const Steps steps = WRITES_LOGITS ? Steps{0, steps_over(p.keys)} : rows.steps();
  Streamed::stream(rows, lds.buffers, key + place[KEY], value + place[VALUE], dropout, steps, attend);

  ANYGFX_UNROLL for (int i = 0; i < ROWS; ++i) {
    if (own_row(i) < rows.count) sums.store_row(i, grad_query + place[GRAD_QUERY] + rows.offset<GRAD_QUERY>(i), scale);
  }
}
