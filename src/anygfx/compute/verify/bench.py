"""Checks one case, and measures it: by time on a real GPU, by counts on a virtual one."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from anygfx.compute.runtime.device import Device
from anygfx.compute.runtime.timing import gpu_seconds
from anygfx.compute.verify.cases.base import Case, Trial
from anygfx.compute.verify.lines import Line
from anygfx.compute.verify.verify import Outcome, judge

if TYPE_CHECKING:
    from anygfx.prove.engine import Counts

STEPS = ("making the data", "compiling and running", "checking the result", "measuring")
_FIRST_PROBE_WORK = 1 << 22
_PROBE_GROWTH = 8
_TELLING_SECONDS = 0.25  # a shorter probe is mostly overhead


@dataclass(frozen=True)
class Measurement:
    outcome: Outcome
    seconds: float | None = None  # of one call on a real GPU, if the result is right
    counts: Counts | None = None  # of one call on a virtual GPU


def measure(case: Case, device: Device, iterations: int, step: Callable[[str], None]) -> Measurement:
    """`step` hears of each of STEPS as it starts."""
    making, running, checking, measuring = STEPS
    step(making)
    trial = case.prepare(device)
    step(running)
    before = device.counts
    trial.run()
    after = device.counts
    step(checking)
    outcome = judge(case, trial)
    step(measuring)
    if before is not None and after is not None:
        return Measurement(outcome, counts=after - before)
    return Measurement(outcome, gpu_seconds(trial.run, device, iterations) if outcome.passed else None)


def emulation_seconds(line: Line, device: Device) -> float:
    """About how long a virtual GPU would take, from its time on ever larger parts of the problem."""
    work = _FIRST_PROBE_WORK
    while work < line.work:
        part = line.within(work)
        seconds = sum(_second_run_seconds(case.prepare(device)) for case in part.cases)
        work *= _PROBE_GROWTH
        if seconds > _TELLING_SECONDS or work >= line.work:
            return seconds * line.work / part.work
    return 0.0


def _second_run_seconds(trial: Trial) -> float:
    trial.run()  # compiles
    start = time.perf_counter()
    trial.run()
    return time.perf_counter() - start
