"""anygfx.fft follows numpy.fft. `anygfx verify` covers its arithmetic."""

import subprocess
import sys

import numpy as np
import pytest

import anygfx


def signal(*shape, dtype=np.complex64):
    real, imaginary = np.random.default_rng(0).normal(0, 5, (2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def close(ours, theirs):
    tolerance = 100 * np.finfo(theirs.dtype).eps * np.abs(theirs).max(initial=0)
    np.testing.assert_allclose(ours.numpy(), theirs, rtol=0, atol=tolerance, strict=True)


@pytest.mark.parametrize("norm", [None, "backward", "ortho", "forward"])
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "fft2", "ifft2"])
def test_norm(gpu, name, norm):
    x = signal(4, 6, dtype=np.float32 if name == "rfft" else np.complex64)
    close(getattr(anygfx.fft, name)(anygfx.asarray(x, gpu), norm=norm), getattr(np.fft, name)(x, norm=norm))


@pytest.mark.parametrize(
    ("name", "dtype", "arguments"),
    [
        ("fft", np.complex64, (1,)),
        ("fft", np.int16, (9, 0)),
        ("ifft", np.float16, (4, -2)),
        ("rfft", np.bool_, (10,)),
        ("rfft", np.float32, (2,)),
        ("rfft", np.float64, (37, 1)),
        ("irfft", np.complex64, (5,)),
        ("irfft", np.float64, (16, 0)),
        ("irfft", np.complex64, (74,)),
        ("fft2", np.float32, ((-1, 2), (2, 0))),
        ("ifft2", np.complex128, ((4, 6), (1, 1))),
    ],
)
def test_lengths_axes_and_types(gpu, name, dtype, arguments):
    x = signal(3, 5, 7, dtype=dtype)
    close(getattr(anygfx.fft, name)(anygfx.asarray(x, gpu), *arguments), getattr(np.fft, name)(x, *arguments))


def test_empty_arrays(gpu):
    none = anygfx.zeros((0, 8), np.complex64, device=gpu)
    close(anygfx.fft.fft(none), np.zeros((0, 8), np.complex64))
    close(anygfx.fft.irfft(none), np.zeros((0, 14), np.float32))
    close(anygfx.fft.fft(none, 3, 0), np.zeros((3, 8), np.complex64))


def test_out_may_be_the_input_or_overlap_it(gpu):
    x = signal(4, 6)
    on_gpu = anygfx.asarray(x, gpu)
    assert anygfx.fft.fft2(on_gpu, out=on_gpu) is on_gpu
    close(on_gpu, np.fft.fft2(x))
    on_gpu = anygfx.asarray(x, gpu)
    close(anygfx.fft.fft(on_gpu[:-1], out=on_gpu[1:]), np.fft.fft(x[:-1]))


def test_a_nan_stays_in_its_own_signal(gpu):
    x = signal(4, 6)
    x[2, 3] = np.nan
    spoiled = np.isnan(anygfx.fft.fft(anygfx.asarray(x, gpu)).numpy())
    np.testing.assert_array_equal(spoiled, np.isnan(np.fft.fft(x)))


def test_the_same_bits_on_every_run_and_stream(gpu):
    x = anygfx.asarray(signal(5, 101), gpu)
    results = {
        anygfx.fft.fft(x, stream=each).numpy().tobytes() for each in (gpu.stream(), None, gpu.stream())
    }
    assert len(results) == 1


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: anygfx.fft.fft(x, 0), ValueError, "n is 0"),
        (lambda x: anygfx.fft.fft(x, 4.0), TypeError, "n must be an integer"),
        (lambda x: anygfx.fft.fft(x, axis=2), IndexError, "axis 2"),
        (lambda x: anygfx.fft.fft(x, axis=None), TypeError, "axis must be an integer"),
        (lambda x: anygfx.fft.fft(x[0, 0]), IndexError, "axis -1"),
        (lambda x: anygfx.fft.fft(x[:, :0]), ValueError, "at least 1 along axis 1"),
        (lambda x: anygfx.fft.fft(x, norm="unit"), ValueError, "norm is 'unit'"),
        (lambda x: anygfx.fft.fft(x, 5, out=x), ValueError, r"out has shape \(4, 6\); expected \(4, 5\)"),
        (lambda x: anygfx.fft.fft(x, 2**60), ValueError, "expected at most 2"),
        (lambda x: anygfx.fft.fft(x, 2**31 - 1), ValueError, "has a large prime factor"),
        (lambda x: anygfx.fft.fft(None), TypeError, "a is None"),
        (lambda x: anygfx.fft.rfft(x), TypeError, "expected a real type"),
        (lambda x: anygfx.fft.irfft(x[:, :1]), ValueError, "at least 2 along axis 1"),
        (lambda x: anygfx.fft.irfft(x, 6, out=x), TypeError, "out has dtype complex64; expected float32"),
        (lambda x: anygfx.fft.fft2(x[0]), IndexError, "axis -2"),
        (lambda x: anygfx.fft.fft2(x, (4,)), ValueError, r"s is \(4,\)"),
        (lambda x: anygfx.fft.ifft2(x, (4, 0)), ValueError, r"s is \(4, 0\)"),
    ],
)
def test_bad_arguments(gpu, call, error, message):
    x = anygfx.asarray(signal(4, 6), gpu)
    before = gpu.counts
    with pytest.raises(error, match=message) as raised:
        call(x)
    assert isinstance(raised.value, anygfx.Error)
    assert gpu.counts == before


def test_a_plain_import_gives_both_modules_without_scipy():
    script = "import sys, anygfx; print(anygfx.fft.__name__, anygfx.sparse.__name__, 'scipy' in sys.modules)"
    printed = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert printed.split() == ["anygfx.fft", "anygfx.sparse", "False"]


@pytest.mark.parametrize("shape", [(2**21 + 3, 1024), (1, 2**31 + 2**28)])
def test_past_two_billion_elements(real_gpu, shape):
    if real_gpu.memory_info().free_bytes < 70e9:
        pytest.skip("needs 70 GB")
    length = shape[1]
    x = anygfx.zeros(shape, np.complex64, device=real_gpu)
    x[-1, -3] = 1
    anygfx.fft.fft(x, out=x)
    step = 1 + length // 1001
    close(x[-1, ::step], np.exp(6j * np.pi * np.arange(0, length, step) / length).astype(np.complex64))
    assert not x[:-1:997, 5].numpy().any()
    del x
    real_gpu.release_pooled_memory()
