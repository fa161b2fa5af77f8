"""Searches, and operators that are one."""

from __future__ import annotations

from torch import Tensor

from anygfx.compute.frameworks.torch.aten.arguments import Operand, converted, require_kinds, result_type
from anygfx.compute.frameworks.torch.aten.dispatch import replaying
from anygfx.compute.frameworks.torch.aten.operators.gathers import checked_index
from anygfx.compute.frameworks.torch.aten.registry import kernel, lowering
from anygfx.compute.frameworks.torch.aten.traced import Untraceable
from anygfx.compute.ops.algorithms.searching import isin, repeated_positions, searchsorted
from anygfx.compute.ops.expressions import graph, views
from anygfx.compute.ops.expressions.arithmetic import equal, greater_equal, logical_and, logical_not
from anygfx.compute.ops.expressions.nodes import Value
from anygfx.compute.runtime.dtypes import INT32, INT64


@lowering("isin.Tensor_Tensor", "isin.Tensor_Scalar", "isin.Scalar_Tensor", checks_arguments=True)
def _isin(x: Operand, candidates: Operand, *, assume_unique: bool = False, invert: bool = False) -> Value:
    dtype = result_type(x, candidates)
    found = isin(converted(x, dtype), converted(candidates, dtype))
    return views.laid_out(logical_not(found) if invert else found)


@lowering("searchsorted.Tensor", "searchsorted.Scalar", checks_arguments=True)
def _searchsorted(
    rows: Value,
    keys: Operand,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Value | None = None,
) -> Value:
    if side not in (None, "left", "right") or (side == "left" and right):
        raise RuntimeError(f"torch.searchsorted(): side can't be {side!r} where right is {right}")
    dtype = result_type(rows, keys)
    require_kinds("searchsorted", dtype, "bif")
    keys = converted(keys, dtype)
    if rows.ndim != 1 and (not rows.ndim or keys.shape[:-1] != rows.shape[:-1]):
        raise RuntimeError(
            "torch.searchsorted(): boundaries tensor should be 1 dimension or the first N-1 dimensions of "
            f"boundaries tensor and input value tensor must match, but got {list(rows.shape)} and "
            f"{list(keys.shape)}"
        )
    if sorter is not None:
        if sorter.shape != rows.shape:
            raise RuntimeError("torch.searchsorted(): boundary and sorter must have the same size")
        rows = graph.take_along(rows, checked_index(sorter, rows.shape[-1]), rows.ndim - 1)
    places = searchsorted(graph.cast(rows, dtype), keys, right or side == "right")
    return graph.cast(places, INT32 if out_int32 else INT64)


@lowering("bucketize.Tensor", "bucketize.Scalar", checks_arguments=True)
def _bucketize(keys: Operand, boundaries: Value, *, out_int32: bool = False, right: bool = False) -> Value:
    if boundaries.ndim != 1:
        raise RuntimeError(f"boundaries tensor must be 1 dimension, but got dim({boundaries.ndim})")
    return _searchsorted(boundaries, keys, out_int32=out_int32, right=right)


@lowering("repeat_interleave.Tensor", checks_arguments=True)
def _repeated_positions(counts: Value, *, output_size: int | None = None) -> Value:
    if output_size is None:
        raise Untraceable("a shape depends on counts")
    if counts.ndim != 1 or counts.dtype not in (INT32, INT64):
        raise RuntimeError("repeat_interleave only accepts a 1D Long or Int tensor as repeats")
    wide = graph.cast(counts, INT64)
    adds_up = equal(graph.reduce("add", wide, [0]), output_size)
    is_valid = graph.checked(
        logical_and(greater_equal(wide, 0), adds_up),
        "repeats can not be negative, and must sum to output_size.",
    )
    return graph.cast(repeated_positions(graph.where(is_valid, wide, 0), output_size), counts.dtype)


@kernel("repeat_interleave.Tensor")
def _repeat_interleave(counts: Tensor, *, output_size: int | None = None) -> Tensor:
    total = int(counts.sum()) if output_size is None else output_size
    if total < 0:
        raise RuntimeError("repeats can not be negative")
    return replaying("repeat_interleave.Tensor")(counts, output_size=total)
