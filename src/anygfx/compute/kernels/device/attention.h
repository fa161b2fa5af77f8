// What the attention kernels share: their parameters, a workgroup's place, and the masking of scores.
// A matrix is one head of keys and values, with the group of query heads that attend to it.
// Needs: attention_dropout.h's constants; HEAD_SIZE, VALUE_SIZE, BATCH_RANK; MASKED, MASK_TYPE.

#include "anygfx/block/attention_dropout.h"

namespace anygfx {

using Mask = MASK_TYPE;

enum { QUERY, KEY, VALUE, MASK, OUT, GRAD_OUT, GRAD_QUERY, GRAD_KEY, GRAD_VALUE, OPERANDS };

struct Parameters {
  Divisor band, tiles, splits, group;
  Index matrices, queries, keys;
  Index lookahead;  // how many keys past its own position a query sees: none if causal, else all
  Index mask_key_stride;
  Index head_strides[OPERANDS], row_strides[OPERANDS];
  Axes<BATCH_RANK, OPERANDS> batch;

  // Statistics and dropout number the queries across heads and batches.
  ANYGFX_FUNCTION Index query_number(Index matrix, Index head, Index query) const {
    return (matrix * group.value + head) * queries + query;
  }
};

// Workgroups take a band of matrices at a time, so that those in flight share their operands in cache. Within a
// band the tiles go in order, which lets a causal kernel start its longest ones first.
struct Place {
  const Parameters& p;
  Index matrix, tile, split;

  ANYGFX_FUNCTION Place(const Parameters& p) : p(p) {
    Index number = workgroup_index();
    matrix = p.band.take_from(number);
    split = p.splits.take_from(number);
    tile = p.tiles.take_from(number);
    matrix += number * p.band.value;
  }

  // This workgroup's share of its tile's steps.
  ANYGFX_FUNCTION Steps share_of(Steps all) const {
    Index per_split = max(all.end - all.begin, Index(0)) + p.splits.value - 1;
    p.splits.take_from(per_split);
    return {all.begin + split * per_split, min(all.begin + (split + 1) * per_split, all.end)};
  }

  // Where this matrix starts in an operand.
  ANYGFX_FUNCTION Index operator[](int operand) const { return p.batch.offsets(matrix)[operand]; }
};

// What the mask adds to a thread's logits. The mask has `columns` left, which are `stride` apart.
struct MaskAddends {
  Scores addends = {};

  template <class RowOf> ANYGFX_FUNCTION MaskAddends(RowOf mask_row, Index stride, Index columns) {
    if constexpr (MASKED) {
      // The first form's offsets are constants, and so part of its load instructions.
      if (stride == 1 && columns >= TILE_COLUMNS) read<true>(mask_row, stride, columns);
      else read<false>(mask_row, stride, columns);
      pin(addends);  // else clang keeps a boolean mask in scalar registers, and runs out of them
    }
  }

  template <bool Dense, class RowOf> ANYGFX_FUNCTION void read(RowOf mask_row, Index stride, Index columns) {
    const Index first = Engine::first_score();
    for_scores([&](int i, int j) {
      const Index column = Engine::score_offset(j), offset = Dense ? column : min(column, columns - 1 - first) * stride;
      const Sum given = convert<Sum>((mask_row(i) + first * stride)[offset]);
      addends[i][j] = ADDITIVE_MASK ? given : given != 0 ? 0 : -math::infinity<Sum>();
    });
  }

  // Models pass causal masks and sliding windows as arrays, and a wave can skip much of such a mask's work.
  ANYGFX_FUNCTION bool hide_all_of_wave() const {
    bool shows = false;
    for_scores([&](int i, int j) { shows |= addends[i][j] != -math::infinity<Sum>(); });
    return MASKED && !wave_ballot(shows);
  }

  // A plain product could be fused into the subtraction of the shift, and then exceed it.
  ANYGFX_FUNCTION void to_logits(Scores& scores, Sum factor) const {
    for_scores([&](int i, int j) { scores[i][j] = fused_multiply_add(scores[i][j], factor, addends[i][j]); });
  }
};

// The rows of a workgroup that keeps queries. The heads of a group take turns, and so share the keys' loads.
struct QueryRows {
  const Parameters& p;
  Index matrix, first, count;
  Index keys_seen_by_all, keys_seen_by_any;  // of this wave's rows

  struct Row {
    Index head, query;
    template <int Operand> ANYGFX_FUNCTION Index offset(const Parameters& p) const {
      return head * p.head_strides[Operand] + query * p.row_strides[Operand];
    }
  };

  ANYGFX_FUNCTION QueryRows(const Place& place)
      : p(place.p), matrix(place.matrix), first((p.tiles.value - 1 - place.tile) * TILE_ROWS),
        count(p.queries * p.group.value - first) {
    const int wave_row = first_wave_row();
    keys_seen_by_all = keys_seen_by(wave_row);
    keys_seen_by_any = wave_row < count ? keys_seen_by(wave_row + Engine::WAVE_ROWS - 1) : 0;
  }

  // Rows past the end repeat the last one, and are never stored.
  ANYGFX_FUNCTION Row operator[](int row) const {
    Index query = first + min(Index(row), count - 1);
    const Index head = p.group.take_from(query);
    return {head, query};
  }

  template <int Operand> ANYGFX_FUNCTION Index offset(int i) const { return (*this)[own_row(i)].offset<Operand>(p); }

  ANYGFX_FUNCTION Index number(int row) const {
    const Row at = (*this)[row];
    return p.query_number(matrix, at.head, at.query);
  }

  ANYGFX_FUNCTION Index keys_seen_by(int row) const {
    return min((*this)[row].query + 1, p.keys - p.lookahead) + p.lookahead;
  }
  ANYGFX_FUNCTION Steps steps() const { return {0, steps_over(keys_seen_by(TILE_ROWS - 1))}; }

  ANYGFX_FUNCTION MaskAddends addends(const Mask* mask, Index first_key) const {
    const auto mask_row = [&](int i) { return mask + first_key * p.mask_key_stride + offset<MASK>(i); };
    return MaskAddends(mask_row, p.mask_key_stride, p.keys - first_key);
  }

  ANYGFX_FUNCTION void hide_unseen(Scores& scores, Index first_key) const {
    if (first_key + TILE_COLUMNS <= keys_seen_by_all) return;
    for_scores([&](int i, int j) {
      if (!is_column_before(j, keys_seen_by(own_row(i)) - first_key)) scores[i][j] = -math::infinity<Sum>();
    });
  }
};

// What a workgroup that keeps queries streams.
template <class Keys, class Values> struct KeysAndValues {
  struct Buffer {
    typename Keys::Tile keys;
    typename Values::Tile values;
    KeptBits<TILE_ROWS, TILE_COLUMNS> kept;

    ANYGFX_FUNCTION bool is_kept(int i, int j) const {
      return kept.has(own_row(i), Engine::first_score(), Engine::score_offset(j));
    }
  };

  // Calls `use(buffer, first_key)` for each step.
  template <class Use>
  static ANYGFX_FUNCTION void stream(const QueryRows& rows, Buffer (&buffers)[BUFFERS], const In* key, const In* value,
                                     const Dropout& dropout, Steps steps, Use use) {
    const Parameters& p = rows.p;
    Keys keys;
    Values values;
    const auto fetch = [&](Buffer& buffer, Index step) {
      const Index first = step * TILE_COLUMNS;
      keys.fetch(buffer.keys, key + first * p.row_strides[KEY], p.row_strides[KEY], p.keys - first);
      values.fetch(buffer.values, value + first * p.row_strides[VALUE], p.row_strides[VALUE], p.keys - first);
    };
    const auto stage = [&](Buffer& buffer, Index step) {
      buffer.kept.draw(dropout, [&](int row) { return rows.number(row); }, step * TILE_COLUMNS);
      keys.stage(buffer.keys);
      values.stage(buffer.values);
    };
    pipeline(buffers, steps, fetch, stage, [&](const Buffer& buffer, Index step) { use(buffer, step * TILE_COLUMNS); });
  }
};

}  // namespace anygfx
