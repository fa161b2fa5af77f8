"""What only a real GPU shows."""

import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import anygfx

LARGE = 2**31 + 4099


@pytest.fixture
def roomy_gpu(real_gpu):
    if real_gpu.memory_info().free_bytes < 24 << 30:
        pytest.skip("needs 24 GiB of GPU memory")
    yield real_gpu
    real_gpu.release_pooled_memory()


def test_reductions_past_32_bit_indices(roomy_gpu):
    x = anygfx.full(LARGE, 1, np.int8, device=roomy_gpu)
    x[LARGE - 7] = 100
    assert anygfx.sum(x).item() == LARGE + 99
    assert anygfx.argmax(x).item() == LARGE - 7
    assert anygfx.argmax(x[::-1]).item() == 6


def test_gemm_past_32_bit_indices(roomy_gpu):
    a = anygfx.full((2**25 + 3, 64), 1, np.float16, device=roomy_gpu)
    a[-1] = np.arange(64)
    product = a @ anygfx.asarray(np.eye(64, dtype=np.float16)[::-1], roomy_gpu)
    np.testing.assert_array_equal(product[-1].numpy(), np.arange(64)[::-1])
    assert anygfx.sum(product[:-1], dtype=np.float64).item() == (2**25 + 2) * 64


def test_batch_norm_past_32_bit_indices(roomy_gpu):
    x = anygfx.full((2**10 + 2, 2, 2**20), 1, np.float16, device=roomy_gpu)
    x[len(x) // 2 :] = 3
    y = anygfx.batch_norm(x, None, None, training=True)
    assert (anygfx.max(y[: len(x) // 2]).item(), anygfx.min(y[len(x) // 2 :]).item()) == (-1, 1)


def test_freed_memory_is_reused(real_gpu):
    real_gpu.release_pooled_memory()
    for _ in range(100):
        anygfx.empty(1 << 20, device=real_gpu)
    assert real_gpu.memory_info().pooled_bytes == 4 << 20


def test_a_repeated_call_reuses_only_what_was_freed(real_gpu):
    x = anygfx.full(1 << 20, 1, np.float32, device=real_gpu)
    real_gpu.release_pooled_memory()
    kept = []
    for step in range(4):
        anygfx.negative(x)
        kept.append(x * step)
    assert [anygfx.max(each).item() for each in kept] == [0, 1, 2, 3]
    real_gpu.release_pooled_memory()
    for _ in range(100):
        anygfx.negative(x)
    assert real_gpu.memory_info().pooled_bytes == 4 << 20


@pytest.mark.parametrize("current", ["none", "ours", "another"])
def test_a_launch_leaves_the_cuda_context_as_it_was(real_gpu, current):
    if real_gpu.target:
        pytest.skip("only CUDA has contexts")
    from cuda.bindings import driver

    x = anygfx.asarray(np.arange(5, dtype="f4"), real_gpu)
    _, chip = driver.cuDeviceGet(x.__dlpack_device__()[1])

    def in_a_new_thread():
        if current == "ours":
            driver.cuCtxSetCurrent(driver.cuDevicePrimaryCtxRetain(chip)[1])
        if current == "another":
            driver.cuCtxCreate(None, 0, chip)
        before = driver.cuCtxGetCurrent()[1]
        assert bool(int(before)) == (current != "none")
        assert anygfx.sum(x).item() == 10
        assert int(driver.cuCtxGetCurrent()[1]) == int(before)
        if current == "another":
            driver.cuCtxDestroy(before)

    with ThreadPoolExecutor(1) as thread:
        thread.submit(in_a_new_thread).result()


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_other_libraries_share_memory(real_gpu, library):
    other = pytest.importorskip(library)
    ours = anygfx.asarray(np.arange(12, dtype="f4").reshape(3, 4), real_gpu)
    theirs = other.from_dlpack(ours.T)
    theirs *= 2
    assert anygfx.sum(ours).item() == 132
    anygfx.from_dlpack(theirs[1:])[...] = 0
    assert float(theirs.sum()) == 24


def test_a_tensor_made_on_another_stream_is_waited_for(real_gpu):
    torch = pytest.importorskip("torch")
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros(1000, device="cuda")
        torch.cuda._sleep(200_000_000)
        x += 1
        assert anygfx.sum(x).item() == 1000


def start(gpu, body):
    program = f"""
import anygfx, numpy as np
gpu = anygfx.device({str(gpu)!r})
kernel = gpu.compile("__global__ void k(volatile int* x) {{ {body} }}").kernel("k")
flag = anygfx.zeros(1, np.int32, device=gpu)
kernel(1, 1, flag)
print(flush=True)
gpu.synchronize()
"""
    return subprocess.Popen(
        [sys.executable, "-c", program], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def test_a_fault_says_that_the_gpu_is_lost(real_gpu):
    if real_gpu.target:
        pytest.skip("ROCm's runtime ends the process on a fault, with its own message")
    errors = start(real_gpu, "x[1ll << 40] = 1;").communicate(timeout=60)[1]
    assert "KernelFault" in errors
    assert "unusable until the process restarts" in errors


def test_ctrl_c_interrupts_a_wait(real_gpu):
    process = start(real_gpu, "for (int i = 0; i < 50000000 && !*x; ++i) {}")
    process.stdout.readline()
    time.sleep(0.3)
    process.send_signal(signal.SIGINT)
    assert "cannot stop a kernel" in process.communicate(timeout=120)[1]
