"""Products with only a few columns, where a tile would be mostly padding."""

from dataclasses import replace

from anygfx.compute.ops.axes import NARROW_LIMIT, Axis, Parameters, merged, power_of_two_above
from anygfx.compute.ops.gemm.destination import generated_source, result_arguments
from anygfx.compute.ops.gemm.problem import POSITION, A, B, C, Gemm
from anygfx.compute.ops.gemm.splits import into_partials, plan_sum_of_partials
from anygfx.compute.ops.plan import Plan
from anygfx.compute.ops.walk import Walk, WalkPolicy, plan_walk

MOST_COLUMNS = 4
POLICY = WalkPolicy(split_loads=32, fills=2, unsplit_fills=1)


def plan_skinny(plan: Plan, problem: Gemm) -> None:
    """n must be one axis, and only A may have a window."""
    # B's elements take registers too.
    unroll = POLICY.unroll if problem.n[0].length == 1 else POLICY.unroll // 2
    policy = replace(POLICY, most_splits=problem.most_splits, unroll=unroll, narrow_unroll=unroll)
    rows, *batch = merged([*problem.m, *problem.batch], problem.stride_count)
    depth = merged([Axis(length, strides[:C]) for length, strides in problem.k], C)
    if rows.strides[B] or rows.strides[POSITION]:
        # One load of A would span several matrices B, or the window's edge, so it must be single.
        policy = replace(policy, most_results=1)
    if depth[0].strides[POSITION]:
        policy = replace(policy, most_terms=1)
    problem = replace(problem, m=[rows], batch=batch)
    walk = plan_walk(plan.chip, problem.a.layout, [rows, *batch], depth, policy)
    if walk.splits == 1:
        _launch(plan, problem, walk)
    else:
        partial = into_partials(plan, problem, walk.splits)
        _launch(plan, partial, replace(walk, kept=[*partial.m, *partial.batch]))
        plan_sum_of_partials(plan, problem, partial.out)


def _launch(plan: Plan, problem: Gemm, walk: Walk) -> None:
    a, b, (n,) = problem.a, problem.b, problem.n
    wide = problem.window.is_wide or max(problem.reach(A), problem.sizes[2]) >= NARROW_LIMIT
    parameters = Parameters(a, b, problem.c, *problem.destinations, wide=wide)
    walk.add_to(parameters)
    parameters.add(n.length, n.strides[B], *n.strides[C:], problem.result_count, *problem.window)
    defines = {
        **problem.defines(),
        **walk.defines(),
        "A_CONJUGATE": problem.conjugate_a,
        "B_CONJUGATE": problem.conjugate_b,
        "EPILOGUE_PACKED": 0,
        "WINDOWED": problem.windowed == A,
        "COLUMNS": power_of_two_above(n.length),
        "B_PACKED": not walk.along_kept and walk.is_packed(b.layout, B) and n.strides[B] % walk.vector == 0,
    }
    arguments, source = [a, b, *result_arguments(problem)], generated_source(problem, "gemm_skinny")
    plan.launch("gemm_skinny", defines, walk.workgroups, walk.threads, arguments, parameters, source=source)
