"""Products with only a few columns, where a tile would be mostly padding."""

from dataclasses import replace

from anygfx.ops.axes import Axis, Parameters, merged, power_of_two_above
from anygfx.ops.gemm.problem import OUT, B, C, Gemm
from anygfx.ops.plan import Plan
from anygfx.ops.walk import Walk, WalkPolicy, plan_walk

MOST_COLUMNS = 4
POLICY = WalkPolicy(split_loads=32, fills=2, unsplit_fills=1)


def plan_skinny(plan: Plan, problem: Gemm) -> None:
    # B's elements take registers too.
    unroll = POLICY.unroll if problem.n.length == 1 else POLICY.unroll // 2
    policy = replace(POLICY, most_splits=problem.most_splits, unroll=unroll, narrow_unroll=unroll)
    rows, *batch = merged([problem.m, *problem.batch], operands=4)
    if rows.strides[B]:
        # One load of A would span several matrices B, so loads along this axis must be single.
        policy = replace(policy, most_results=1)
    problem = replace(problem, m=rows, batch=batch)
    depth = [Axis(problem.k.length, problem.k.strides[:C])]
    walk = plan_walk(plan.chip, problem.a.layout, [rows, *batch], depth, policy)
    if walk.splits == 1:
        _launch(plan, problem, walk)
    else:
        partial = problem.into_partials(plan, walk.splits)
        _launch(plan, partial, replace(walk, kept=[partial.m, *partial.batch]))
        problem.plan_sum_of_partials(plan, partial.out)


def _launch(plan: Plan, problem: Gemm, walk: Walk) -> None:
    a, b, c, out, n = problem.a, problem.b, problem.c, problem.out, problem.n
    parameters = Parameters(a, b, c, out)
    walk.add_to(parameters)
    parameters.add(n.length, n.strides[B], n.strides[C], n.strides[OUT], problem.result_count)
    defines = {
        **problem.defines(),
        **walk.defines(parameters),
        "COLUMNS": power_of_two_above(n.length),
        "B_PACKED": not walk.along_kept and walk.is_packed(b.layout, B) and n.strides[B] % walk.vector == 0,
    }
    arguments = (a, b, c, out, *problem.alpha, *problem.beta)
    plan.launch("gemm_skinny", defines, walk.workgroups, walk.threads, arguments, parameters.packed())
