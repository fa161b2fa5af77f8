// The gradient of a filter whose groups have few channels. A workgroup takes one pair of channels in each of its groups,
// some rows of taps, and one split of the patches. The splits are added afterwards, in a fixed order.
// Needs: sliding_window.h's constants; OUT_TYPE; OCCUPANCY; RAGGED, where a patch may cross the result's edge.

#include "anygfx/block/block.h"
#include "anygfx/platform/early_start.h"
#include "anygfx/thread/sliding_window.h"
using namespace anygfx;

enum { IN_IMAGE, IN_RESULT, IN_FILTER, FIRST_GROUP, FIRST_Y, FIRST_PATCH, WORKGROUP_OPERANDS };

struct Parameters {
  Patches patches;
  Axes<5, WORKGROUP_OPERANDS> workgroups;
  Index patches_per_split, filter_stride_group, filter_stride_y, filter_stride_x;
};

using RowOfTaps = Pack<Values, AlongX::TAPS>;
using ResultReader = RowReader<Slide<COLUMNS, 1, 1, 1, 0>, RESULT_VECTOR>;

ANYGFX_FUNCTION RowOfTaps total_over_patch_lanes(const RowOfTaps& own) {
  const auto add = [](RowOfTaps a, const RowOfTaps& b) {
    ANYGFX_UNROLL for (int i = 0; i < AlongX::TAPS * GROUPS; ++i) a[i / GROUPS][i % GROUPS] += b[i / GROUPS][i % GROUPS];
    return a;
  };
  if constexpr (CHANNELS_LAST) return block_reduce_columns<THREADS, GROUP_LANES>(own, add);
  else return block_reduce<THREADS, PATCH_LANES>(own, add);
}

ANYGFX_STARTS_EARLY
extern "C" __global__ void __launch_bounds__(THREADS, OCCUPANCY)
    sliding_window_filter(const In* image, const In* result, OUT_TYPE* filter, Parameters p) {
  const Patches& patches = p.patches;
  const Pack<Index, WORKGROUP_OPERANDS> own = p.workgroups.offsets(workgroup_index());
  if (own[FIRST_PATCH] >= patches.count) return;
  const Index wanted_group = own[FIRST_GROUP] + group_lane() * GROUPS, group = anygfx::min(wanted_group, patches.groups - GROUPS);
  const Index end = own[FIRST_PATCH] + anygfx::min(p.patches_per_split, patches.count - own[FIRST_PATCH]);
  wait_for_earlier_kernels();

  RowOfTaps sums[AlongY::TAPS] = {};
  ANYGFX_NO_UNROLL for (Index patch = own[FIRST_PATCH] + patch_lane(); patch < end; patch += PATCH_LANES) {
    const Pack<Index, PATCH_OPERANDS> at = patches.places.offsets(patch);
    const Index in_result = own[IN_RESULT] + at[RESULT] + group * patches.result_stride_group;
    const ResultReader reader{result, patches.result, in_result, at[RESULT_Y], at[RESULT_X]};
    ResultReader::Held held[ROWS];
    ANYGFX_UNROLL for (int row = 0; row < ROWS; ++row) held[row] = reader.fetch(row);

    const Index in_image = own[IN_IMAGE] + at[IMAGE] + group * patches.image_stride_group;
    slide({image, patches.image, in_image, own[FIRST_Y] + at[IMAGE_Y], at[IMAGE_X]}, sums, [&](int row, int y, const ImageReader::Row& pixels) {
      const ResultReader::Row gradients = reader.unpack<false>(held[row]);
      i32 is_inside = -1;
      ANYGFX_UNROLL for (int column = 0; column < COLUMNS; ++column) {
        // Zeros would not do for the missing results, since they turn an infinite pixel into NaN.
        if (RAGGED && column % RESULT_VECTOR == 0) {
          is_inside = held[row].mask & reader.masks[column / RESULT_VECTOR];
          pin(is_inside);
        }
        if (!is_inside) continue;
        ANYGFX_UNROLL for (int x = 0; x < AlongX::TAPS; ++x) add_products(sums[y][x], pixels[AlongX::pixel(column, x)], gradients[column]);
      }
    });
  }

  ANYGFX_UNROLL for (int y = 0; y < AlongY::TAPS; ++y) {
    const RowOfTaps totals = total_over_patch_lanes(sums[y]);
    if (patch_lane() || wanted_group != group) continue;
    ANYGFX_UNROLL for (int x = 0; x < AlongX::TAPS; ++x) {
      const Index place = own[IN_FILTER] + group * p.filter_stride_group + y * p.filter_stride_y + x * p.filter_stride_x;
      store_strided<false>(filter + place, p.filter_stride_group, convert_pack<OUT_TYPE>(totals[x]));
    }
  }
}
