"""`anygfx.fuse` gives what the same function gives on NumPy's arrays, in few launches."""

from typing import NamedTuple

import numpy as np
import pytest

import anygfx
from anygfx.compute.ops.program import Program


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(dtype)


@pytest.fixture
def launches(monkeypatch):
    """The number of launches of each plan that is made."""
    counts, make = [], Program.__init__

    def counting(self, device, plan, *options):
        counts.append(len(plan.launches))
        make(self, device, plan, *options)

    monkeypatch.setattr(Program, "__init__", counting)
    return counts


def softmax(xp, x):
    powers = xp.exp(x - xp.max(x, axis=-1, keepdims=True))
    return powers / xp.sum(powers, axis=-1, keepdims=True)


def layer_norm(xp, x, weight, bias, eps):
    centred = x - xp.mean(x, axis=-1, keepdims=True)
    return centred / xp.sqrt(xp.var(x, axis=-1, keepdims=True) + eps) * weight + bias


def silu_times(xp, a, b):
    return a / (1 + xp.exp(-a)) * b


@pytest.mark.sampled
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("function", "shapes", "numbers"),
    [
        (softmax, [(2, 5, 300)], []),
        (layer_norm, [(2, 5, 300), (300,), (300,)], [1e-2]),
        (silu_times, [(7, 90)] * 2, []),
    ],
)
def test_a_layer_is_one_launch(gpu, launches, function, shapes, numbers, dtype):
    hosts = [normal(*shape, dtype=dtype) + place for place, shape in enumerate(shapes)]
    result = anygfx.fuse(function)(anygfx, *(anygfx.asarray(host, gpu) for host in hosts), *numbers)
    assert (launches, result.dtype) == ([1], dtype)
    expected = function(np, *(host.astype(np.float64) for host in hosts), *numbers)
    np.testing.assert_allclose(result.numpy(), expected, atol=16 * np.finfo(dtype).eps)


def writes_through_views(xp, x):
    y = x * 2
    rows, flat = y[1:3], y.reshape(-1)
    rows += 1
    flat[::5] = 0
    y.T[0] -= x[:, 1]
    return y, rows, flat


def accumulates(xp, x):
    total, start = xp.zeros(6, dtype=x.dtype), xp.asarray([1, 2])
    start += 1
    for row in x:
        total += row
    return total, start


def assigns_selected(xp, x):
    y = xp.asarray(x, copy=True)
    y[y < 0] = 0
    y[[1, 1], [2, 2]] = x[0, :2]
    return (y,)


@pytest.mark.slow
@pytest.mark.parametrize(
    "function",
    [
        writes_through_views,
        accumulates,
        assigns_selected,
        lambda xp, x: (x, x.T, x.T.reshape(3, 8)[::-1, None], xp.astype(x * 9, xp.int16)),
        lambda xp, x: (xp.tanh(x @ x.T + 1), xp.cumulative_sum(xp.sort(x), axis=0), xp.fft.rfft(x)),
        lambda xp, x: (x[xp.argmax(x[:, :4], axis=1)], xp.take_along_axis(x, xp.argsort(x), axis=1)),
        lambda xp, x: (xp.concat([x, xp.tril(x)]) + xp.arange(6), xp.where(x > 0, x, np.float32([[1]]))),
    ],
)
def test_results_follow_numpy(gpu, function):
    host, fused = normal(4, 6), anygfx.fuse(function)
    for given in (host, -host):
        for ours, theirs in zip(fused(anygfx, anygfx.asarray(given, gpu)), function(np, given), strict=True):
            np.testing.assert_allclose(ours.numpy(), theirs, atol=1e-5, strict=True)


def test_it_is_traced_once_for_each_signature_and_floats_are_no_part_of_that(gpu):
    traces = []

    @anygfx.fuse
    def scaled(x, factor, *, power):
        traces.append(power)
        factor *= 2
        return (1 - factor) * x**power

    x = anygfx.asarray(np.float16([1, 2]), gpu)
    for factor, power in [(0.25, 2), (1.5, 2), (1.5, 1), (4.0, 2)]:
        expected = (1 - 2 * factor) * np.float16([1, 2]) ** power
        np.testing.assert_array_equal(scaled(x, factor, power=power).numpy(), expected, strict=True)
    assert scaled(x[:1], 0.0, power=2).item() == 1
    assert traces == [2, 1, 2]


def test_arguments_and_results_may_be_nested(gpu):
    class Pair(NamedTuple):
        low: object
        high: object

    fused = anygfx.fuse(lambda named: {"pair": Pair(*named["arrays"][::-1]), "rest": [None, 0.5, named["n"]]})
    result = fused({"arrays": [anygfx.asarray(2, gpu), np.int8([1])], "n": 3})
    assert (result["pair"].low.item(), result["pair"].high.item(), result["rest"]) == (1, 2, [None, 0.5, 3])


def test_arguments_and_captured_arrays_are_read_and_written_at_each_call(gpu):
    weight, velocity, gradient = (anygfx.asarray(np.float32([1, 2]), gpu) for _ in range(3))

    @anygfx.fuse
    def step(weight, rate):
        before = weight.copy()
        velocity[...] = 0.5 * velocity + gradient * 2
        weight -= rate * velocity
        return before

    assert step(weight, 1.0).numpy().tolist() == [1, 2]
    gradient[...] = 0
    assert step(weight, 2.0).numpy().tolist() == [-1.5, -3]
    assert (weight.numpy().tolist(), velocity.numpy().tolist()) == ([-4, -8], [1.25, 2.5])


def test_streams_are_ordered(gpu):
    first, second = gpu.stream(), gpu.stream()
    x = anygfx.negative(anygfx.asarray(np.float32([1, 2]), gpu), stream=first)
    doubled = anygfx.fuse(lambda x: x + x)(x, stream=second)
    assert (x._memory.readers, doubled._memory.writer) == ((second,), second)
    assert doubled.numpy().tolist() == [-2, -4]


def increment(x, *_):
    x += 1


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x, _: x if x[0] > 0 else -x, TypeError, "anygfx.fuse doesn't know"),
        (lambda x, number: x * float(number), TypeError, "anygfx.fuse doesn't know"),
        (lambda x, number: anygfx.gemm(x[None], x[:, None], alpha=number), TypeError, "alpha depends on"),
        (lambda x, _: np.asarray(x), TypeError, "anygfx.fuse doesn't know"),
        (lambda x, _: x[x > 0], TypeError, "what a mask selects"),
        (lambda x, _: anygfx.unique_values(x), TypeError, "number of distinct values"),
        (lambda x, _: x.__dlpack__(), TypeError, "has no memory"),
        (lambda x, _: anygfx.reduce(x, "max", indices=True), TypeError, "several results"),
        (lambda x, _: anygfx.negative(x, out=np.ones(3, "f4")), TypeError, "out is ndarray"),
        (lambda x, _: increment(x.broadcast_to((2, 3))), ValueError, "share memory"),
        (lambda x, _: x + x[:2], ValueError, "do not broadcast"),
        (lambda x, _: x[anygfx.arange(4)], IndexError, "index 3 is out of bounds"),
        (lambda x, _: 2 ** -x.astype("i4"), ValueError, "no negative powers"),
        (lambda x, _: {1, 2}, TypeError, "can't take or return a set"),
    ],
)
def test_misuse(gpu, function, error, message):
    x = anygfx.asarray(np.ones(3, "f4"), gpu)
    with pytest.raises(error, match=message) as caught:
        anygfx.fuse(function)(x, 0.5)
    assert isinstance(caught.value, anygfx.Error)
    assert x.numpy().tolist() == [1, 1, 1]


def test_what_cannot_be_written_or_kept_is_refused(gpu):
    x, kept = anygfx.asarray(np.ones(3, "f4"), gpu), []
    with pytest.raises(ValueError, match="writes to array 1, which overlaps array 2"):
        anygfx.fuse(increment)(x, x[::-1])
    with pytest.raises(TypeError, match="on the host"):
        anygfx.fuse(increment)(np.ones(3), x)
    anygfx.fuse(kept.append)(x)
    with pytest.raises(TypeError, match="used afterwards"):
        kept[0] + 1


def test_the_maximum_of_halves_is_found_among_their_stored_copies(gpu):
    @anygfx.fuse
    def function(x):
        squares = x * x
        return squares, anygfx.argmax(squares)

    x = normal(100_000, dtype=np.float16)  # long enough for the search to take a second kernel
    assert function(anygfx.asarray(x, gpu))[1].numpy() == (x * x).argmax()


def test_views_follow_an_arrays_layout_and_not_that_of_what_was_written_to_it(gpu):
    def function(xp, x, y, row):
        xp.negative(y.T, out=x)
        x[1:].reshape(-1)[0] = 7
        xp.negative(row, out=y)
        y[1:][0] = 8

    expected = [normal(4, 4), normal(4, 4) + 1, normal(4)]
    arrays = [anygfx.asarray(array, gpu) for array in expected]
    function(np, *expected)
    anygfx.fuse(function)(anygfx, *arrays)
    for array, wanted in zip(arrays, expected, strict=True):
        np.testing.assert_array_equal(array.numpy(), wanted)
