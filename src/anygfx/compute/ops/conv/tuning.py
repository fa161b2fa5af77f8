"""A convolution to tune, whose candidates are the solvers' configurations."""

from __future__ import annotations

from dataclasses import dataclass, replace

from anygfx.compute.ops.conv import choosing
from anygfx.compute.ops.conv.arguments import PROBLEMS, Settings
from anygfx.compute.ops.conv.bench import ConvBench, solver_for
from anygfx.compute.ops.conv.cases import ConvCase
from anygfx.compute.ops.conv.problem import Convolution
from anygfx.compute.ops.conv.solvers import SOLVERS
from anygfx.compute.ops.measure import ANY_CHIP, Bench, Candidate, TuningProblem
from anygfx.compute.ops.plan import Plan
from anygfx.compute.runtime.backend import Chip
from anygfx.compute.runtime.device import Device, chip_of


def problem_of(case: ConvCase) -> ConvProblem:
    return ConvProblem(replace(case, solver=None, has_bias=False))


@dataclass(frozen=True)
class ConvProblem(TuningProblem):
    case: ConvCase

    @property
    def flops(self) -> int:
        return self.case.flops

    def describe(self) -> str:
        return f"conv {self.case.describe()}"

    def _conv(self, plan: Plan) -> Convolution:
        case = self.case
        storages = ((case.x, case.x_shape), (case.weight, case.weight_shape), (case.y, case.y_shape))
        x, weight, y = (plan.operand(storage.layout(shape, case.dtype)) for storage, shape in storages)
        settings = Settings.of(*case.geometry, None, None)
        forward: Convolution = PROBLEMS["forward"](plan, x, weight, None, y, None, settings)
        return replace(forward, direction=case.direction)

    def key(self) -> str:
        return self._conv(Plan(ANY_CHIP)).key()

    def candidates(self, chip: Chip) -> list[Candidate]:
        conv = self._conv(Plan(chip))
        return [
            Candidate(name, 1 + rank / 20, (10.0 * number, rank))
            for number, solver in enumerate(SOLVERS.values())
            for rank, name in enumerate(solver.forms(conv, chip))
            if not choosing.objection(conv, chip, name, choosing.WORKSPACE_LIMIT)
        ]

    def plan(self, chip: Chip, candidate: str) -> Plan:
        conv = self._conv(plan := Plan(chip))
        choosing.plan_with(plan, conv, solver_for(candidate, conv, chip))
        return plan

    def bench(self, device: Device) -> Bench:
        return ConvBench(device, self._conv(Plan(chip_of(device))))
