"""From its second time on, a program is run by C."""

import gc
import os
import subprocess
import sys

import numpy as np
import pytest

import anygfx
from anygfx.compute.runtime.device import allocator_of
from anygfx.compute.runtime.native.program import program_library

TIMES = range(3)


@pytest.fixture
def allocator(gpu, monkeypatch):
    """One that keeps blocks, as a card's does."""
    if not program_library():
        pytest.skip("the C for repeated calls is not in use")
    monkeypatch.setattr(allocator_of(gpu), "_pooling", True)
    gc.collect()
    yield allocator_of(gpu)
    gc.collect()
    gpu.release_pooled_memory()


def test_results_and_temporaries_return_to_the_pool(gpu, allocator):
    host = np.arange(60_000, dtype=np.float32).reshape(2, -1) % 7
    used, reserved = allocator.usage.used, None
    x = anygfx.asarray(host, gpu)
    for factor in (1.0, 2.0, 3.0, 4.0):
        assert anygfx.sum(x[:, 5:] * factor, 1).numpy().tolist() == (host[:, 5:] * factor).sum(1).tolist()
        reserved = reserved or allocator.reserved_bytes
        assert allocator.reserved_bytes == reserved
    del x
    assert allocator.usage.used == used


def test_a_block_waits_for_the_stream_that_wrote_it_last(gpu, allocator):
    x, stream = anygfx.ones(9000, dtype="float32", device=gpu), gpu.stream()
    for _ in TIMES:
        y = x + x
        anygfx.add(x, x, out=y, stream=stream)
        address, (_, idle, _) = y._address, allocator.pool_of(36_000)
        del y
        assert idle[id(stream)][-1][0] == address
        anygfx.add(x, x)  # leaves a block on the default stream
    assert anygfx.add(x, x, stream=stream).numpy()[-1] == 2


@pytest.mark.parametrize("cause", ["asked", "no compiler"])
def test_python_does_it_all_without_the_c(virtual_gpu, cause):
    program = """
import anygfx, anygfx.compute.runtime.native.library as library
def fail(*_): raise anygfx.CompileError("no compiler")
library.library_path = fail
x = anygfx.ones(3, device=anygfx.device("virtual:gfx1031"))
print([(x + step).numpy().tolist() for step in (1.0, 2.0, 3.0)][-1])
"""
    environment = os.environ | {"ANYGFX_PURE_PYTHON": "1" if cause == "asked" else ""}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert done.stdout == "[4.0, 4.0, 4.0]\n", done.stderr
    assert done.stderr.count("more time") == (cause == "no compiler")
