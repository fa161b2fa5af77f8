"""The reference for reductions. Results keep the input's rank."""

import math

import numpy as np

from anygfx.compute.ops.reduce import OPERATIONS, arithmetic_types, result_dtype
from anygfx.compute.ops.reference.bounds import Expected, Values, chain_roundoff, exact
from anygfx.compute.runtime import dtypes
from anygfx.compute.runtime.layout import Shape


def expected_reduction(
    x: Values, name: str, axes: Shape, propagate_nan: bool = True
) -> tuple[Expected, Expected | None]:
    """The values and, where the operation has them, the indices."""
    operation, result = OPERATIONS[name], result_dtype(name, x.dtype)
    total = arithmetic_types(name, x.dtype, result)[1]
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    shape = tuple(1 if axis in axes else length for axis, length in enumerate(x.shape))
    count = math.prod(x.shape[axis] for axis in axes)
    rows = x.transpose(*kept, *axes).reshape(*shape, count)
    if dtypes.is_integer(result):
        rows = rows.astype(np.uint64 if x.dtype.kind == "u" else np.int64)
    else:
        rows = exact(rows)
    if operation.map != "value":
        rows = np.abs(rows) ** (2 if operation.map == "square" else 1)

    if operation.selects:
        indices = _first_extreme(rows, operation.combine == "minimum", propagate_nan)
        values = np.take_along_axis(rows, indices[..., None], -1)[..., 0]
        rounding = chain_roundoff(x.dtype, 1) if x.dtype.kind == "c" else 0.0
        return Expected(values, np.abs(values) * rounding if rounding else 0.0), Expected(indices)
    with np.errstate(all="ignore"):
        values = rows.prod(-1) if operation.combine == "multiply" else rows.sum(-1)
        scale = np.abs(values) if operation.combine == "multiply" else np.abs(rows).sum(-1)
        if operation.finish == "mean":
            values, scale = values / count, scale / count
        elif operation.finish == "root":
            values = scale = np.sqrt(values)
    return Expected(np.asarray(values), scale * chain_roundoff(total, count + 1)), None


def _first_extreme(rows: Values, least: bool, propagate_nan: bool) -> Values:
    if propagate_nan or dtypes.is_integer(rows.dtype):
        return np.asarray(rows.argmin(-1) if least else rows.argmax(-1))
    extreme = (np.fmin if least else np.fmax).reduce(rows, axis=-1, keepdims=True)
    return np.asarray((rows == extreme).argmax(-1))
