"""Runs a few lines of assembly on given register contents, for tests of single instructions."""

import numpy as np
from prove.engine.harness import assemble, gpu_for, launch

from anygfx.targets import TARGETS, Generation

FIRST = 4  # v4 is the first register that a test may use; s[8:31] are free too


class Workbench:
    """Each body becomes a kernel that loads `registers` VGPRs, runs the body, and stores them back.

    A body finds its work-item's number in v0, and the address of `memory` in s[6:7].
    """

    def __init__(self, chip, bodies, wave=None, registers=8, **directives):
        self.chip, self.registers = chip, registers
        self.wave = wave or TARGETS[chip].wave_sizes[0]
        self._kernels = {key: f"k{index}" for index, key in enumerate(bodies)}
        wrapped = {self._kernels[key]: self._wrap(body) for key, body in bodies.items()}
        self._code = assemble(wrapped, chip, self.wave, **directives)

    def run(self, key, rows, memory=None, strict=True):
        """`rows[n]` is v(4 + n) of each work-item. Returns the same registers afterwards."""
        records = np.zeros((len(rows[0]), self.registers), np.uint32)
        records[:, : len(rows)] = np.transpose(rows)
        pointer = np.uint64(0) if memory is None else memory
        gpu, kernel = gpu_for(self.chip, strict), self._kernels[key]
        self.counts = launch(gpu, self._code, records, pointer, kernel=kernel, block=len(records))
        return records.T

    def _wrap(self, body):
        mask, bits = ("vcc", 64) if self.wave == 64 else ("vcc_lo", 32)
        loads, stores = [], []
        for first in range(0, self.registers, 4):
            rows = f"v[{FIRST + first}:{FIRST + first + 3}]"
            address = f"v_mad_u64_u32 v[2:3], {mask}, v1, 1, s[4:5]"
            place = f"s_mov_b32 s2, {4 * self.registers}\nv_mul_lo_u32 v1, v0, s2\n"
            place += f"s_mov_b32 s2, {4 * first}\nv_mad_u32_u24 v1, v1, 1, s2\n{address}"
            loads.append(f"{place}\nflat_load_dwordx4 {rows}, v[2:3]")
            stores.append(f"{place}\nflat_store_dwordx4 v[2:3], {rows}")
        all_lanes = f"s_mov_b{bits} {mask.replace('vcc', 'exec')}, -1"
        limit = ["s_mov_b32 m0, -1"] * (TARGETS[self.chip].generation is Generation.GFX8)
        wait = "s_waitcnt 0"
        start = ["s_load_dwordx4 s[4:7], s[0:1], 0", wait, *limit, *loads, wait]
        return "\n".join([*start, body.replace(";", "\n"), all_lanes, wait, *stores])


def dwords(values):
    """The rows that hold an array of any type, low dwords first."""
    values = np.asarray(values)
    if values.itemsize == 8:
        return list(values.view(np.uint32).reshape(-1, 2).T)
    return [values.view(f"u{values.itemsize}").astype(np.uint32)]
