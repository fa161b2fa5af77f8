"""Picks the route for a product."""

from anygfx.ops.gemm.problem import Gemm
from anygfx.ops.gemm.skinny import MOST_COLUMNS, plan_skinny
from anygfx.ops.gemm.tiled import Tiling, plan_tiled
from anygfx.ops.plan import Plan


def plan_gemm(plan: Plan, problem: Gemm, tiling: Tiling | None = None) -> None:
    """`tiling` forces the tiled kernel in that form."""
    if not problem.result_count:
        return
    if not problem.k.length:
        # BLAS still scales C: the sum of no splits is zero.
        problem.plan_sum_of_partials(plan, problem.into_partials(plan, splits=0).out)
        return
    problem = problem.with_batch_in_rows().transposed().with_batch_in_rows().transposed()
    if tiling is None and min(problem.m.length, problem.n.length) <= MOST_COLUMNS:
        plan_skinny(plan, problem if problem.n.length <= problem.m.length else problem.transposed())
    else:
        plan_tiled(plan, problem, tiling)
