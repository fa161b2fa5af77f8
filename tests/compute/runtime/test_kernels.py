"""Compiling and launching a user's own kernels."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import anygfx

SAXPY = """
__global__ void saxpy(float* y, const float* x, float a, int count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) y[i] += a * x[i];
}
"""


@pytest.fixture
def saxpy(gpu):
    return gpu.compile(SAXPY).kernel("saxpy")


def test_a_kernel_runs(gpu, saxpy):
    x, y = anygfx.asarray(np.arange(100, dtype="f4"), gpu), anygfx.full(100, 1, "f4", device=gpu)
    saxpy(2, 64, y, x, np.float32(2), np.int32(100))
    np.testing.assert_array_equal(y.numpy(), 1 + 2 * np.arange(100))


def test_grids_in_three_dimensions_and_dynamic_lds(gpu):
    source = """
    extern "C" __global__ void mirror(int* out) {
      extern __shared__ int lds[];
      int own = threadIdx.y * blockDim.x + threadIdx.x, count = blockDim.x * blockDim.y;
      int group = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
      lds[own] = group * count + own;
      __syncthreads();
      out[group * count + own] = lds[count - 1 - own];
    }"""
    out = anygfx.empty((24, 80), np.int32, device=gpu)
    gpu.load(gpu.compile(source).code_object).kernel("mirror")((2, 3, 4), (16, 5), out, shared_bytes=320)
    np.testing.assert_array_equal(out.numpy(), np.arange(24 * 80).reshape(24, 80)[:, ::-1])


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({4: 2.0}, TypeError, "argument 3 of .* is a float, which has no fixed size"),
        ({5: np.int64(1)}, TypeError, "argument 4 of .* expects a value of 4 bytes"),
        ({2: np.zeros(4, "f4")}, TypeError, "argument 1 of .* is a NumPy array"),
        ({1: 2048}, ValueError, "block has 2048 threads"),
        ({0: (1, 70000)}, ValueError, "grid is"),
        ({0: -1}, ValueError, "grid is -1"),
        ({6: np.int32(0)}, TypeError, "takes 4 arguments, not 5"),
    ],
)
def test_bad_launches(gpu, saxpy, changes, error, message):
    x = anygfx.zeros(4, device=gpu)
    arguments = dict(enumerate([1, 4, x, x, np.float32(1), np.int32(4)])) | changes
    with pytest.raises(error, match=message):
        saxpy(*arguments.values())


def test_an_absent_kernel_is_named_beside_the_others(gpu):
    with pytest.raises(ValueError, match=r"no kernel is named 'daxpy'.*saxpy"):
        gpu.compile(SAXPY).kernel("daxpy")


def test_bytes_that_are_no_code_object_are_refused(gpu):
    with pytest.raises(anygfx.Error):
        gpu.load(b"\x7fELF" + bytes(100))


def test_running_out_of_memory_leaves_the_device_usable(gpu):
    with pytest.raises(MemoryError, match=r"out of memory.*still usable"):
        anygfx.empty(2**44, device=gpu)
    assert anygfx.sum(anygfx.full(5, 2.0, device=gpu)).item() == 10


def test_work_follows_an_array_from_stream_to_stream(gpu):
    first, second = gpu.stream(), gpu.stream()
    side = 64 if gpu.is_virtual else 2048
    x = anygfx.full((side, side), 1, "f4", device=gpu)
    start = first.record()
    totals = [anygfx.sum(anygfx.matmul(x, x, stream=first), 0, stream=second) for _ in range(4)]
    end = second.record()
    assert end.seconds_since(start) > 0
    assert end.done
    for total in totals:
        np.testing.assert_array_equal(total.numpy(), np.full(side, side * side))


def test_threads_share_a_device(gpu):
    def total(value):
        return [anygfx.sum(anygfx.full(5000, value, "f4", device=gpu)).item() for _ in range(10)]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(total, range(8))) == [[5000 * value] * 10 for value in range(8)]


def test_dropped_arrays_give_their_memory_back(virtual_gpu):
    before = virtual_gpu.memory_info().free_bytes
    kept = anygfx.empty(1 << 20, device=virtual_gpu)[5:]
    assert virtual_gpu.memory_info().free_bytes <= before - (3 << 20)
    del kept
    assert virtual_gpu.memory_info().free_bytes >= before


@pytest.mark.parametrize(
    ("spec", "options", "message"),
    [
        ("metal:0", {}, "is not known"),
        ("cuda:first", {}, "expected a number"),
        ("cuda:0", {"strict": True}, "strict needs a virtual GPU"),
        ("virtual:gfx1031", {"wave": 16}, "wave must be 32 or 64"),
        ("virtual:gfx1031", {"compiler": "gcc"}, "compiler is 'gcc'"),
    ],
)
def test_bad_devices(spec, options, message):
    with pytest.raises(ValueError, match=message):
        anygfx.device(spec, **options)


@pytest.mark.usefixtures("virtual_gpu")
def test_one_device_has_one_object(monkeypatch):
    monkeypatch.setenv("ANYGFX_DEVICE", "virtual:RX 6700 XT")
    assert anygfx.device() is anygfx.device("Virtual:10.3.1", wave=32)
    assert anygfx.device() is not anygfx.device(wave=64)
