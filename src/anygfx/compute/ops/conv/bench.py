"""A convolution on random data, on which Find and `anygfx tune` measure and check the solvers."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from anygfx.compute.array.creation import asarray
from anygfx.compute.ops.bounds import Values
from anygfx.compute.ops.conv import choosing
from anygfx.compute.ops.conv.problem import Convolution
from anygfx.compute.ops.conv.reference import compare_conv
from anygfx.compute.ops.conv.solvers import SOLVERS
from anygfx.compute.ops.measure import DEFAULT, Bench
from anygfx.compute.ops.plan import Plan, Tensor
from anygfx.compute.runtime.backend import Chip
from anygfx.compute.runtime.buffer import layout_of
from anygfx.compute.runtime.device import Device, chip_of
from anygfx.compute.runtime.layout import dense

_POOL = 100_003  # random values, repeated; a prime, so that no two rows are alike


def solver_for(candidate: str, problem: Convolution, chip: Chip) -> str:
    return choosing.by_rule(problem, chip, choosing.WORKSPACE_LIMIT) if candidate == DEFAULT else candidate


class ConvBench(Bench):
    def __init__(self, device: Device, problem: Convolution) -> None:
        pool = (np.random.default_rng(0).random(_POOL) - 0.5).astype(problem.x.dtype)

        def random_like(tensor: Tensor) -> Values:
            layout = dense(tensor.shape, tensor.dtype, tensor.layout.memory_order())
            strides = [stride * pool.itemsize for stride in layout.strides]
            return np.ndarray(layout.shape, layout.dtype, np.resize(pool, layout.size), 0, strides)

        self._host = [random_like(tensor) for tensor in (problem.x, problem.weight, problem.y)]
        self._arrays = [asarray(values, device) for values in self._host]
        super().__init__(device, self._arrays)
        self._inputs = Plan(chip_of(device))
        x, weight, y = (self._inputs.operand(layout_of(array)) for array in self._arrays)
        assert x and weight and y  # noqa: PT018
        self._problem = replace(problem, x=x, weight=weight, y=y, bias=None)

    def plan(self, candidate: str) -> Plan:
        plan = Plan(self._inputs.chip, self._inputs.slots)
        choosing.plan_with(plan, self._problem, solver_for(candidate, self._problem, plan.chip))
        return plan

    def mistake_of(self, candidate: str) -> str | None:
        problem = self._problem
        out = self._arrays[problem.computed.slot]
        out[...] = np.nan  # or another solver's result would pass for this one's
        self.run(candidate)
        x, weight, y = (
            out.numpy() if array is out else host
            for array, host in zip(self._arrays, self._host, strict=True)
        )
        growth = SOLVERS[solver_for(candidate, problem, self._inputs.chip).partition(":")[0]].error_growth
        return compare_conv(problem.direction, problem.geometry, x, weight, y, None, growth).problem
