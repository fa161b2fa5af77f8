// A thread's patch of ROWS x COLUMNS results, in each of GROUPS neighbouring groups, and the part of the image that
// it meets. Each row of that part is loaded once, and serves every result and tap from registers.
// Needs: IN_TYPE, SUM_TYPE, THREADS, GROUP_LANES, CHANNELS_LAST, GROUPS, ROWS, COLUMNS, IMAGE_VECTOR, RESULT_VECTOR;
// ALONG_Y and ALONG_X, each the taps, stride, dilation and padding; TRANSPOSED, for an input's gradient.

#include "anygfx/thread/axes.h"

namespace anygfx {

using In = IN_TYPE;
using Sum = SUM_TYPE;
using Values = Pack<Sum, GROUPS>;

constexpr int PATCH_LANES = THREADS / GROUP_LANES;

// Neighbouring threads run along whichever is denser in memory.
ANYGFX_FUNCTION int group_lane() { return CHANNELS_LAST ? threadIdx.x % GROUP_LANES : threadIdx.x / PATCH_LANES; }
ANYGFX_FUNCTION int patch_lane() { return CHANNELS_LAST ? threadIdx.x / GROUP_LANES : threadIdx.x % PATCH_LANES; }

__host__ ANYGFX_FUNCTION constexpr int divide_down(int n, int by) { return (n < 0 ? n - by + 1 : n) / by; }

// Which pixels the results of a patch meet along one axis, counted from the patch's origin in the image.
template <int Results, int Taps, int Stride, int Dilation, int Padding> struct Slide {
  static constexpr int TAPS = Taps, REACH = (Taps - 1) * Dilation;
  static constexpr int FIRST = TRANSPOSED ? -divide_down(REACH - Padding, Stride) : -Padding;
  static constexpr int LAST = TRANSPOSED ? (Results - 1 + Padding) / Stride : (Results - 1) * Stride + REACH - Padding;

  static __host__ ANYGFX_FUNCTION constexpr bool meets(int result, int tap) {
    return !TRANSPOSED || (result + Padding - tap * Dilation) % Stride == 0;
  }
  static __host__ ANYGFX_FUNCTION constexpr int pixel(int result, int tap) {
    return TRANSPOSED ? (result + Padding - tap * Dilation) / Stride : result * Stride + tap * Dilation - Padding;
  }
  // The tap that joins the two, or -1.
  static __host__ ANYGFX_FUNCTION constexpr int tap(int result, int pixel) {
    const int distance = Padding + (TRANSPOSED ? result - pixel * Stride : pixel - result * Stride);
    return distance >= 0 && distance <= REACH && distance % Dilation == 0 ? distance / Dilation : -1;
  }
  // The first pixel from `pixel` on that some result meets, or one past the last.
  static __host__ ANYGFX_FUNCTION constexpr int next_met(int pixel) {
    for (; pixel <= LAST; ++pixel) {
      for (int result = 0; result < Results; ++result) {
        if (tap(result, pixel) >= 0) return pixel;
      }
    }
    return pixel;
  }
};
using AlongY = Slide<ROWS, ALONG_Y>;
using AlongX = Slide<COLUMNS, ALONG_X>;

struct Plane {
  Index height, width, stride_y, stride_x;
};

// All ones where `at` is within `length`, and otherwise zero. As comparisons, a patch's many masks would overflow the
// scalar registers.
ANYGFX_FUNCTION i32 mask_within(Index at, Index length) {
  i32 mask = UnsignedIndex(at) < UnsignedIndex(length) ? -1 : 0;
  pin(mask);
  return mask;
}

// Reads the columns of a plane's rows that Along meets, Vector pixels or GROUPS groups to a load. Padding is zero.
template <class Along, int Vector> struct RowReader {
  static constexpr int FIRST_LOAD = divide_down(Along::FIRST, Vector);
  static constexpr int LOADS = divide_down(max(Along::FIRST, Along::LAST), Vector) - FIRST_LOAD + 1;
  static constexpr int BYTES = Vector * GROUPS * sizeof(In);
  // Loads are held as whole words. A compiler would unpack narrow elements at once, and so wait for the load.
  using HeldWord = typename Word<min(BYTES, 4)>::Type;
  static constexpr int WORDS = BYTES / sizeof(HeldWord);
  struct Held {
    Pack<HeldWord, WORDS> loads[LOADS];
    i32 mask;
  };
  struct Row {
    Values pixels[LOADS * Vector];
    ANYGFX_FUNCTION const Values& operator[](int column) const { return pixels[column - FIRST_LOAD * Vector]; }
  };

  const char* base;
  const Plane& plane;
  Index offset, y;
  i32 masks[LOADS] = {};
  UnsignedIndex byte_offsets[LOADS] = {};

  ANYGFX_FUNCTION RowReader(const In* tensor, const Plane& plane, Index offset, Index y, Index x)
      : base(reinterpret_cast<const char*>(tensor)), plane(plane), offset(offset), y(y) {
    locate<Along::next_met(Along::FIRST)>(x);
  }

  // What lies outside is read from the plane's edge, since a branch around a load would serialise the loads.
  template <int Column> ANYGFX_FUNCTION void locate(Index x) {
    if constexpr (Column <= Along::LAST) {
      constexpr int Load = divide_down(Column, Vector), Start = Load * Vector;
      const i32 mask = masks[Load - FIRST_LOAD] = mask_within(x + Start, plane.width);
      byte_offsets[Load - FIRST_LOAD] = ((x + Start) & mask) * plane.stride_x * sizeof(In);
      locate<Along::next_met(Start + Vector)>(x);
    }
  }

  ANYGFX_FUNCTION Held fetch(int row) const {
    Held held;
    held.mask = mask_within(y + row, plane.height);
    const UnsignedIndex start = (offset + ((y + row) & held.mask) * plane.stride_y) * sizeof(In);
    ANYGFX_UNROLL for (int i = 0; i < LOADS; ++i) {
      held.loads[i] = load<WORDS>(reinterpret_cast<const HeldWord*>(base + (start + byte_offsets[i])));
    }
    return held;
  }

  template <bool Padded = true> ANYGFX_FUNCTION Row unpack(Held held) const {
    Row values;
    ANYGFX_UNROLL for (int i = 0; i < LOADS; ++i) {
      ANYGFX_UNROLL for (int w = 0; w < WORDS; ++w) held.loads[i][w] &= Padded ? held.mask & masks[i] : -1;
      const auto elements = bit_cast<Pack<In, Vector * GROUPS>>(held.loads[i]);
      ANYGFX_UNROLL for (int e = 0; e < Vector * GROUPS; ++e) values.pixels[i * Vector + e / GROUPS][e % GROUPS] = convert<Sum>(elements[e]);
    }
    return values;
  }
};
using ImageReader = RowReader<AlongX, IMAGE_VECTOR>;

ANYGFX_FUNCTION void add_products(Values& sums, const Values& a, const Values& b) {
  ANYGFX_UNROLL for (int g = 0; g < GROUPS; ++g) sums[g] = fused_multiply_add(a[g], b[g], sums[g]);
}

// Calls `use(row, tap, pixels)` for each row of the patch and each row of taps, with the image's row that joins them.
// The next row is in flight meanwhile. `use` must add to `sums`.
template <int Y, class Sums, class Use>
ANYGFX_FUNCTION void slide(const ImageReader& image, const ImageReader::Held& held, Sums& sums, Use use) {
  if constexpr (Y <= AlongY::LAST) {
    constexpr int Next = AlongY::next_met(Y + 1);
    const ImageReader::Held next = Next <= AlongY::LAST ? image.fetch(Next) : held;
    schedule_barrier();
    const ImageReader::Row pixels = image.unpack(held);
    ANYGFX_UNROLL for (int row = 0; row < ROWS; ++row) {
      if (AlongY::tap(row, Y) >= 0) use(row, AlongY::tap(row, Y), pixels);
    }
    pin(sums);
    slide<Next>(image, next, sums, use);
  }
}

template <class Sums, class Use> ANYGFX_FUNCTION void slide(const ImageReader& image, Sums& sums, Use use) {
  constexpr int First = AlongY::next_met(AlongY::FIRST);
  slide<First>(image, image.fetch(First), sums, use);
}

enum { IMAGE, RESULT, IMAGE_Y, IMAGE_X, RESULT_Y, RESULT_X, PATCH_OPERANDS };

// What both kernels are told of the image and the result.
struct Patches {
  Axes<3, PATCH_OPERANDS> places;
  Plane image, result;
  Index count, groups, image_stride_group, result_stride_group;
};

}  // namespace anygfx
