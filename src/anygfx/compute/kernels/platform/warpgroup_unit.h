// Hopper's wgmma: a warpgroup of four waves multiplies 64 rows of A by up to 256 columns of B, both 16 deep.
// It reads its operands straight from LDS, and runs while the waves go on.

#include "anygfx/platform/bulk_copy.h"
#include "anygfx/platform/numeric.h"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

namespace anygfx {

constexpr int WARPGROUP = 4 * WAVE;

// Each warpgroup calls one of these first, in its own branch of the kernel.
template <int Registers> ANYGFX_FUNCTION void give_up_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers)); }
template <int Registers> ANYGFX_FUNCTION void claim_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers)); }

// The instruction names each register of its sums, so these list them for each number of columns.
#define ANYGFX_NAMES_32 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define ANYGFX_NAMES_64 ANYGFX_NAMES_32 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define ANYGFX_NAMES_96 ANYGFX_NAMES_64 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
#define ANYGFX_NAMES_128 ANYGFX_NAMES_96 ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define ANYGFX_NAMES_160 ANYGFX_NAMES_128 ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79"
#define ANYGFX_NAMES_192 ANYGFX_NAMES_160 ",%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95"
#define ANYGFX_NAMES_224 ANYGFX_NAMES_192 ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111"
#define ANYGFX_NAMES_256 ANYGFX_NAMES_224 ",%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
#define ANYGFX_FOUR(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define ANYGFX_SIXTEEN(i) ANYGFX_FOUR(i), ANYGFX_FOUR(i + 4), ANYGFX_FOUR(i + 8), ANYGFX_FOUR(i + 12)
#define ANYGFX_SUMS_32 ANYGFX_SIXTEEN(0)
#define ANYGFX_SUMS_64 ANYGFX_SUMS_32, ANYGFX_SIXTEEN(16)
#define ANYGFX_SUMS_96 ANYGFX_SUMS_64, ANYGFX_SIXTEEN(32)
#define ANYGFX_SUMS_128 ANYGFX_SUMS_96, ANYGFX_SIXTEEN(48)
#define ANYGFX_SUMS_160 ANYGFX_SUMS_128, ANYGFX_SIXTEEN(64)
#define ANYGFX_SUMS_192 ANYGFX_SUMS_160, ANYGFX_SIXTEEN(80)
#define ANYGFX_SUMS_224 ANYGFX_SUMS_192, ANYGFX_SIXTEEN(96)
#define ANYGFX_SUMS_256 ANYGFX_SUMS_224, ANYGFX_SIXTEEN(112)

template <class T, int Columns> struct WarpgroupUnit {
  static constexpr int DEPTH = 16, LINE_BYTES = 128;
  using Results = Pack<f32, Columns / 2>;

  // Each wave has 16 of the rows. A lane's results are ROWS rows of RUNS runs, each of RUN neighbouring columns.
  static constexpr int ROWS = 2, RUN = 2, RUNS = Columns / 8;
  static ANYGFX_FUNCTION int row(int i) { return threadIdx.x % 32 / 4 + 8 * i; }
  static ANYGFX_FUNCTION int column(int run) { return threadIdx.x % 4 * 2 + 8 * run; }
  static ANYGFX_FUNCTION constexpr int first_result(int i, int run) { return 4 * run + 2 * i; }

  // An operand lies in swizzled lines, which run along k or along its rows. Where they run along the rows,
  // each further 64 rows are `box_bytes` on.
  struct Operand {
    u32 sixteenths;  // of its address in the low half, and of `box_bytes` in the high half

    ANYGFX_FUNCTION Operand(const void* first, int box_bytes) : sixteenths(lds_address(first) / 16 | box_bytes / 16 << 16) {}
    ANYGFX_FUNCTION Operand after(int bytes) const {
      Operand moved = *this;
      moved.sixteenths += u32(bytes) / 16;
      return moved;
    }
    ANYGFX_FUNCTION u64 descriptor() const {
      constexpr u64 EIGHT_LINES_APART = u64(8 * LINE_BYTES / 16) << 32, SWIZZLED = u64(1) << 62;
      return sixteenths | EIGHT_LINES_APART | SWIZZLED;
    }
  };

  // Multiplies are issued in groups, and the sums may be touched only once all have finished.
  static ANYGFX_FUNCTION void begin_group() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
  static ANYGFX_FUNCTION void end_group() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
  template <int Unfinished> static ANYGFX_FUNCTION void wait_for_groups() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Unfinished) : "memory");
  }

  // Keeps the compiler from moving other work on the sums across this point.
  static ANYGFX_FUNCTION void pin(Results& sums) {
    ANYGFX_UNROLL for (int i = 0; i < Columns / 2; ++i) asm volatile("" : "+f"(sums[i])::"memory");
  }

  template <bool AAlongK, bool BAlongK> static ANYGFX_FUNCTION void multiply(Operand a, Operand b, Results& d) {
#define ANYGFX_WGMMA_OF(types, n, operands, transposes)                                                        \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." types " {" ANYGFX_NAMES_##n "}, " operands   \
               ", 1, 1, 1, " transposes ";"                                                                    \
               : ANYGFX_SUMS_##n : "l"(a.descriptor()), "l"(b.descriptor()), "n"(int(!AAlongK)), "n"(int(!BAlongK)))
#define ANYGFX_WGMMA(n, ...)                                                                   \
  if constexpr (Columns == n && is_same<T, f16>) ANYGFX_WGMMA_OF("f16.f16", n, __VA_ARGS__);   \
  if constexpr (Columns == n && is_same<T, bf16>) ANYGFX_WGMMA_OF("bf16.bf16", n, __VA_ARGS__);
    static_assert(Columns % 32 == 0 && Columns <= 256, "no such instruction is listed");
    ANYGFX_WGMMA(32, "%16, %17", "%18, %19")
    ANYGFX_WGMMA(64, "%32, %33", "%34, %35")
    ANYGFX_WGMMA(96, "%48, %49", "%50, %51")
    ANYGFX_WGMMA(128, "%64, %65", "%66, %67")
    ANYGFX_WGMMA(160, "%80, %81", "%82, %83")
    ANYGFX_WGMMA(192, "%96, %97", "%98, %99")
    ANYGFX_WGMMA(224, "%112, %113", "%114, %115")
    ANYGFX_WGMMA(256, "%128, %129", "%130, %131")
#undef ANYGFX_WGMMA
#undef ANYGFX_WGMMA_OF
  }
};

}  // namespace anygfx

#endif
