"""One C source, compiled for the host and for each generation, must give the same bits.

The host's CPU and the compiler are the oracle, so this evidence owes nothing to the engine's authors.
For a longer hunt, set ANYGFX_TEST_SEEDS to a range such as 100:200. A seed that fails may have found a
bug in the compiler, so read the disassembly first: in seed 27, clang 22 drops the mask of a 24-bit product.
"""

import ctypes
import functools
import os
import tempfile
from pathlib import Path

import numpy as np
import pytest
from prove.engine.harness import run
from prove.engine.random_programs import ON_GPU, ON_HOST, PRELUDE, WORK_ITEMS, Program, inputs

from anygfx.compiler.zig import run_zig

CHIPS = [
    ("gfx803", 64),
    ("gfx900", 64),
    ("gfx906", 64),
    ("gfx90a", 64),
    ("gfx942", 64),
    ("gfx1010", 32),
    ("gfx1031", 32),
    ("gfx1030", 64),
    ("gfx1103", 32),
    ("gfx1100", 64),
    ("gfx1151", 32),
    ("gfx1201", 32),
]
SEEDS = range(*map(int, os.environ.get("ANYGFX_TEST_SEEDS", "0:2").split(":")))


@functools.cache
def host_results(seed):
    program = Program(seed)
    data, results = inputs(seed), np.zeros((len(program.outputs), WORK_ITEMS), np.uint64)
    with tempfile.TemporaryDirectory() as folder:
        source, code, library = (str(Path(folder, f"p{seed}.{end}")) for end in ("cpp", "o", "so"))
        Path(source).write_text(PRELUDE + program.function("program") + ON_HOST)
        run_zig("clang", "-c", "-O0", "-fPIC", "-fwrapv", "-w", "-fno-exceptions", source, "-o", code)
        run_zig("cc", "-shared", "-O2", code, "-lm", "-o", library)
        ctypes.CDLL(library).k(data.ctypes, results.ctypes)
    return program, data, results


@pytest.mark.sampled
@pytest.mark.parametrize(("chip", "wave"), CHIPS)
@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program_gives_the_hosts_results(seed, chip, wave):
    program, data, expected = host_results(seed)
    source = PRELUDE + program.function("program") + ON_GPU
    assert len(np.unique(expected)) > 500, "the program computes too little to prove anything"
    for strict in (False, True):
        results = np.zeros_like(expected)
        run(source, chip, data, results, wave=wave, strict=strict, grid=2)
        for statement, got, wanted in zip(program.outputs, results, expected, strict=True):
            wrong = np.flatnonzero(got != wanted)
            assert not wrong.size, (
                f"{statement}\nitem {wrong[0]}: {got[wrong[0]]:#x}, not {wanted[wrong[0]]:#x}"
            )
