"""Whatever its words are, a kernel ends, is reported or can be stopped."""

import collections
import os
import random

import numpy as np
import pytest
from prove.engine.harness import Unwritten, assemble, fault_of, launch
from prove.engine.random_instructions import CHIPS, DATA_BYTES, PROLOGUE, instructions

from anygfx.prove.engine import Status, VirtualFault, VirtualGpu
from anygfx.prove.engine.library import Outcome
from anygfx.targets import TARGETS

FIRST_SEED, END_SEED = map(int, os.environ.get("ANYGFX_TEST_SEEDS", "0:1").split(":"))
KERNELS = 150


class Impatient(VirtualGpu):
    """Gives each wave two turns, as if Ctrl-C had come during the second."""

    def _run(self, packet_address):
        job, outcome = self._engine.anygfx_start(self._handle, packet_address, packet_address, 0), Outcome()
        for _ in range(2):
            self._engine.anygfx_run(job, 0)
        self._engine.anygfx_finish(job, outcome)
        return outcome


@pytest.mark.parametrize("seed", range(FIRST_SEED, END_SEED))
@pytest.mark.parametrize("chip", CHIPS)
def test_random_instructions_end_or_are_reported(chip, seed):
    generator = random.Random(f"{chip} {seed}")
    bodies = {
        f"k{number}": f"{PROLOGUE}\n.byte {', '.join(map(str, instructions(generator, chip, 3)))}"
        for number in range(KERNELS)
    }
    wave = generator.choice(TARGETS[chip].wave_sizes)
    code, endings = assemble(bodies, chip, wave, private_segment_fixed_size=32), collections.Counter()
    for strict in (False, True):
        gpu = Impatient(TARGETS[chip], strict=strict)
        for kernel in bodies:
            memory = np.zeros((3, DATA_BYTES), np.uint8)
            try:
                launch(gpu, code, memory[1], Unwritten(DATA_BYTES, np.uint8), kernel=kernel)
                endings[Status.DONE] += 1
            except VirtualFault as fault:
                assert fault.instruction or fault.status is Status.CANCELLED  # noqa: PT017
                endings[fault.status] += 1
            assert not memory[::2].any(), f"{kernel} wrote beside its array"
    assert endings[Status.DONE] > KERNELS // 10, "too few of these kernels run to test anything"
    assert {Status.MEMORY_FAULT, Status.ILLEGAL_INSTRUCTION} <= set(endings)


@pytest.mark.parametrize(
    "work",
    [
        ".rept 2000\nv_add_f32 v9, v9, v9\n.endr",
        ".rept 1000\nv_add_f32 v9, v9, v9\ns_branch 0\n.endr",
        ".rept 60\nv_wmma_f32_16x16x16_f16 v[16:23], v[24:31], v[32:39], v[16:23]\n.endr",
    ],
    ids=["long", "branching", "matrices"],
)
def test_a_turn_is_short_however_long_the_loop(work):
    count = "v_add_nc_u32 v6, 1, v6\nglobal_store_b32 v[2:3], v6, off"
    code = assemble({"k": f"{PROLOGUE}\n1:\n{count}\n{work}\ns_branch 1b"}, "gfx1103")
    rounds = np.zeros(64, np.uint32)
    fault = fault_of(launch, Impatient(TARGETS["gfx1103"]), code, rounds, np.uint64(0), block=1)
    assert fault.status is Status.CANCELLED
    assert 0 < rounds[0] < 100


def test_mode_bits_without_effect_are_dropped_so_that_translations_cannot_pile_up():
    body = "s_mov_b32 s2, -1\ns_setreg_b32 hwreg(HW_REG_MODE), s2\ns_getreg_b32 s2, hwreg(HW_REG_MODE)"
    code = assemble({"k": f"{PROLOGUE}\n{body}\nv_mov_b32 v6, s2\nflat_store_dword v[2:3], v6"}, "gfx906")
    mode = np.zeros(1, np.uint32)
    launch(VirtualGpu(TARGETS["gfx906"]), code, mode, np.uint64(0), block=1)
    assert mode[0] == 0x8003FF
