"""The ways to compute a convolution. Each says why it declines a problem, and offers configurations."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import replace

from anygfx.compute.ops.axes import Axis, count_of, joined
from anygfx.compute.ops.conv.problem import Convolution, Correlation
from anygfx.compute.ops.conv.winograd import plan_winograd
from anygfx.compute.ops.gemm.planner import plan_gemm, plan_if_empty
from anygfx.compute.ops.gemm.problem import OPERANDS, Gemm, axis
from anygfx.compute.ops.gemm.skinny import MOST_COLUMNS, plan_skinny
from anygfx.compute.ops.gemm.tiled import plan_tiled, ranked_tilings
from anygfx.compute.ops.gemm.tiles import Tiling
from anygfx.compute.ops.plan import Plan
from anygfx.compute.runtime.backend import Chip


class Solver(ABC):
    name: str
    error_growth = 0.0  # how many times the largest result's rounding bound may reach any other result

    def objection(self, problem: Convolution) -> str | None:
        return None

    def configurations(self, problem: Convolution, chip: Chip) -> list[str]:
        """The configurations that it offers besides its default, the most promising first."""
        return []

    def forms(self, problem: Convolution, chip: Chip) -> list[str]:
        """Each configuration, spelled as a call's `solver` argument."""
        return [f"{self.name}:{option}" for option in self.configurations(problem, chip)] or [self.name]

    def plan(self, plan: Plan, problem: Convolution, configuration: str = "") -> None:
        for part in problem.correlations():
            if not plan_if_empty(plan, part.as_gemm()):
                self._plan(plan, part, configuration)

    @abstractmethod
    def _plan(self, plan: Plan, part: Correlation, configuration: str) -> None: ...


class Direct(Solver):
    """Each result is summed straight from memory, which suits groups with few channels."""

    name = "direct"

    def _plan(self, plan: Plan, part: Correlation, configuration: str) -> None:
        product = part.as_gemm().transposed()
        if count_of(product.n) > MOST_COLUMNS:
            product = replace(product, batch=product.batch + product.n, n=[axis(1)])
        plan_skinny(plan, product)


class ImplicitGemm(Solver):
    """The tiled GEMM kernel, gathering its operands from the image as it goes."""

    name = "implicit_gemm"

    def configurations(self, problem: Convolution, chip: Chip) -> list[str]:
        largest = max(
            (part.as_gemm() for part in problem.correlations()), key=lambda gemm: math.prod(gemm.sizes)
        )
        return [str(tiling) for tiling in ranked_tilings(largest, chip)] if all(largest.sizes) else []

    def _plan(self, plan: Plan, part: Correlation, configuration: str) -> None:
        product = part.as_gemm()
        tiling = _nearest(ranked_tilings(product, plan.chip), configuration) if configuration else None
        plan_tiled(plan, product, tiling)


def _nearest(tilings: list[Tiling], configuration: str) -> Tiling:
    """The parts of an input's gradient differ in depth, so not all of them can be split alike."""
    same_tile = [tiling for tiling in tilings if configuration.partition("/split")[0] == str(tiling.tile)]
    return next((tiling for tiling in same_tile if str(tiling) == configuration), (same_tile or tilings)[0])


class PlainGemm(Solver):
    """A 1x1 convolution as the matrix products that `matmul` would run."""

    name = "gemm"

    def objection(self, problem: Convolution) -> str | None:
        if max(problem.taps) > 1:
            return "the filter is larger than 1x1"
        if max(problem.geometry.stride) > 1 or any(map(any, problem.geometry.padding)):
            return "a stride or padding keeps the image from being a matrix"
        if len(joined(problem.correlations()[0].as_gemm().k, OPERANDS)) > 1:
            return "the sum runs over several axes of memory; the data would have to be channels-last"
        return None

    def _plan(self, plan: Plan, part: Correlation, configuration: str) -> None:
        product: Gemm = part.as_gemm()
        first, *others = joined(product.n, OPERANDS)
        batch: list[Axis] = product.batch + others
        plan_gemm(plan, replace(product, batch=batch, n=[first], k=joined(product.k, OPERANDS)))


class Winograd(Solver):
    def __init__(self, side: int, error_growth: float) -> None:
        self.name, self.side, self.error_growth = f"winograd_{side}x3", side, error_growth

    def objection(self, problem: Convolution) -> str | None:
        if problem.taps != (3, 3):
            return "the filter is not 3x3 in two dimensions"
        if max(*problem.geometry.stride, *problem.geometry.dilation) > 1:
            return "the stride or the dilation is above 1"
        return None

    def _plan(self, plan: Plan, part: Correlation, configuration: str) -> None:
        plan_winograd(plan, part, self.side)


SOLVERS: dict[str, Solver] = {
    solver.name: solver for solver in (Direct(), ImplicitGemm(), PlainGemm(), Winograd(2, 1), Winograd(4, 4))
}
