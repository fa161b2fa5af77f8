"""Holds anygfx::math to C's special cases, and to the error bounds in docs/reference.md."""

import functools
import itertools
import os
import re
import runpy
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import anygfx
from anygfx.compiler.nvrtc import Nvrtc
from anygfx.compute.kernels import with_headers
from anygfx.targets import TARGETS, Generation

mp = pytest.importorskip("mpmath").mp
special = pytest.importorskip("scipy.special")

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
SEEDS = range(*map(int, os.environ.get("ANYGFX_TEST_SEEDS", "0:1").split(":")))
SAMPLES = {"f4": 4096, "f8": 256}
THREADS = 64


class Function(NamedTuple):
    in_double: Callable  # the reference for float32, and for all special cases
    precise: Callable | None = None  # the reference for float64, unless `in_double` is exact
    span: float = 10  # a quarter of the samples are spread evenly to this distance from 0
    hard_points: tuple = (1,)
    arity: int = 1


def c_round(x):
    return np.trunc(x) + np.copysign(np.abs(x - np.trunc(x)) >= 0.5, x)


def sigmoid(x):
    return np.where(x < 0, np.exp(x), 1) / (1 + np.exp(-np.abs(x)))


def lgamma(x):
    # SciPy overflows on denormals, and gives -inf at -inf.
    return np.where(np.isinf(x), np.inf, np.where(abs(x) < 1e-300, -np.log(abs(x)), special.gammaln(x)))


def erfc(x):
    return np.where(x > 20, special.erfcx(x) * np.exp(-x * x), special.erfc(x))  # SciPy drops denormals


def precise_erfinv(x):
    root = mp.mpf(special.erfinv(float(x)))  # one step of Newton's method doubles its digits
    return root - (mp.erf(root) - x) * mp.exp(root**2) * mp.sqrt(mp.pi) / 2


EXP_LIMITS = (0.35, 1, 87.3365, 88.7228, 103.972, 708.396, 709.7827, 745.133)
# The last two of these lie extremely near a multiple of π/2, in float32 and in float64.
QUADRANTS = (*(k * np.pi / 4 for k in (1, 2, 3, 4, 6, 322, 83442)), 2**16, 2**32, 16367173 * 2.0**72)
QUADRANTS += (6381956970095103 * 2.0**797,)
NEAR_1 = (0.5, 2**-0.5, 1, 2**0.5, 2)
HALVES = (0.5, 1.5, 2.5, 2**23, 2**52)
FUNCTIONS = {
    "exp": Function(np.exp, mp.exp, 100, EXP_LIMITS),
    "exp2": Function(np.exp2, lambda x: 2**x, 150, (0.5, 126, 128, 149, 1022, 1024, 1074)),
    "exp10": Function(lambda x: 10**x, lambda x: 10**x, 45, (1, 38.53, 308.25)),
    "expm1": Function(np.expm1, mp.expm1, 20, EXP_LIMITS),
    "sigmoid": Function(sigmoid, lambda x: 1 / (1 + mp.exp(-x)), 20, EXP_LIMITS),
    "log": Function(np.log, mp.log, 4, NEAR_1),
    "log2": Function(np.log2, lambda x: mp.log(x, 2), 4, NEAR_1),
    "log10": Function(np.log10, mp.log10, 4, NEAR_1),
    "log1p": Function(np.log1p, mp.log1p, 2, (2**-53, 2**-24, 0.2929, 0.4142, 1)),
    "pow": Function(np.power, mp.power, 4, NEAR_1, arity=2),
    "sqrt": Function(np.sqrt, mp.sqrt),
    "rsqrt": Function(lambda x: 1 / np.sqrt(x), lambda x: 1 / mp.sqrt(x)),
    "cbrt": Function(np.cbrt, lambda x: mp.sign(x) * mp.cbrt(abs(x))),
    "hypot": Function(np.hypot, mp.hypot, arity=2),
    "sin": Function(np.sin, mp.sin, 100, QUADRANTS),
    "cos": Function(np.cos, mp.cos, 100, QUADRANTS),
    "tan": Function(np.tan, mp.tan, 100, QUADRANTS),
    "asin": Function(np.arcsin, mp.asin, 1, (0.5, 1)),
    "acos": Function(np.arccos, mp.acos, 1, (0.5, 1)),
    "atan": Function(np.arctan, mp.atan, 3),
    "atan2": Function(np.arctan2, lambda y, x: mp.atan2(abs(y), x) * (-1 if y < 0 else 1), arity=2),
    "sinh": Function(np.sinh, mp.sinh, 5, (1, 89.4159, 710.4758)),
    "cosh": Function(np.cosh, mp.cosh, 5, (1, 89.4159, 710.4758)),
    "tanh": Function(np.tanh, mp.tanh, 3, (0.625, 9, 19)),
    "asinh": Function(np.arcsinh, mp.asinh, 3, (1, 2**28)),
    "acosh": Function(np.arccosh, mp.acosh, 3, (1, 2**28)),
    "atanh": Function(np.arctanh, mp.atanh, 1, (0.17, 1)),
    "erf": Function(special.erf, mp.erf, 4, (1, 4, 6)),
    "erfc": Function(erfc, mp.erfc, 10, (1, 9.2, 10.05, 26.5, 27.2)),
    "erfinv": Function(lambda x: np.copysign(special.erfinv(x), x), precise_erfinv, 1, (0.75, 1)),
    "lgamma": Function(lgamma, lambda x: mp.loggamma(x).real, 12, (1, 2, 3, 8)),
    "digamma": Function(special.digamma, mp.digamma, 12, (1, 1.4616321449683622, 3, 8)),
    "fmod": Function(np.fmod, arity=2),
    "copysign": Function(np.copysign, arity=2),
    "nextafter": Function(np.nextafter, arity=2),
    "ldexp": Function(
        lambda x, y: np.ldexp(x, np.fmax(np.fmin(y, 4096), -4096).astype(int)), span=300, arity=2
    ),
    "frexp": Function(lambda x: sum(np.frexp(x))),
    "floor": Function(np.floor, hard_points=HALVES),
    "ceil": Function(np.ceil, hard_points=HALVES),
    "trunc": Function(np.trunc, hard_points=HALVES),
    "rint": Function(np.rint, hard_points=HALVES),
    "round": Function(c_round, hard_points=HALVES),
    "fast_exp": Function(np.exp, span=87),
    "fast_reciprocal": Function(np.reciprocal),
    "fast_divide": Function(np.divide, arity=2),
    "fast_sigmoid": Function(sigmoid, span=87),
    "fast_tanh": Function(np.tanh, span=3, hard_points=(2**-7, 9)),
    "fast_erf": Function(special.erf, span=4, hard_points=(1, 4)),
}
CALLS = {
    "ldexp": "math::ldexp(x, int(math::fmax(math::fmin(y, T(4096)), T(-4096))))",
    "frexp": "[=] { int exponent; T mantissa = math::frexp(x, &exponent); return mantissa + exponent; }()",
}

# The virtual GPU rounds the approximate instructions correctly, and a card need not. In the grid's second
# and third rows, each of their results is moved by an ulp, in opposite directions.
SOURCE = """
#if ANYGFX_AMD
__device__ float disturbed(float x) {
  const int bits = __builtin_bit_cast(int, x), exponent = bits >> 23 & 255;
  const bool is_kept = blockIdx.y == 0 || exponent == 0 || exponent == 255 || (bits << 9) == 0;
  const int step = (bits * 0x9E3779B1u >> 31 ^ blockIdx.y) & 1 ? 1 : -1;
  return is_kept ? x : __builtin_bit_cast(float, bits + step);
}
#define __builtin_amdgcn_exp2f(x) disturbed(__builtin_amdgcn_exp2f(x))
#define __builtin_amdgcn_logf(x) disturbed(__builtin_amdgcn_logf(x))
#define __builtin_amdgcn_rcpf(x) disturbed(__builtin_amdgcn_rcpf(x))
#define __builtin_amdgcn_rsqf(x) disturbed(__builtin_amdgcn_rsqf(x))
#endif

#include "anygfx/math.h"
using namespace anygfx;

extern "C" __global__ void evaluate(int function, const T* xs, const T* ys, T* out) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  const T x = xs[i], y = ys[i];
  T& result = out[blockIdx.y * gridDim.x * blockDim.x + i];
  switch (function) { CASES }
}
"""


def names_for(dtype):
    return [name for name in FUNCTIONS if dtype == "f4" or not name.startswith("fast_")]


def source_for(dtype):
    cases = ""
    for number, name in enumerate(names_for(dtype)):
        call = CALLS.get(name, f"math::{name}({'x, y' if FUNCTIONS[name].arity == 2 else 'x'})")
        cases += f"case {number}: result = {call}; break;\n"
    return f"using T = {'float' if dtype == 'f4' else 'double'};" + SOURCE.replace("CASES", cases)


@functools.cache
def kernel_for(device, dtype):
    return device.compile(source_for(dtype)).kernel("evaluate")


def evaluate(device, name, operands):
    """The results, and then two rows of them with disturbed instructions."""
    dtype, count = operands[0].dtype, operands[0].size
    groups = -(-count // THREADS)
    x, y = (anygfx.asarray(np.resize(operand, groups * THREADS), device) for operand in (operands * 2)[:2])
    out = anygfx.empty((3, groups * THREADS), dtype, device=device)
    number = np.int32(names_for(dtype.str[1:]).index(name))
    kernel_for(device, dtype.str[1:])((groups, 3), THREADS, number, x, y, out)
    return out.numpy()[:, :count]


@functools.cache
def documented_bounds():
    manual = (Path(__file__).parents[3] / "docs/reference.md").read_text(encoding="utf-8")
    section = manual.partition("\n## Device math\n")[2].partition("\n#")[0]
    return {
        (name, dtype): float(bound.replace(",", ""))
        for names, *bounds in re.findall(r"^\| (`.*?) \| ([\d.,]+) \| ([\d.]*) ?\|", section, re.MULTILINE)
        for name in re.findall(r"`(\w+)`", names)
        for dtype, bound in zip(("f4", "f8"), bounds, strict=True)
        if bound
    }


def samples(function, dtype, generator):
    count, info = SAMPLES[dtype] // 4, np.finfo(dtype)
    any_bits = np.frombuffer(generator.bytes(count * info.bits // 8), dtype)
    moderate = 2 ** generator.uniform(-14, 18, count)
    even = generator.uniform(0, function.span, count)
    offsets = generator.uniform(-1, 1, count) * 2 ** generator.uniform(-info.nmant - 4, -2, count)
    hard = generator.choice(function.hard_points, count) * (1 + offsets)
    sizes = np.concatenate([any_bits, moderate, even, hard, function.hard_points]).astype(dtype)
    return generator.permutation(sizes * generator.choice(np.array([1, 1, -1], dtype), sizes.size))


def operands_for(name, dtype, seed):
    function, generator = FUNCTIONS[name], np.random.default_rng(seed)
    operands = [samples(function, dtype, generator) for _ in range(function.arity)]
    if name == "pow":  # half of the results cover the whole range, and some exponents are whole
        x, y = operands
        y[::2] = generator.uniform(-1.2, 1, y[::2].size) * np.log(np.finfo(dtype).max) / np.log(abs(x[::2]))
        y[::3] = np.rint(y[::3])
    return operands


def special_operands(name, dtype):
    info = np.finfo(dtype)
    sizes = np.array([0, info.smallest_subnormal, info.tiny, 0.5, 1, 2, 3, info.max, np.inf, np.nan], dtype)
    values = np.concatenate([sizes, -sizes])
    return list(np.array(list(itertools.product(values, repeat=FUNCTIONS[name].arity))).T)


def ulps_from_exact(name, operands, results, flushes_denormals=False):
    """Each result's error. It is infinite for a wrong NaN or sign, and 0 where nothing is promised."""
    function, info = FUNCTIONS[name], np.finfo(results.dtype)
    widened = operands if name in ("nextafter", "frexp") else [operand.astype("f8") for operand in operands]
    reference = function.in_double(*widened).astype("f8")
    if not function.precise and not name.startswith("fast_"):
        reference = reference.astype(results.dtype).astype("f8")
    shortfall = np.zeros_like(reference)
    if results.dtype == "f8" and function.precise:
        for i in np.flatnonzero(
            np.isfinite([reference, *operands]).all(0) & np.all([reference, *operands], 0)
        ):
            with mp.workprec(160):
                exact = function.precise(*(mp.mpf(operand[i]) for operand in operands))
                reference[i], shortfall[i] = float(exact), float(exact - float(exact))

    # At the very edge of the range, an infinity counts as the largest number.
    size = np.minimum(abs(reference), info.max)
    if name in ("lgamma", "digamma"):
        size = np.where(operands[0] < 0, np.maximum(size, 16), size)
    ulp = np.ldexp(1.0, np.frexp(np.maximum(size, info.tiny))[1] - 1 - info.nmant)
    bounded = functools.partial(np.clip, a_min=-info.max, a_max=info.max)
    errors = abs(bounded(results.astype("f8")) - bounded(reference) - shortfall) / ulp
    is_special = np.isnan(reference) | np.isinf(reference) | np.isnan(results)
    errors = np.where(is_special, np.where(results == reference, 0, np.inf), errors)
    errors[(abs(reference) / 1.001 > info.max) & np.isfinite(results)] = np.inf
    errors = np.where(np.signbit(results) != np.signbit(reference), np.inf, errors)
    errors[np.isnan(results) & np.isnan(reference)] = 0
    if flushes_denormals or name.startswith("fast_"):
        unpromised = (reference != 0) & (abs(reference) < 2 * info.tiny)
        for operand in operands:
            unpromised |= (operand != 0) & (abs(operand) < 2 * info.tiny)
        if name == "fast_divide":
            unpromised |= np.isfinite(operands[1]) & (abs(operands[1]) > 2**126)
        errors[:, unpromised] = 0
    return errors


def check(device, name, dtype):
    target = TARGETS.get(device.target)
    flushes_denormals = dtype == "f4" and target is not None and target.generation == Generation.GFX8
    for seed in SEEDS:
        pieces = zip(special_operands(name, dtype), operands_for(name, dtype, seed), strict=True)
        operands = [np.concatenate(piece) for piece in pieces]
        results = evaluate(device, name, operands)
        errors = ulps_from_exact(name, operands, results, flushes_denormals)
        row, worst = np.unravel_index(errors.argmax(), errors.shape)
        call = f"{name}({', '.join(repr(operand[worst]) for operand in operands)})"
        assert errors.max() <= documented_bounds()[name, dtype], (
            f"{call} = {results[row, worst]!r}, seed {seed}"
        )


CASES = [(name, dtype) for dtype in SAMPLES for name in names_for(dtype)]


def test_the_manual_has_a_bound_for_each_function():
    assert set(documented_bounds()) == set(CASES)


@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_a_function_keeps_its_bound_and_special_cases(gpu, name, dtype):
    check(gpu, name, dtype)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", SAMPLES)
@pytest.mark.parametrize("target", ["gfx803", "gfx90a", "gfx1201"])
def test_other_generations_keep_them_too(virtual_gpu, target, dtype):
    device = anygfx.device(f"virtual:{target}", strict=True)
    for name in names_for(dtype):
        check(device, name, dtype)


@pytest.mark.parametrize("dtype", SAMPLES)
def test_results_that_people_count_on_are_exact(gpu, dtype):
    whole = np.arange(11, dtype=dtype)
    tens = np.array([10**n for n in range(11)], dtype)
    zero, one, far = whole[:1], whole[1:2], np.array([-200, 200], dtype)
    for name, operands, expected in (
        ("exp", [zero], 1),
        ("cos", [zero], 1),
        ("cosh", [zero], 1),
        ("erfc", [zero], 1),
        ("sigmoid", [np.array([0, 200], dtype)], [0.5, 1]),
        ("tanh", [far], [-1, 1]),
        ("erf", [far], [-1, 1]),
        ("log", [one], 0),
        ("lgamma", [whole[1:3]], 0),
        ("exp2", [whole], 2 ** np.arange(11)),
        ("log2", [np.ldexp(one, np.arange(11))], whole),
        ("exp10", [whole], tens),
        ("log10", [tens], whole),
        ("pow", [-whole, np.full(11, 3, dtype)], -(np.arange(11) ** 3)),
        ("cbrt", [whole * whole * whole], whole),
        ("hypot", [3 * whole, 4 * whole], 5 * whole),
    ):
        np.testing.assert_array_equal(evaluate(gpu, name, operands)[0], expected, name)


def test_a_huge_angle_needs_no_scratch_memory(virtual_gpu):
    before = virtual_gpu.counts
    for dtype in SAMPLES:
        evaluate(virtual_gpu, "sin", [np.array([1e30], dtype)])
    assert (virtual_gpu.counts - before).scratch_bytes == 0


# For each element. A change that lengthens one of these slows every fused kernel that uses it.
MOST_INSTRUCTIONS = {
    "exp": 8,
    "log": 7,
    "rsqrt": 6,
    "sigmoid": 10,
    "tanh": 15,
    "erf": 22,
    "sin": 24,
    "cos": 25,
    "fast_exp": 2,
    "fast_reciprocal": 1,
    "fast_sigmoid": 4,
    "fast_tanh": 7,
    "fast_erf": 10,
}


def test_the_functions_that_models_live_on_are_short(virtual_gpu):
    source = '#include "anygfx/math.h"\n' + "".join(
        f'extern "C" __global__ void {name}_of(float* x) '
        f"{{ x[threadIdx.x] = anygfx::math::{name}(x[threadIdx.x]); }}"
        for name in MOST_INSTRUCTIONS
    )
    module = virtual_gpu.compile(source)
    for name, most in MOST_INSTRUCTIONS.items():
        x = anygfx.asarray(np.linspace(0, 20, 32, dtype="f4"), virtual_gpu)
        before = virtual_gpu.counts
        module.kernel(f"{name}_of")(1, 32, x)
        virtual_gpu.synchronize()
        assert (virtual_gpu.counts - before).vector_alu - 1 <= most, name  # one computes the address


@pytest.mark.slow
@pytest.mark.parametrize("dtype", SAMPLES)
def test_the_library_builds_under_nvrtc(dtype):
    try:
        compiler = Nvrtc("sm_90")
    except anygfx.CompileError as error:
        pytest.skip(str(error))
    assert compiler.build(with_headers(source_for(dtype), "math.cu"), "math.cu").startswith(b"\x7fELF")


@pytest.mark.slow
def test_the_coefficients_are_those_that_the_script_derives():
    script = runpy.run_path(str(Path(__file__).parents[3] / "scripts/write_coefficients.py"))
    assert script["header"]() == script["HEADER"].read_text(encoding="utf-8")
