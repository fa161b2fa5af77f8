"""Checks one case, and measures it: by time on a real GPU, by counts on a virtual one."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from anygfx._support.errors import BadValue
from anygfx._support.wording import printable, sized
from anygfx.compute.ops.cases import Case, Trial
from anygfx.compute.runtime.device import Device
from anygfx.compute.runtime.timing import gpu_seconds
from anygfx.compute.verify.lines import Line
from anygfx.compute.verify.verify import Outcome, outcome_of

if TYPE_CHECKING:
    from anygfx.prove.engine import Counts

STEPS = ("making the data", "compiling and running", "checking the result", "measuring")
_FIRST_PROBE_WORK = 1 << 22
_PROBE_GROWTH = 8
_TIME_LIMIT_SECONDS = 60
_LEAST_PROBE_SECONDS = 0.25  # a shorter probe is mostly overhead


@dataclass(frozen=True)
class Measurement:
    outcome: Outcome
    seconds: float | None = None  # of one call on a real GPU, if the result is right
    counts: Counts | None = None  # of one call on a virtual GPU


def measure(case: Case, device: Device, iterations: int, step: Callable[[str], None]) -> Measurement:
    """Calls `step` with each of STEPS as it starts."""
    making, running, checking, measuring = STEPS
    step(making)
    trial = case.prepare(device)
    step(running)
    before = device.counts
    trial.run()
    after = device.counts
    step(checking)
    outcome = outcome_of(case, trial)
    step(measuring)
    if before is not None and after is not None:
        return Measurement(outcome, counts=after - before)
    return Measurement(outcome, gpu_seconds(trial.run, device, iterations) if outcome.passed else None)


def require_feasible(line: Line, device: Device, force: bool, say: Callable[[str], None]) -> None:
    """Refuses a problem that doesn't fit the device, or, unless forced, would take too long to emulate."""
    if device.is_virtual and not force:
        # The estimate runs parts of the problem, and some sizes can't be made smaller.
        _require_memory(line.within(1).least_bytes + line.gap_bytes, device)
        say("estimating the time to emulate it")
        if (seconds := emulation_seconds(line, device)) > _TIME_LIMIT_SECONDS:
            smaller = line.within(line.work * _TIME_LIMIT_SECONDS / 4 / seconds)
            raise BadValue(
                f"this is too large to emulate in a minute: it would take about {seconds / 60:,.0f} min. "
                f"Add --force to run it anyway, or try it smaller:\n  {printable(str(smaller))}"
            )
    _require_memory(line.least_bytes + line.gap_bytes, device)


def _require_memory(nbytes: int, device: Device) -> None:
    if nbytes > (total := device.memory_info().total_bytes):
        raise BadValue(f"the operands take at least {sized(nbytes)}, and {device} has {sized(total)}")


def emulation_seconds(line: Line, device: Device) -> float:
    """About how long a virtual GPU would take, from its time on ever larger parts of the problem."""
    work = _FIRST_PROBE_WORK
    while work < line.work:
        part = line.within(work)
        seconds = sum(_second_run_seconds(case.prepare(device)) for case in part.cases)
        work *= _PROBE_GROWTH
        if seconds > _LEAST_PROBE_SECONDS or work >= line.work:
            return seconds * line.work / part.work
    return 0.0


def _second_run_seconds(trial: Trial) -> float:
    trial.run()  # compiles
    start = time.perf_counter()
    trial.run()
    return time.perf_counter() - start
