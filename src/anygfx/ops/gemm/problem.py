"""A batch of matrix products, reduced to lengths and strides."""

from __future__ import annotations

from dataclasses import dataclass, replace

from anygfx.ops.axes import Axis, count_of, merged, shared_axes
from anygfx.ops.plan import ONE, ZERO, Factor, Plan, Tensor
from anygfx.ops.reduce import OPERATIONS, Reduction, plan_reduction
from anygfx.ops.walk import WalkPolicy
from anygfx.runtime import dtypes
from anygfx.runtime.dtypes import DType

A, B, C, OUT = range(4)  # the order of an axis's strides

INPUT_TYPES = (*dtypes.FLOATS, "complex64", "complex128", "int8")

_WORKSPACE_BYTES = 64 * 10**6
# The partial sums are few and in cache, so spreading them over the GPU matters more than wide reads.
SUM_OF_PARTIALS = WalkPolicy(column_bytes=128, most_splits=1)


def result_types(source: DType) -> tuple[DType, ...]:
    """What a product of `source` may be stored as, the default first."""
    total = dtypes.widened(source)
    return (total,) if source in (total, dtypes.INT8) else (source, total)


@dataclass(frozen=True)
class Gemm:
    """out = alpha * a @ b + beta * c. Without `c`, beta is zero."""

    a: Tensor
    b: Tensor
    c: Tensor | None
    out: Tensor
    batch: list[Axis]
    m: Axis
    n: Axis
    k: Axis
    conjugate_a: bool = False
    conjugate_b: bool = False
    alpha: Factor = ONE
    beta: Factor = ZERO

    @classmethod
    def of(cls, a: Tensor, b: Tensor, c: Tensor | None, out: Tensor) -> Gemm:
        """From operands that already have the same batch shape."""
        *_, a_m, a_k = a.strides
        *_, b_k, b_n = b.strides
        *_, c_m, c_n = c.strides if c else (0, 0)
        *_, out_m, out_n = out.strides
        *batch, m, n = out.shape
        return cls(
            a,
            b,
            c,
            out,
            shared_axes(out.shape, range(len(batch)), [each and each.strides for each in (a, b, c, out)]),
            m=Axis(m, (a_m, 0, c_m, out_m)),
            n=Axis(n, (0, b_n, c_n, out_n)),
            k=Axis(a.shape[-1], (a_k, b_k, 0, 0)),
        )

    @property
    def sum_type(self) -> DType:
        return dtypes.widened(self.a.dtype)

    @property
    def result_count(self) -> int:
        return count_of([*self.batch, self.m, self.n])

    @property
    def most_splits(self) -> int:
        return max(_WORKSPACE_BYTES // (self.result_count * self.sum_type.itemsize), 1)

    def transposed(self) -> Gemm:
        """The same work seen as out' = b' @ a'."""

        def swapped(axis: Axis) -> Axis:
            a, b, c, out = axis.strides
            return Axis(axis.length, (b, a, c, out))

        return replace(
            self,
            a=self.b,
            b=self.a,
            batch=[swapped(axis) for axis in self.batch],
            m=swapped(self.n),
            n=swapped(self.m),
            k=swapped(self.k),
            conjugate_a=self.conjugate_b,
            conjugate_b=self.conjugate_a,
        )

    def with_batch_in_rows(self) -> Gemm:
        """Products that share b, and whose rows follow one another, are one taller product."""
        for place, axis in enumerate(self.batch):
            rows = merged([self.m, axis], operands=4)
            if axis.strides[B] == 0 and len(rows) == 1:
                return replace(
                    self, m=rows[0], batch=merged(self.batch[:place] + self.batch[place + 1 :], operands=4)
                )
        return self

    def defines(self) -> dict[str, int | str | DType]:
        return {
            "IN_TYPE": self.a.dtype,
            "SUM_TYPE": self.sum_type,
            "OUT_TYPE": self.out.dtype,
            "C_TYPE": (self.c or self.out).dtype,
            "READS_C": self.c is not None,
            "A_CONJUGATE": self.conjugate_a,
            "B_CONJUGATE": self.conjugate_b,
        }

    def into_partials(self, plan: Plan, splits: int) -> Gemm:
        """The product with its unscaled sums sent to a new workspace, whose first axis is the split of k."""
        axes = [*reversed(self.batch), self.m, self.n]
        partials = plan.temporary((splits, *(axis.length for axis in axes)), self.sum_type)
        *batch, m, n = (
            Axis(axis.length, (*axis.strides[:C], 0, stride))
            for axis, stride in zip(axes, partials.strides[1:], strict=True)
        )
        return replace(self, c=None, out=partials, batch=batch[::-1], m=m, n=n, alpha=ONE, beta=ZERO)

    def plan_sum_of_partials(self, plan: Plan, partials: Tensor) -> None:
        """Adds the splits in a fixed order; atomics would make the bits differ from run to run."""

        def like_partials(tensor: Tensor | None, operand: int) -> Tensor | None:
            strides = (0, *(axis.strides[operand] for axis in (*reversed(self.batch), self.m, self.n)))
            return tensor and tensor.viewed(
                tensor.layout._replace(shape=(1, *partials.shape[1:]), strides=strides)
            )

        total = self.sum_type
        out, addend = like_partials(self.out, OUT), like_partials(self.c, C)
        reduction = Reduction(
            OPERATIONS["add"],
            partials,
            (0,),
            total,
            total,
            out,
            alpha=self.alpha,
            beta=self.beta,
            addend=addend,
        )
        plan_reduction(plan, reduction, SUM_OF_PARTIALS)
