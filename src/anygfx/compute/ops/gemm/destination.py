"""Where a product's results go: to `out`, or through an epilogue. See kernels/device/gemm_epilogue.h."""

from __future__ import annotations

from collections.abc import Sequence

from anygfx.compute.kernels import kernel_text
from anygfx.compute.ops.axes import Axis, widest_vector
from anygfx.compute.ops.gemm.problem import C, Gemm
from anygfx.compute.ops.gemm.sources import seen_by
from anygfx.compute.ops.plan import Argument, Defines


def seen_by_results(problem: Gemm, axes: Sequence[Axis], *others: int) -> list[Axis]:
    """The axes with the strides of c, of each destination, and then of `others`."""
    return seen_by(axes, *range(C, C + 1 + len(problem.destinations)), *others)


def vector_defines(problem: Gemm, axes: Sequence[Axis], most: int, most_of_c: int) -> Defines:
    """How many results move at once along the first of the axes, which `seen_by_results` gave."""
    along, *others = axes
    vector = widest_vector(problem.out.layout, 1, along, others, most)
    c, c_vector = problem.c, min(vector, most_of_c)
    packed = [
        1 << place
        for place, tensor in enumerate(problem.destinations)
        if not place or widest_vector(tensor.layout, 1 + place, along, others, vector) == vector
    ]
    return {
        "OUT_VECTOR": vector,
        "EPILOGUE_PACKED": sum(packed),
        "C_PACKED": c is not None and widest_vector(c.layout, 0, along, others, c_vector) == c_vector,
    }


def result_arguments(problem: Gemm) -> list[Argument]:
    stored = problem.epilogue.arguments if problem.epilogue else [problem.out]
    return [*stored, problem.c, *problem.alpha, *problem.beta]


def generated_source(problem: Gemm, kernel: str) -> str:
    """The kernel with the problem's epilogue, or nothing if it has none."""
    return f"{problem.epilogue.source}\n{kernel_text(f'{kernel}.hip')}" if problem.epilogue else ""
