"""A few lines of assembly, and the registers that they start from."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Rows: TypeAlias = NDArray[np.uint32]  # by register, from FIRST_REGISTER, and then by lane

LANES = 256  # in several waves
FIRST_REGISTER = 4
REGISTER_GROUP = 16  # the kernel loads and stores so many at a time
FREE_SGPRS = range(8, 21)


@dataclass(frozen=True)
class Experiment:
    """The lines may change their VGPRs, `FREE_SGPRS`, VCC, SCC and the float mode, and touch no memory."""

    instruction: str
    lines: tuple[str, ...]
    fill: Callable[[np.random.Generator], Rows]
    """Gives the first registers' values. The others start as zeros."""
    condition: str = ""
    """What distinguishes this from other experiments on the same instruction."""
    registers: int = REGISTER_GROUP
    result: range = range(0)
    """The VGPRs that get floats of `result_type`. All else must agree bit for bit."""
    result_type: str = "none"
    ulps: int = 0
    absolute_error: float = 0
    crosses_lanes: bool = False

    def inputs(self) -> Rows:
        return self.fill(np.random.default_rng(zlib.crc32(self.instruction.encode())))


def span(file: str, first: int, count: int) -> str:
    return f"{file}[{first}:{first + count - 1}]" if count > 1 else f"{file}{first}"


def lane_mask(name: str, wave: int) -> str:
    """VCC or EXEC, as a wave of this size spells it."""
    return name if wave == 64 else f"{name}_lo"
