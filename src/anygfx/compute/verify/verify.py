"""Runs cases on a device and holds them against their references."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from anygfx._support.errors import BadValue, CompileError, KernelFault, LaunchError, LoadError
from anygfx.compute.ops.cases import Case, Trial
from anygfx.compute.ops.opinfo import operations, suite_named, suites
from anygfx.compute.runtime.device import Device

_MOST_THREADS = 8


@dataclass(frozen=True)
class Outcome:
    case: Case
    worst: float | None  # the largest error as a fraction of its bound; None if the case didn't finish
    problems: tuple[str, ...]

    @property
    def passed(self) -> bool:
        return not self.problems


def operations_named(names: Sequence[str]) -> list[str]:
    """The suites that `names` stand for, or all of them."""
    chosen = [suite_named(name) for name in names]
    if None in chosen:
        unknown = names[chosen.index(None)]
        raise BadValue(f"unknown operation {unknown!r}; expected one of {', '.join(suites())}")
    return [suite for suite in suites() if suite in chosen or not chosen]


def cases_for(device: Device, names: Sequence[str]) -> list[Case]:
    """The cases of the suites with these names."""
    chosen = [op for name in names for op in operations() if op.suite == name]
    return [case for op in chosen for case in op.cases_for(device.compute_units)]


def outcome_of(case: Case, trial: Trial) -> Outcome:
    """Checks a trial that has run once."""
    comparisons = list(trial.check())
    worst = max((comparison.worst for comparison in comparisons), default=0.0)
    return Outcome(case, worst, tuple(comparison.problem for comparison in comparisons if comparison.problem))


def run_case(case: Case, device: Device) -> Outcome:
    try:
        trial = case.prepare(device)
        trial.run()
        return outcome_of(case, trial)
    except (CompileError, LoadError, LaunchError, KernelFault) as error:
        return Outcome(case, None, (str(error),))


def run_cases(cases: Sequence[Case], device: Device) -> Iterator[Outcome]:
    """Several at once, since with a cold cache most of the time goes to the compiler."""
    pool = ThreadPoolExecutor(min((os.cpu_count() or 1) + 1, _MOST_THREADS))
    try:
        yield from pool.map(lambda case: run_case(case, device), cases)
    finally:
        pool.shutdown(cancel_futures=True)
