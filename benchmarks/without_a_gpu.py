"""Costs that show on any machine: python benchmarks/without_a_gpu.py

These are the host's times. They say nothing about a card.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

import numpy as np

import anygfx

VERIFIED = ("gfx906", "gfx1031", "gfx1103", "gfx1030 --wave 64")


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def emulated_sgemm() -> None:
    a, b = np.random.default_rng(0).standard_normal((2, 1024, 1024), np.float32)
    ours_a, ours_b = (anygfx.asarray(each, "virtual:gfx1031") for each in (a, b))
    np.testing.assert_allclose((ours_a @ ours_b).numpy(), a @ b, atol=1e-3)
    ours = min(seconds(lambda: ours_a @ ours_b) for _ in range(10))
    numpy = min(seconds(lambda: a @ b) for _ in range(10))
    print(f"SGEMM 1024^3, virtual gfx1031: {ours * 1e3:.0f} ms, {ours / numpy:.1f} times NumPy's")


def importing() -> None:
    """With the first use of a name, which is when the package's modules are loaded."""
    program = "import numpy, time; now = time.perf_counter; t = now(); from anygfx import *; print(now() - t)"
    with tempfile.TemporaryDirectory() as bytecode:  # which the first run fills, as pip would
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": bytecode}
        times = [
            float(subprocess.check_output([sys.executable, "-c", program], env=environment)) for _ in range(9)
        ]
    print(f"import anygfx, after NumPy: {statistics.median(times) * 1e3:.0f} ms")


def cold_starts() -> None:
    with tempfile.TemporaryDirectory() as cache:

        def python(*words: str) -> float:
            environment = os.environ | {"ANYGFX_CACHE_DIR": cache}
            command = [sys.executable, *words]
            return seconds(lambda: subprocess.run(command, env=environment, capture_output=True, check=True))

        taken = python("-c", "import anygfx; anygfx.device('virtual')")
        print(f"building the engine: {taken:.0f} s")
        for gpu in VERIFIED:
            taken = python("-m", "anygfx", "verify", "--strict", "--gpu", *gpu.split())
            print(f"verify --strict --gpu {gpu}, cold kernel cache: {taken:.0f} s")


if __name__ == "__main__":
    emulated_sgemm()
    importing()
    cold_starts()
