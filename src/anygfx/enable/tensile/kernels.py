"""Our GEMM kernel in the forms that rocBLAS launches."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from anygfx.compiler.sources import Defines
from anygfx.compute.ops.axes import per_access
from anygfx.compute.ops.gemm.problem import Gemm
from anygfx.compute.ops.gemm.tiled import plan_tiled
from anygfx.compute.ops.gemm.tiles import Tile, Tiling
from anygfx.compute.ops.plan import Plan, Tensor
from anygfx.compute.runtime.backend import Chip
from anygfx.compute.runtime.dtypes import KERNEL_TYPE
from anygfx.compute.runtime.layout import dense
from anygfx.enable.tensile.problem_types import PACKED_INT8, ProblemType
from anygfx.enable.tensile.releases import Release

_WIDEST_STORE = 4


def model_problem(problem_type: ProblemType, m: int, n: int, k: int) -> Gemm:
    """As the kernel takes it: transposed, so that Tensile's m is our n."""
    inputs, outputs, _ = problem_type.types
    trans_a, trans_b = tuple(problem_type.transposes)

    def matrix(rows: int, columns: int, transpose: str) -> Tensor:
        return Tensor(0, dense((rows, columns), inputs.dtype, (0, 1) if transpose == "N" else (1, 0)))

    product = Gemm.of(
        matrix(n, k, trans_b), matrix(k, m, trans_a), None, Tensor(0, dense((n, m), outputs.dtype))
    )
    return replace(product, conjugate_a=trans_b == "C", conjugate_b=trans_a == "C")


class Kernel(NamedTuple):
    problem_type: ProblemType
    tile: Tile
    is_wide: bool  # it has wide loads and stores, which need lengths that divide evenly

    @property
    def name(self) -> str:
        tile, kind = self.tile, self.problem_type
        owner = "WT" if tile.lanes > 1 else "TT"
        shape = f"MT{tile.n}x{tile.m}x{tile.k}_{owner}{tile.thread_tile_n}_{tile.thread_tile_m}"
        batch, loads = "B" if kind.is_strided else "B_GB", "wide" if self.is_wide else "any"
        return f"Cijk_{kind.indices}_{kind.types}{batch}_{shape}_{loads}_anygfx"

    @property
    def multiples(self) -> tuple[int, int, int]:
        """What m, n and k must be multiples of."""
        if not self.is_wide:
            return 1, 1, 1
        vector = per_access(dense((), self.problem_type.types.inputs.dtype))
        a_is_plain, b_is_plain = (way == "N" for way in self.problem_type.transposes)
        return (
            max(_WIDEST_STORE, vector if a_is_plain else 1),
            1 if b_is_plain else vector,
            vector if b_is_plain or not a_is_plain else 1,
        )

    def defines(self, chip: Chip, release: Release) -> Defines:
        """The ordinary kernel's macros for such lengths, and the macros of rocBLAS's calling convention."""
        kind, plan = self.problem_type, Plan(chip)
        side = 1024 if self.is_wide else 1023
        plan_tiled(plan, model_problem(kind, side, side, side), Tiling(self.tile))
        defines = dict(plan.launches[0].kernel.defines)
        if kind.types.inputs == PACKED_INT8:
            defines |= {"IN_TYPE": "i8x4", "STAGED_TYPE": "i8x4"}
        return defines | {
            "KERNEL_NAME": self.name,
            "FACTOR_TYPE": KERNEL_TYPE[kind.types.factors.stored_as],
            "POINTER_ARRAYS": not kind.is_strided,
            "TAKES_OFFSETS": release.has_old_arguments or not kind.is_strided,
            "TAKES_STAGGER": release.has_old_arguments,
        }
