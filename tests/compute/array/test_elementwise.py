"""Element-wise functions beside NumPy's. ANYGFX_TEST_ALL=1 tries each function on every type."""

import operator
import os

import ml_dtypes
import numpy as np
import pytest

import anygfx
from anygfx.compute.ops.call import PROGRAMS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

INTEGERS, FLOATS = ["i1", "u1", "i2", "i4", "u4", "i8", "u8"], ["f2", "f4", "f8"]
REALS = ["?", *INTEGERS, *FLOATS]

# Each function, with the type most likely to trip it, and all that it takes.
EXACT = {
    **dict.fromkeys(["add", "multiply", "abs"], ("i1", REALS)),
    **dict.fromkeys(["subtract", "negative", "square"], ("u4", REALS[1:])),
    **dict.fromkeys(["divide", "floor_divide", "remainder", "ceil", "floor", "sqrt"], ("f4", REALS)),
    **dict.fromkeys(["minimum", "maximum", "not_equal", "greater_equal", "less"], ("f2", REALS)),
    **dict.fromkeys(["isnan", "isinf", "isfinite", "equal", "logical_xor"], ("c8", [*REALS, "c8"])),
    **dict.fromkeys(["left_shift", "right_shift", "bitwise_xor"], ("i2", INTEGERS)),
    **dict.fromkeys(["invert", "bitwise_and", "bitwise_or"], ("?", ["?", *INTEGERS])),
    **dict.fromkeys(["logical_and", "logical_or", "logical_not", "greater", "less_equal"], ("f8", REALS)),
}
EXACT_CASES = [
    (name, dtype)
    for name, (usual, every) in EXACT.items()
    for dtype in (every if os.environ.get("ANYGFX_TEST_ALL") else [usual])
]


def edges(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True] * 2)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return np.array([limits.min, limits.max, 0, 1, 2, 3, 7, 15, 16, 33, 64, 100], dtype) ^ np.array(
            [[0], [-1]]
        ).astype(dtype)
    limits = np.finfo(dtype)
    sizes = np.array([0, 0.1, 0.5, 1, 2, 3, 7.5, 1000, limits.max, limits.tiny, np.inf, np.nan], limits.dtype)
    reals = np.stack([sizes, -sizes])
    if dtype.kind == "f":
        return reals
    return np.stack(np.broadcast_arrays(reals[:, ::2, None], reals[1, [0, 3, 10, 11]]), -1).view(dtype)


def all_pairs(dtype):
    return [each.ravel() for each in np.meshgrid(edges(dtype).ravel(), edges(dtype).ravel())]


def same(ours, theirs):
    np.testing.assert_array_equal(ours.numpy(), np.asarray(theirs), strict=True)


@pytest.mark.parametrize(("name", "dtype"), [*EXACT_CASES, ("floor_divide", "i4"), ("remainder", "i1")])
def test_edge_values(gpu, name, dtype):
    operands = all_pairs(dtype)[: getattr(np, name).nin]
    ours = getattr(anygfx, name)(*(anygfx.asarray(each, gpu) for each in operands)).numpy()
    theirs = getattr(np, name)(*operands)
    np.testing.assert_array_equal(ours, theirs, strict=True)
    if ours.dtype.kind == "f" and name not in ("minimum", "maximum"):  # NumPy's choice of zero varies by CPU
        np.testing.assert_array_equal(np.signbit(ours[ours == 0]), np.signbit(theirs[ours == 0]))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_powers_and_logarithms_are_within_a_unit_or_so_in_the_last_place(gpu, dtype):
    generator, reach = np.random.default_rng(0), np.log(np.finfo(dtype).max)
    logs = generator.uniform(-1.1 * reach, 1.05 * reach, 1000).astype(dtype)
    x = np.concatenate([np.exp(logs), generator.uniform(0.5, 2, 1000).astype(dtype)])
    y = (generator.uniform(-reach, reach, x.size) / np.log(x)).astype(dtype)
    x, y, logs = map(
        np.concatenate, zip((x, y, logs), (*all_pairs(dtype), edges(dtype).ravel()), strict=True)
    )
    for name, operands in (("exp", [logs]), ("log", [x]), ("power", [x, y])):
        ours = getattr(anygfx, name)(*(anygfx.asarray(each, gpu) for each in operands)).numpy()
        theirs = getattr(np, name)(*(each.astype(np.longdouble) for each in operands)).astype(dtype)
        finite = np.isfinite(theirs)
        np.testing.assert_array_equal(ours[~finite], theirs[~finite])
        np.testing.assert_array_max_ulp(
            ours[finite], theirs[finite], maxulp=1 if name == "power" or dtype == "f8" else 3
        )
        np.testing.assert_array_equal(np.signbit(ours[finite]), np.signbit(theirs[finite]))


@pytest.mark.parametrize(
    ("dtype", "expression"),
    [
        ("f2", lambda x: 0.1 - x),
        ("f4", lambda x: x * np.float64(0.1)),
        ("f4", lambda x: x + 1j),
        ("i1", lambda x: x / 2),
        ("i8", lambda x: x + (2**62 + 1)),
        ("i4", lambda x: x**21),
        ("f4", lambda x: x**2),
        ("u1", lambda x: x < 1000),
        ("u8", lambda x: x > -1),
        ("i8", lambda x: x == 2**70),
        ("f4", lambda x: np.arange(3, dtype="f4")[:, None] >= x),
        ("i2", lambda x: x % [5]),
    ],
)
def test_operators_follow_numpys_type_rules(gpu, dtype, expression):
    host = np.arange(-3, 5).astype(dtype)
    same(expression(anygfx.asarray(host, gpu)), expression(host))


def test_bfloat16_follows_the_rules_of_float16(gpu):
    host = np.arange(8).astype(ml_dtypes.bfloat16)
    x = anygfx.asarray(host, gpu)
    same(x * 3, (host * 3).astype(host.dtype))
    same(x + host.astype("f2"), 2 * np.arange(8, dtype="f4"))


def test_a_new_number_needs_no_new_plan(gpu):
    x = anygfx.asarray(np.ones(8, "f2"), gpu)
    same(1.0 - x, np.zeros(8, "f2"))
    plans = len(PROGRAMS[gpu])
    same(4.0 - x, np.full(8, 3, "f2"))
    assert len(PROGRAMS[gpu]) == plans


def test_where_broadcasts_all_three(gpu):
    condition, values = np.array([[2.5], [0], [np.nan]]), np.arange(5, dtype="i2")
    same(anygfx.where(anygfx.asarray(condition, gpu), values, -1), np.where(condition, values, -1))


def test_in_place_operators_and_overlaps(gpu):
    host = np.arange(3000, dtype="f4").reshape(50, 60)
    x = original = anygfx.asarray(host, gpu)
    for each in (x, host):
        each[1:] += each[:-1]
        each *= np.float64(0.5)
    assert x is original
    same(x, host)


def test_the_result_is_laid_out_as_the_inputs(gpu):
    host = np.ones((2, 3, 4, 5), "f4").transpose(0, 3, 1, 2)
    assert (anygfx.asarray(host, gpu) ** 2).strides == host.strides


def test_astype_empty_and_scalar_arrays(gpu):
    out = anygfx.empty((), "i2", device=gpu)
    assert anygfx.astype(anygfx.asarray(-2.75, gpu), "i2", out=out) is out
    same(out, np.int16(-2))
    same(anygfx.empty((0, 3), device=gpu) + np.ones(3), np.ones((0, 3)))
    assert operator.ne(out, None)


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda x: x + np.ones(4), ValueError, r"x2 has shape \(4,\); expected one that broadcasts with"),
        (lambda x: x + 128, ValueError, "x2 is 128; expected a number that int8 can hold"),
        (lambda x: x + "1", TypeError, "x2 has dtype"),
        (lambda x: anygfx.add(None, x), TypeError, "x1 is None"),
        (lambda x: x & 1.5, TypeError, "does not take int8 and float; expected integers"),
        (lambda x: anygfx.maximum(x, 1j), TypeError, "expected real types"),
        (lambda x: x**-1, ValueError, "no negative powers"),
        (lambda x: x ** np.int8([1, -2, 3]), ValueError, "x2 holds -2"),
        (lambda x: operator.itruediv(x, 2), TypeError, "out has dtype int8; expected float64"),
        (lambda x: anygfx.negative(x, out=x[:1]), ValueError, "out has shape"),
        (lambda x: anygfx.negative(x, out=x[0].broadcast_to((2, 3))), ValueError, "may share memory"),
        (lambda x: anygfx.astype(x, "f4", out=x), TypeError, "out has dtype int8"),
    ],
)
def test_misuse(gpu, misuse, error, message):
    with pytest.raises(error, match=message) as caught:
        misuse(anygfx.asarray(np.ones((2, 3), "i1"), gpu))
    assert isinstance(caught.value, anygfx.Error)
