"""Picks the route for a product."""

from anygfx.compute.ops.gemm.choices import stored_tiling
from anygfx.compute.ops.gemm.problem import Gemm
from anygfx.compute.ops.gemm.skinny import MOST_COLUMNS, plan_skinny
from anygfx.compute.ops.gemm.tiled import Tiling, plan_tiled
from anygfx.compute.ops.plan import Plan


def plan_gemm(plan: Plan, problem: Gemm, tiling: Tiling | None = None) -> None:
    """`tiling` forces the tiled kernel in that form. Without it, a tuned choice comes before the rules."""
    if not plan_if_empty(plan, problem):
        problem = problem.with_batch_in_rows().transposed().with_batch_in_rows().transposed()
        plan_gemm_by_rule(plan, problem, tiling or stored_tiling(problem, plan.chip))


def plan_gemm_by_rule(plan: Plan, problem: Gemm, tiling: Tiling | None) -> None:
    m, n, _ = problem.sizes
    if tiling is None and min(m, n) <= MOST_COLUMNS:
        plan_skinny(plan, problem if n <= m else problem.transposed())
    else:
        plan_tiled(plan, problem, tiling)


def plan_if_empty(plan: Plan, problem: Gemm) -> bool:
    if problem.result_count and not problem.sizes[2]:
        # BLAS still scales C: the sum of no splits is zero.
        problem.plan_sum_of_partials(plan, problem.into_partials(plan, splits=0).out)
    return not (problem.result_count and problem.sizes[2])
