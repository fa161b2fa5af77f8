"""The element-wise formulas that are more than a call of the math library."""

import itertools

import numpy as np
import pytest

import anygfx

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

TYPES = {
    "i4": "i32",
    "u4": "u32",
    "i8": "i64",
    "u8": "u64",
    "f4": "f32",
    "f8": "f64",
    "c8": "c64",
    "c16": "c128",
}
SOURCE = """
#include "anygfx/complex_formulas.h"
using namespace anygfx;

extern "C" __global__ void evaluate(const NUMBER* as, const NUMBER* bs, NUMBER* out, int count) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  const NUMBER a = as[i], b = bs[i];
  STATEMENTS
}
"""


def truncated_divide(a, b):
    return np.trunc(a / b) if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


ANY_REAL = {
    "sign(a)": np.sign,
    "signbit(a)": np.signbit,
    "trunc(a)": np.trunc,
    "rint(a)": lambda a: np.rint(a) if a.dtype.kind == "f" else a,
    "real(a)": np.real,
    "imag(a)": np.imag,
    "fmod(a, b)": np.fmod,
    "truncated_divide(a, b)": truncated_divide,
    "fmin(a, b)": np.fmin,
    "fmax(a, b)": np.fmax,
}
INTEGER = ANY_REAL | {"gcd(a, b)": np.gcd}
FLOAT = ANY_REAL | {
    "reciprocal(a)": np.reciprocal,
    "frexp_mantissa(a)": lambda a: np.frexp(a)[0],
    "frexp_exponent(a)": lambda a: np.frexp(a)[1],
    "ldexp(a, -3)": lambda a: np.ldexp(a, -3),
    "angle(a)": np.angle,
    "angle(formulas::complex(a, b))": lambda a, b: np.arctan2(b, a),
    "logaddexp(a, b)": np.logaddexp,
}
# The platform's C library gives these their special cases.
IN_C = "sqrt exp log log2 log10 sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh rint"
ANNEX_G = {f"{name}(a)": getattr(np, name) for name in IN_C.split()}
COMPLEX = ANNEX_G | {
    "expm1(a)": lambda a: np.where(abs(a.real) < 1, 2 * np.exp(a / 2) * np.sinh(a / 2), np.exp(a) - 1),
    "log1p(a)": lambda a: np.where(abs(a) < 0.5, 2 * np.atanh(a / (2 + a)), np.log(1 + a)),
    "sign(a)": np.sign,
    "reciprocal(a)": np.reciprocal,
    "rsqrt(a)": lambda a: 1 / np.sqrt(a),
    "exp2(a)": np.exp2,
    "sigmoid(a)": lambda a: 1 / (1 + np.exp(-a)),
    "power(a, b)": np.power,
}
# These magnify the rounding of an intermediate result, so their operands stay moderate.
ILL_CONDITIONED = ("exp2(a)", "sigmoid(a)", "power(a, b)")


def source_for(calls, dtype):
    statements = "".join(
        f"out[{row} * count + i] = convert<NUMBER>(formulas::{call});\n" for row, call in enumerate(calls)
    )
    return SOURCE.replace("STATEMENTS", statements).replace("NUMBER", TYPES[dtype])


def evaluate(gpu, calls, dtype, a, b):
    """For each call, our results and those of its reference, which works in double precision."""
    out = anygfx.empty((len(calls), a.size), dtype, device=gpu)
    kernel = gpu.compile(source_for(calls, dtype)).kernel("evaluate")
    kernel(-(-a.size // 64), 64, anygfx.asarray(a, gpu), anygfx.asarray(b, gpu), out, np.int32(a.size))
    if a.dtype.kind == "c":
        a, b = a.astype("c16"), b.astype("c16")
    return {
        call: (ours, reference(*((a, b) if "b)" in call else (a,))).astype(dtype))
        for (call, reference), ours in zip(calls.items(), out.numpy(), strict=True)
    }


def pairs(values, dtype):
    return np.array(list(itertools.product(values, repeat=2)), dtype).T.copy()


def complex_numbers(real, imaginary, dtype):
    return np.stack([real, imaginary], axis=-1).astype(np.finfo(dtype).dtype).view(dtype).ravel()


@pytest.mark.parametrize(
    "dtype", ["i4", "u8", *(pytest.param(dtype, marks=pytest.mark.slow) for dtype in ("u4", "i8"))]
)
def test_integers_give_numpys_results(gpu, dtype):
    info = np.iinfo(dtype)
    values = [value for value in (info.min, -18, -7, -1, 0, 1, 7, 12, info.max) if value >= info.min]
    for call, (ours, theirs) in evaluate(gpu, INTEGER, dtype, *pairs(values, dtype)).items():
        np.testing.assert_array_equal(ours, theirs, call)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_floats_give_numpys_results(gpu, dtype):
    sizes = np.array([0, 1e-30, 0.5, 1, 2.5, 7, 100, np.finfo(dtype).max, np.inf, np.nan])
    for call, (ours, theirs) in evaluate(gpu, FLOAT, dtype, *pairs([*sizes, *-sizes], dtype)).items():
        tolerance = 4 * np.finfo(dtype).eps if call.startswith(("angle", "logaddexp")) else 0
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance * np.finfo(dtype).tiny, err_msg=call)


@pytest.mark.parametrize("dtype", ["c8", pytest.param("c16", marks=pytest.mark.slow)])
def test_complex_results_are_close_beside_their_modulus(gpu, dtype):
    generator, info = np.random.default_rng(0), np.finfo(dtype)
    moderate = generator.uniform(-2, 2, (2, 512))
    wide = 2.0 ** (generator.uniform(-1, 1, (2, 1536)) * np.repeat([8, 32, info.maxexp - 1], 512))
    near_1 = 1 + generator.choice([-1, 1], 512) * 2 ** generator.uniform(-info.nmant - 2, 0, 512)
    small = 2 ** generator.uniform(info.minexp, 0, 512)
    parts = np.concatenate([moderate, wide, [near_1, small], [small, near_1]], axis=1)
    a = complex_numbers(*(parts * generator.choice([-1, 1], parts.shape)), dtype)
    b = complex_numbers(*generator.uniform(-2, 2, (2, a.size)), dtype)
    b[::2] = generator.integers(-5, 6, b[::2].size)
    for call, (ours, theirs) in evaluate(gpu, COMPLEX, dtype, a, b).items():
        chosen = np.isfinite(abs(theirs))
        if call in ILL_CONDITIONED:
            chosen[moderate.shape[1] :] = False
        np.testing.assert_allclose(ours[chosen], theirs[chosen], 8 * info.eps, info.tiny, err_msg=call)


@pytest.mark.parametrize("dtype", ["c8", pytest.param("c16", marks=pytest.mark.slow)])
def test_complex_special_cases_and_branch_cuts_are_those_of_c(gpu, dtype):
    sizes = np.array([0, 0.5, 1, 2, np.inf, np.nan])
    a = complex_numbers(*pairs([*sizes, *-sizes], "f8"), dtype)
    results = evaluate(gpu, COMPLEX, dtype, a, a)
    for call, part in itertools.product(ANNEX_G, (np.real, np.imag)):
        ours, theirs = map(part, results[call])
        # C leaves some signs open where an operand isn't finite.
        np.testing.assert_allclose(abs(ours), abs(theirs), 8 * np.finfo(dtype).eps, err_msg=call)
        signed = ~np.isnan(theirs) & (np.isfinite(a) | (np.isfinite(theirs) & (theirs != 0) & ~np.isnan(a)))
        np.testing.assert_array_equal(np.signbit(ours[signed]), np.signbit(theirs[signed]), call)
