"""What users' kernels get with no include. tests/compute/kernels/test_math.py holds the error bounds."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16
from stacks import STACK_NAMES, stack

import anygfx
from anygfx.compiler.nvrtc import Nvrtc
from anygfx.compute.runtime.builtins import build_with_builtins
from anygfx.compute.runtime.builtins.declarations import NAMES
from anygfx.compute.runtime.builtins.scanning import code_of, own_names

special = pytest.importorskip("scipy.special")

X, Y = 0.375, 2.5
INCLUDES = "hip/hip_runtime.h hip/hip_fp16.h hip/hip_bf16.h cuda_runtime.h cuda_fp16.h math.h cmath stdint.h"
PASTED = "".join(f"#include <{header}>\n" for header in INCLUDES.split())
IN_NUMPY = """exp exp2 expm1 log log2 log10 log1p sqrt cbrt sin cos tan asin acos atan sinh cosh tanh asinh
    atanh fabs floor ceil trunc rint"""


def math_calls(f, x, y, kind):
    """Calls on the variables `x` and `y`, with the suffix `f`, and their values."""
    calls = {f"{name}{f}({x})": getattr(np, name)(X) for name in IN_NUMPY.split()}
    calls |= {f"{name}{f}({x})": getattr(special, name)(X) for name in ("erf", "erfc", "erfinv", "exp10")}
    for name in "pow", "atan2", "hypot", "fmod", "fmin", "fmax", "copysign", "nextafter":
        calls[f"{name}{f}({y}, {x})"] = getattr(np, name)(Y, X)
    return calls | {
        f"acosh{f}({y})": np.acosh(Y),
        f"rsqrt{f}({x})": X**-0.5,
        f"lgamma{f}({x})": special.gammaln(X),
        f"normcdf{f}({x})": special.ndtr(X),
        f"sinpi{f}({x})": np.sin(np.pi * X),
        f"cospi{f}({x})": np.cos(np.pi * X),
        f"round{f}({y}) + lround{f}({y}) + llround{f}({y})": 9,
        f"nearbyint{f}({y}) + lrint{f}({y}) + llrint{f}({y})": 6,
        f"fdim{f}({y}, {x}) + fdim{f}({x}, {y})": Y - X,
        f"fma{f}({x}, {y}, {y})": X * Y + Y,
        f"ldexp{f}({x}, 3) + scalbn{f}({x}, 1)": 10 * X,
        f"[=] {{ int e; {kind} m = frexp{f}({y}, &e); return m + e; }}()": 2.625,
        f"[=] {{ {kind} whole, rest = modf{f}({y}, &whole); return whole - rest; }}()": 1.5,
        f"[=] {{ {kind} s, c; sincos{f}({x}, &s, &c); return s / c; }}()": np.tan(X),
        f"[=] {{ {kind} s, c; sincospi{f}({x}, &s, &c); return s / c; }}()": np.tan(np.pi * X),
    }


def narrow_calls(kind, name, dtype):
    a, b = f"{kind}(x)", f"__float2{name}(y)"
    p = f"__floats2{name}2_rn(x, y)"
    third = dtype(1 / 3)
    return {
        f"__{name}2float(__float2{name}_rn(1 / (y + 0.5f)))": third,
        f"__{name}2float(__double2{name}(1 / (v + 0.5)))": third,
        f"__{name}_as_ushort({a})": dtype(X).view(np.uint16),
        f"float(__ushort_as_{name}(__{name}_as_short({b})))": Y,
        f"__{name}2int_rn({b}) + 10 * __{name}2int_rz(-{b})": -18,
        f"float(({a} + {b}) * {b} - {a})": (dtype(X) + dtype(Y)) * dtype(Y) - dtype(X),
        f"float(-{a} / {b})": -dtype(X) / dtype(Y),
        f"[=] {{ {kind} sum = {a}; sum += {b}; sum *= {b}; return float(sum); }}()": (X + Y) * Y,
        f"({a} < {b}) + 2 * ({a} == {b}) + 4 * __hge({b}, {a}) + 8 * __hisnan({a})": 5,
        f"float(__hfma({a}, {b}, __hneg({a})))": X * Y - X,
        f"float(__hsub(__hadd({a}, {b}), __hmul({a}, {b})))": X + Y - X * Y,
        f"float(hexp({a}))": dtype(np.exp(X)),
        f"float(hsqrt({b}))": dtype(np.sqrt(Y)),
        f"__low2float(__hfma2({p}, {p}, {p}))": X * X + X,
        f"__high2float({p} * {p} + __{name}2{name}2({a}))": Y * Y + X,
        f"__{name}22float2(__hadd2({p}, __float22{name}2_rn(make_float2(y, x)))).y": X + Y,
        f"float(__high2{name}(__lowhigh2highlow(__halves2{name}2({a}, {b}))))": X,
        f"sizeof({kind}) + 10 * alignof({kind}2)": 42,
    }


SINGLE = math_calls("f", "x", "y", "float") | {
    "sizeof(exp(x)) + sizeof(pow(x, y)) + sizeof(max(x, y)) + sizeof(abs(x))": 16,
    "__expf(x) + __exp10f(x)": np.exp(X) + 10**X,
    "__logf(y) + __log2f(y) + __log10f(y)": np.log(Y) + np.log2(Y) + np.log10(Y),
    "__sinf(x) + __cosf(x) + __tanf(x)": np.sin(X) + np.cos(X) + np.tan(X),
    "__powf(y, x)": Y**X,
    "__fdividef(x, y) + __fdiv_rn(x, y) + __frcp_rn(y)": (2 * X + 1) / Y,
    "__fadd_rn(__fmul_rn(x, y), __fsub_rn(y, x)) + __fmaf_rn(x, x, y)": X * Y + Y - X + X * X + Y,
    "__fsqrt_rn(y) + __frsqrt_rn(y)": Y**0.5 + Y**-0.5,
    "__saturatef(y) + __saturatef(x) + __saturatef(-x)": 1 + X,
    "__int_as_float(__float_as_int(x) + (1 << 23))": 2 * X,
    "__float2int_rn(y) + 10 * __float2int_ru(y) + 100 * __float2int_rd(-y)": -268,
    "isnan(x + NAN) + 2 * isinf(x * INFINITY) + 4 * isfinite(FLT_MAX * x) + 8 * !!signbit(x)": 7,
    "min(x, y) + max(x, NAN) + abs(-x) + min(int(y), 7) + max(unsigned(y), 7u) + abs(-int(y))": 3 * X + 11,
    "std::exp(x) + std::max(x, y)": np.exp(X) + Y,
    "make_float4(x, x, x, y).w + sizeof(uint16_t) + sizeof(int64_t) + M_PI": Y + 10 + np.pi,
}
DOUBLE = math_calls("", "u", "v", "double") | {"pow(v, 2) + max(x, v)": Y * Y + Y}
NARROW = narrow_calls("__half", "half", np.float16) | narrow_calls("__hip_bfloat16", "bfloat16", bfloat16)
EXPECTED = {
    call: pytest.approx(float(value), rel=tolerance, abs=0)
    for calls, tolerance in ((SINGLE, 2e-6), (DOUBLE, 2e-15), (NARROW, 0))
    for call, value in calls.items()
}


def source_for(calls, prologue=PASTED):
    statements = "".join(f"  out[{place}] = {call};\n" for place, call in enumerate(calls))
    signature = "__global__ void run(double* out, float x, float y, double u, double v)"
    return f"{prologue}\n{signature} {{\n{statements}}}"


def evaluate(device, calls, prologue=PASTED, defines=None):
    out = anygfx.empty(len(calls), np.float64, device=device)
    kernel = device.compile(source_for(calls, prologue), defines=defines).kernel("run")
    kernel(1, 1, out, np.float32(X), np.float32(Y), np.float64(X), np.float64(Y))
    return dict(zip(calls, out.numpy(), strict=True))


def test_a_pasted_kernel_has_hips_functions_and_types(gpu):
    assert evaluate(gpu, EXPECTED) == EXPECTED


@pytest.mark.slow
def test_they_build_under_nvrtc():
    try:
        compiler = Nvrtc("sm_90")
    except anygfx.CompileError as error:
        pytest.skip(str(error))
    assert build_with_builtins(compiler, source_for(EXPECTED), "mine.cu", {}).startswith(b"\x7fELF")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "compiler"), [*((name, "hiprtc") for name in STACK_NAMES), ("trixie", "comgr")]
)
def test_they_work_under_rocms_compilers(name, compiler):
    here = Path(__file__)
    script = f"""if True:
        import sys
        sys.path += {[str(here.parent), str(here.parents[2])]}
        from {here.stem} import EXPECTED, anygfx, evaluate
        results = evaluate(anygfx.device("virtual:gfx1030", compiler="{compiler}"), EXPECTED)
        wrong = {{call: result for call, result in results.items() if result != EXPECTED[call]}}
        assert not wrong, wrong"""
    done = subprocess.run(stack(name).python("-c", script), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_mixed_arguments_are_promoted(virtual_gpu):
    calls = {
        "sqrt(int(v))": 2**0.5,
        "atan2(x, v)": np.atan2(X, Y),
        "sizeof(exp(half(x)))": 4,
        "half(x) * 3": 3 * X,
    }
    assert evaluate(virtual_gpu, calls) == pytest.approx(calls, rel=2e-15)


def test_a_16_bit_float_is_an_argument_and_lies_in_memory_and_lds(gpu):
    source = """__global__ void scale(const half2* x, __nv_bfloat16* out, __half factor) {
      __shared__ half products[2];
      products[threadIdx.x] = factor * (threadIdx.x ? x->y : x->x);
      __syncthreads();
      out[threadIdx.x] = __float2bfloat16(products[1 - threadIdx.x]);
    }"""
    x, out = anygfx.asarray(np.array([1.5, -4], np.float16), gpu), anygfx.empty(2, bfloat16, device=gpu)
    gpu.compile(source).kernel("scale")(1, 2, x, out, np.float16(3))
    assert out.numpy().tolist() == [-12, 4.5]


OWN_DEFINITIONS = {
    "functions": (
        """static __device__ float expf(float) { return 1; }
        extern "C" { __device__ inline double sqrt(const double x) { return 2; } }
        __device__ float min(float a, float) { return 4; }
        template <class T> __device__ T max(const T&, const T&) { return 8; }""",
        "expf(u) + sqrt(x) + min(x, 0) + max(x, y) + max<float>(x, 1)",
        23,
    ),
    "types and constants": (
        """struct __align__(4) __half { float value; };
        typedef int half;
        using float2 = char;
        namespace { constexpr float M_PI = 3, INFINITY = 4; }
        enum { NAN = 5 };
        __device__ __half __float2half(float x) { return {2 * x}; }""",
        "__float2half(y).value + half(y) + sizeof(float2) + M_PI + INFINITY + NAN",
        20,
    ),
    "macros": ("#define expf(x) 1\n#define min(a, b) 2\n#define M_PI 4", "expf(x) + min(x, y) + M_PI", 7),
    "anygfx's names": (
        """#include "anygfx/wave.h"
        using namespace anygfx;
        struct Complex { int math, half; };
        __device__ int load(int max) { return Complex{max, 2}.half + max; }""",
        "load(3)",
        5,
    ),
    "overloads that call the library": (
        """struct Dual { float value, slope; };
        __device__ Dual sqrt(const Dual& d) { return {sqrt(d.value), d.slope * rsqrtf(d.value) / 2}; }""",
        "sqrt(Dual{4, 8}).slope",
        2,
    ),
    "a wrapper": (
        "namespace mine { __device__ float floor(float x) { return ::floor(x) + 1; } }",
        "mine::floor(y)",
        3,
    ),
}


@pytest.mark.parametrize("case", OWN_DEFINITIONS)
def test_a_kernel_keeps_its_own_definitions_beside_the_library(virtual_gpu, case):
    prologue, call, expected = OWN_DEFINITIONS[case]
    assert list(evaluate(virtual_gpu, [call, "tanhf(8 * y)"], prologue).values()) == [expected, 1]


def test_a_kernel_keeps_a_type_that_its_macro_declares(virtual_gpu):
    prologue = "#define BOX(name) struct name { int value; };\nBOX(__half)"
    assert evaluate(virtual_gpu, ["__half{3}.value"], prologue) == {"__half{3}.value": 3}


def test_defines_may_name_the_librarys_types_and_shadow_its_words(gpu):
    defines = {"T": "__half", "WIDTH": 3, "a": "exp2f"}
    assert list(evaluate(gpu, ["float(T(a(WIDTH)))"], "", defines).values()) == [8]


def test_an_error_beside_the_library_is_reported_at_its_line(gpu):
    with pytest.raises(anygfx.CompileError, match=r"mine\.hip(:3:|\(3\)).*absent") as raised:
        gpu.compile("#include <cmath>\n__global__ void k(float* x) {\n *x = expf(absent); }", name="mine.hip")
    assert "1 error" in str(raised.value)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("typedef Pair<half, half2> P; using T = __half; template <class U = half> struct S {};", ""),
        ("constexpr float TAU = 2 * M_PI, LIMIT = fmaxf(1, FLT_MAX);", ""),
        ("__global__ void exp(const float* x, half y) { float max; struct half {}; }", ""),
        ("struct Op { float max(float a, float b); half value; }; auto f() -> half { return 0; }", ""),
        ('// float expf(float);\n/* struct half; */ const char* s = "int min(int);";', ""),
        ("enum class Kind { min, max }; namespace mine { struct half; }", ""),
        ("namespace mine { struct half; int abs(int); } using namespace mine;", "half abs"),
        ("typedef float float4 __attribute__((ext_vector_type(4))); __device__ int exp[4];", "float4 exp"),
        ("typedef struct { short bits; } half; struct __half : Base {};", "half __half"),
    ],
)
def test_only_a_global_declaration_takes_a_name(source, expected):
    assert own_names(code_of(source)) & NAMES == set(expected.split())
