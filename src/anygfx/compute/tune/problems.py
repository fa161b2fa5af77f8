"""The problems to tune, as the operations' declarations give them."""

from __future__ import annotations

import functools
import importlib
from dataclasses import dataclass

from anygfx._support.errors import BadValue
from anygfx.compute.ops.call import PROGRAMS
from anygfx.compute.ops.cases import Case, Trial
from anygfx.compute.ops.constants import OVERRIDE, Override, combinations
from anygfx.compute.ops.measure import Bench, Candidate, TuningProblem
from anygfx.compute.ops.opinfo import operations
from anygfx.compute.ops.plan import Plan
from anygfx.compute.runtime.backend import Chip
from anygfx.compute.runtime.device import Device
from anygfx.compute.verify.verify import cases_for, outcome_of


def problem_of(case: Case) -> TuningProblem | None:
    """None unless the case's operation declares a module for tuning."""
    module = _tuning_modules().get(case.operation)
    return importlib.import_module(module).problem_of(case) if module else None


@functools.cache  # a log asks for each of its lines
def _tuning_modules() -> dict[str, str]:
    return {op.name: op.tuning for op in operations() if isinstance(op.tuning, str)}


def problems_in(suite: str, device: Device) -> list[TuningProblem]:
    """The distinct problems among a suite's cases."""
    tunable = dict.fromkeys(op.suite for op in operations() if op.tuning)
    if suite not in tunable:
        raise BadValue(f"{suite} has nothing to tune; expected one of {', '.join(tunable)}")
    problems = []
    for number, case in enumerate(cases_for(device, [suite])):
        if problem := problem_of(case):
            problems.append(problem)
        else:  # only a run shows which constants a case reads
            for key, (_, operand) in _run(case.prepare(device), device, {}).planned.items():
                problems.append(_ConstantsProblem(suite, number, key, case.flops or operand.layout.size))
    return list({problem.key(): problem for problem in problems if problem.flops}.values())


def _run(trial: Trial, device: Device, candidates: dict[str, str]) -> Override:
    """Plans the trial anew with these candidates, and runs it. Its later runs reuse those plans."""
    PROGRAMS[device].clear()
    token = OVERRIDE.set(override := Override(candidates, {}))
    try:
        trial.run()
    finally:
        OVERRIDE.reset(token)
    return override


@dataclass(frozen=True)
class _ConstantsProblem(TuningProblem):
    suite: str
    number: int  # of the case, which can't be sent to the worker itself
    store_key: str
    work: int  # a case with no count of FLOP counts one for each element

    @property
    def flops(self) -> int:
        return self.work

    def key(self) -> str:
        return self.store_key

    describe = key

    def candidates(self, chip: Chip) -> list[Candidate]:
        _, *others = combinations(self.store_key.partition(";")[0])
        return [Candidate(name, 1, (place,)) for place, name in enumerate(others)]

    def plan(self, chip: Chip, candidate: str) -> Plan:
        return Plan(chip)  # only a run makes the plan, so nothing is compiled ahead

    def bench(self, device: Device) -> Bench:
        return _CaseBench(device, cases_for(device, [self.suite])[self.number], self.store_key)


class _CaseBench(Bench):
    """Runs the candidate that was checked last. The worker checks each one before it measures it."""

    def __init__(self, device: Device, case: Case, key: str) -> None:
        super().__init__(device, ())
        self._case, self._key = case, key

    def mistake_of(self, candidate: str) -> str | None:
        self._trial = self._case.prepare(self._device)
        self._plan, _ = _run(self._trial, self._device, {self._key: candidate}).planned[self._key]
        return "; ".join(outcome_of(self._case, self._trial).problems) or None

    def plan(self, candidate: str) -> Plan:
        return self._plan

    def run(self, candidate: str) -> None:
        self._trial.run()
