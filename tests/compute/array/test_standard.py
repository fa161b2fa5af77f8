"""The array API standard's functions beside NumPy's. scripts/check_array_api.py runs its own tests."""

import math

import ml_dtypes
import numpy as np
import pytest

import anygfx

HOST = np.float32(np.random.default_rng(0).integers(-9, 10, (3, 4, 6)))

CALLS = {
    "arange": lambda xp, x: [
        xp.arange(2**62 + 9, 2**62, -4, device=x.device),
        xp.arange(0.5, 3, device=x.device),
    ],
    "linspace": lambda xp, x: [
        xp.linspace(1j, 3, 7, device=x.device),
        xp.linspace(-2, 1, 5, dtype=xp.int8, device=x.device),
    ],
    "eye": lambda xp, x: [
        xp.eye(3, 4, k=1, device=x.device),
        xp.ones(2, device=x.device),
        xp.full_like(x, 2),
    ],
    "meshgrid": lambda xp, x: xp.meshgrid(x[0, 0], x[0, :, 0], x[:, 0, 0]),
    "triu": lambda xp, x: xp.triu(x > 0, k=-1),
    "views": lambda xp, x: [xp.moveaxis(xp.flip(x, axis=(0, 2)), (0, 1), (-1, 0)), *xp.unstack(x, axis=1)],
    "squeeze": lambda xp, x: xp.broadcast_arrays(xp.squeeze(xp.expand_dims(x, (0, -1)), 0), x[0, 0]),
    "concat": lambda xp, x: [xp.concat([x, x[:, :0], x > 0], axis=1), xp.concat([x, x.T], axis=None)],
    "stack": lambda xp, x: xp.stack([x, -x], axis=-1),
    "roll": lambda xp, x: [xp.roll(x, (1, -8), axis=(0, 2)), xp.roll(x.T, 5)],
    "tile": lambda xp, x: [xp.tile(x, (2, 1, 0, 2)), xp.tile(x, (2, 3))],
    "repeat": lambda xp, x: [xp.repeat(x, 2), xp.repeat(x, np.array([2, 0, 1, 3]), axis=1)],
    "nonzero": lambda xp, x: xp.nonzero(x > 5),
    "searchsorted": lambda xp, x: xp.searchsorted(x[0, 0], x, sorter=xp.argsort(x[0, 0])),
    "isin": lambda xp, x: [xp.isin(x + 9, x), xp.isin(x, x[0, 0], invert=True), xp.isin(x, 3)],
    "mixed searches": lambda xp, x: [
        xp.searchsorted(xp.arange(200, dtype=xp.uint8, device=x.device), 300),
        xp.isin(xp.astype(x, xp.int64), xp.arange(200, dtype=xp.uint64, device=x.device) - 3),
    ],
    "unique_all": lambda xp, x: xp.unique_all(xp.where(x == 9, math.nan, x)),
    "unique_counts": lambda xp, x: [
        *xp.unique_counts(x + 1j * (x.mT.reshape(x.shape) > 0)),
        xp.unique_values(x[:0]),
    ],
    "truth": lambda xp, x: [xp.all(x, axis=1), xp.any(x[:0]), xp.count_nonzero(x, axis=(0, 2))],
    "std": lambda xp, x: [xp.std(x * 1j + 1e3, axis=0, correction=np.float64(1)), xp.var(x > 0)],
    "clip": lambda xp, x: [xp.clip(x, -2.5, x[0]), xp.clip(xp.astype(x, xp.int8), -1000, 3)],
    "diff": lambda xp, x: xp.diff(x, axis=1, n=2, prepend=0, append=x),
    "cumulative_prod": lambda xp, x: xp.cumulative_prod(x, axis=2, include_initial=True),
    "matmul": lambda xp, x: [xp.astype(x, xp.int16) @ xp.astype(abs(x[0].T), xp.uint8), x @ (x[0, 0] > 0)],
    "tensordot": lambda xp, x: [xp.tensordot(x, x, axes=([0, -1], [0, 2])), xp.vecdot(x * 1j, x[0], axis=-2)],
    "cross": lambda xp, x: [xp.linalg.cross(x, x[::-1] + 1, axis=-3), xp.linalg.trace(x, offset=1)],
    "matrix_power": lambda xp, x: [xp.linalg.matrix_power(x[..., :4], n) for n in (0, 5)],
    "norms": lambda xp, x: [xp.linalg.matrix_norm(x, ord=-1), xp.linalg.vector_norm(x, axis=1, ord=3)],
    "rfftn": lambda xp, x: xp.fft.irfftn(xp.fft.rfftn(x, s=(4, 4), axes=(1, 2)), axes=(1, 2)),
    "hfft": lambda xp, x: xp.fft.hfft(xp.fft.ihfft(x), n=4, norm="forward"),
    "fftfreq": lambda xp, x: [xp.fft.fftfreq(5, d=0.1, device=x.device), xp.fft.ifftshift(x)],
    "round": lambda xp, x: [xp.round(x / 2), xp.round(xp.astype(x, xp.int8)), xp.imag(xp.sqrt(x + 0j))],
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CALLS)
def test_results_follow_numpy(gpu, name):
    ours, theirs = CALLS[name](anygfx, anygfx.asarray(HOST, gpu)), CALLS[name](np, HOST)
    for got, expected in (
        zip(ours, theirs, strict=True) if isinstance(ours, list | tuple) else [(ours, theirs)]
    ):
        assert got.device is gpu
        if got.dtype.kind in "fc":
            np.testing.assert_allclose(got.numpy(), np.asarray(expected), rtol=1e-5, atol=1e-5, strict=True)
        else:
            np.testing.assert_array_equal(got.numpy(), np.asarray(expected), strict=True)


def test_every_name_of_the_standard_is_there():
    strict = pytest.importorskip("array_api_strict")
    names = {name for name in strict.__all__ if "strict" not in name.lower()}
    assert names - set(dir(anygfx)) == set()
    assert set(strict.fft.__all__) <= set(anygfx.fft.__all__)


@pytest.mark.slow
def test_a_descending_sort_keeps_ties_in_order(gpu):
    x = anygfx.asarray(HOST, gpu)
    np.testing.assert_array_equal(
        anygfx.argsort(x, 1, descending=True).numpy(), np.argsort(-HOST, 1, stable=True)
    )
    np.testing.assert_array_equal(anygfx.sort(x, descending=True).numpy(), -np.sort(-HOST))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_nextafter_steps_through_every_16_bit_float(gpu, dtype):
    start = np.arange(2**16, dtype=np.uint16).view(dtype)
    goal = np.array([[np.inf], [-np.inf], [0], [np.nan]], dtype)
    with np.errstate(all="ignore"):
        expected = np.nextafter(start, goal).astype(np.float32)
    got = anygfx.nextafter(anygfx.asarray(start, gpu), goal).numpy()
    np.testing.assert_array_equal(got.astype(np.float32), expected)


def test_composite_functions_take_out_streams_and_host_operands(gpu):
    x, host = anygfx.asarray(HOST, gpu), np.empty((3, 4, 6), np.float32)
    assert anygfx.roll(x, 1, axis=0, out=x, stream=gpu.stream()) is x
    assert anygfx.roll(HOST.tolist(), 0, stream=gpu.stream()).device is gpu
    assert anygfx.roll(x, -1, axis=0, out=host) is host
    np.testing.assert_array_equal(host, HOST)


def test_copy_says_whether_memory_is_shared(gpu):
    x = anygfx.asarray([1, 2], gpu)
    copies = [
        anygfx.asarray(x, copy=True),
        anygfx.from_dlpack(x, copy=True),
        anygfx.reshape(x, [2], copy=True),
    ]
    shared = [anygfx.asarray(x, copy=False), anygfx.astype(x, x.dtype, copy=False), x.to_device(gpu)]
    x[0] = 5
    assert [int(array[0]) for array in copies + shared] == [1] * 3 + [5] * 3


def test_the_namespace_describes_itself(gpu):
    x, info = anygfx.asarray(1.0, gpu), anygfx.__array_namespace_info__()
    assert x.__array_namespace__(api_version=anygfx.__array_api_version__) is anygfx
    assert x.dtype == info.default_dtypes()["real floating"]
    assert list(info.dtypes(kind=("bool", "real floating"))) == ["bool", "float32", "float64"]
    assert anygfx.result_type(ml_dtypes.bfloat16, anygfx.int8, 1.5) == ml_dtypes.bfloat16
    assert anygfx.result_type(ml_dtypes.bfloat16, anygfx.float16) == anygfx.float32
    assert (anygfx.finfo(anygfx.complex64).eps, anygfx.iinfo(anygfx.uint8).max) == (2.0**-23, 255)
    assert "abc"[anygfx.asarray(1, gpu)] == "b"
    assert not hasattr(anygfx.linalg, "svd")


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda x: anygfx.linalg.solve(x, x), AttributeError, "needs a factorisation"),
        (lambda x: anygfx.linalg.matrix_norm(x, ord=2), ValueError, "no factorisations"),
        (lambda x: anygfx.linalg.matrix_power(x[..., :4], -1), ValueError, "no factorisations"),
        (lambda x: x.__array_namespace__(api_version="1999.12"), ValueError, "api_version"),
        (lambda x: range(x[0, 0, 0]), TypeError, "no index"),
        (lambda x: anygfx.arange(0, 1, 0), ValueError, "a step"),
        (lambda x: anygfx.arange(300, dtype="i1", device=x.device), ValueError, "299"),
        (lambda x: anygfx.asarray(HOST, x.device, copy=False), ValueError, "must be copied"),
        (lambda x: anygfx.reshape(x.T, (-1,), copy=False), ValueError, "needs a copy"),
        (lambda x: anygfx.concat([x, x.T]), ValueError, "differ only along axis 0"),
        (lambda x: anygfx.concat([]), ValueError, "arrays is empty"),
        (lambda x: anygfx.stack([x, x[0]]), ValueError, "expected one shape"),
        (lambda x: anygfx.squeeze(x, 0), ValueError, "a length of 1"),
        (lambda x: anygfx.repeat(x, -1), ValueError, "no negative"),
        (lambda x: anygfx.tril(x[0, 0]), ValueError, "at least 2 axes"),
        (lambda x: anygfx.var(x, axis=3), IndexError, "axis 3"),
        (lambda x: anygfx.var(None), TypeError, "x is None"),
        (lambda x: anygfx.var(x, out=x), ValueError, "out has shape"),
        (lambda x: anygfx.vecdot(x, x[..., :1]), ValueError, "one length along axis"),
        (lambda x: anygfx.isdtype(x.dtype, "float"), ValueError, "real floating"),
    ],
)
def test_misuse(gpu, misuse, error, message):
    with pytest.raises(error, match=message) as caught:
        misuse(anygfx.asarray(HOST, gpu))
    assert isinstance(caught.value, anygfx.Error)
