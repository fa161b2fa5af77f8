"""Runs cases on a device and holds them against their references."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from anygfx._support.errors import BadValue, CompileError, KernelFault, LaunchError, LoadError
from anygfx.compute.runtime.device import Device
from anygfx.compute.verify.cases.base import Case, Trial
from anygfx.compute.verify.suite import SUITES

_ALIASES = {
    "matmul": "gemm",
    **dict.fromkeys(("convolution", "conv1d", "conv2d", "conv3d"), "conv"),
    **dict.fromkeys(("bnorm", "batchnorm"), "batch_norm"),
    **dict.fromkeys(("sum", "prod", "mean", "min", "max", "argmin", "argmax"), "reduce"),
    **dict.fromkeys(("add", "subtract", "multiply", "divide", "where", "astype"), "elementwise"),
    **dict.fromkeys(("cumulative_sum", "cumsum"), "scan"),
    **dict.fromkeys(("gather", "take_along_axis", "scatter_add"), "take"),
    "argsort": "sort",
    **dict.fromkeys(("ifft", "rfft", "irfft", "fft2", "ifft2"), "fft"),
    **dict.fromkeys(("csr", "spmv", "spmm"), "sparse"),
}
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
    chosen = [_ALIASES.get(key, key) for key in (name.lower().replace("-", "_") for name in names)]
    for name, suite in zip(names, chosen, strict=True):
        if suite not in SUITES:
            raise BadValue(f"unknown operation {name!r}; expected one of {', '.join(SUITES)}")
    return [suite for suite in SUITES if suite in chosen or not chosen]


def cases_for(device: Device, operations: Sequence[str]) -> list[Case]:
    return [case for name in operations for case in SUITES[name](device.compute_units)]


def judge(case: Case, trial: Trial) -> Outcome:
    """For a trial that has run once."""
    comparisons = list(trial.check())
    worst = max((each.worst for each in comparisons), default=0.0)
    return Outcome(case, worst, tuple(each.problem for each in comparisons if each.problem))


def run_case(case: Case, device: Device) -> Outcome:
    try:
        trial = case.prepare(device)
        trial.run()
        return judge(case, trial)
    except (CompileError, LoadError, LaunchError, KernelFault) as error:
        return Outcome(case, None, (str(error),))


def run_cases(cases: Sequence[Case], device: Device) -> Iterator[Outcome]:
    """Several at once, since with a cold cache most of the time goes to the compiler."""
    pool = ThreadPoolExecutor(min((os.cpu_count() or 1) + 1, _MOST_THREADS))
    try:
        yield from pool.map(lambda case: run_case(case, device), cases)
    finally:
        pool.shutdown(cancel_futures=True)
