"""Checks one case, and measures it: by time on a real GPU, by counts on a virtual one."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from anygfx.runtime.device import Device
from anygfx.tuning.cases.base import Case
from anygfx.tuning.lines import Line
from anygfx.tuning.verify import Outcome, judge

if TYPE_CHECKING:
    from anygfx.virtual import Counts

STEPS = ("making the data", "compiling and running", "checking the result", "measuring")
_ROUNDS = 5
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


def gpu_seconds(call: Callable[[], object], device: Device, iterations: int) -> float:
    """The median over a few rounds of the mean time of `iterations` calls."""
    stream, iterations = device.default_stream, max(iterations, 1)

    def one_round() -> float:
        call()  # keeps the GPU busy while the timed calls are queued
        start = stream.record()
        for _ in range(iterations):
            call()
        return stream.record().seconds_since(start) / iterations

    return statistics.median(one_round() for _ in range(_ROUNDS))


def emulation_seconds(line: Line, device: Device) -> float:
    """About how long a virtual GPU would take, from its time on ever larger parts of the problem."""
    work = _FIRST_PROBE_WORK
    while work < line.work:
        part = line.within(work)
        trial = part.case.prepare(device)
        trial.run()  # compiles
        start = time.perf_counter()
        trial.run()
        seconds = time.perf_counter() - start
        work *= _PROBE_GROWTH
        if seconds > _TELLING_SECONDS or work >= line.work:
            return seconds * line.work / part.work
    return 0.0
