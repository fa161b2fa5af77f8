"""An attention problem, the checks of its operands, and the layouts of its results."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from anygfx._support.errors import BadType, BadValue
from anygfx.compute.ops.plan import Bits, Scalar, Tensor
from anygfx.compute.runtime import dtypes
from anygfx.compute.runtime.dtypes import DType
from anygfx.compute.runtime.layout import Layout, Shape, dense


class Dropout(NamedTuple):
    """A weight is dropped with `probability`, by the Philox sequence of this seed and offset."""

    probability: Scalar | float
    seed: Bits | int | Tensor  # a tensor holds one 64-bit word
    offset: Bits | int = 0


class Options(NamedTuple):
    scale: Scalar | float | None = None  # by default, one over the root of the head size
    causal: bool = False
    dropout: Dropout | None = None


class Attention(NamedTuple):
    """The operands' last axes are heads, length and head size, and any before those are a batch."""

    query: Tensor
    key: Tensor
    value: Tensor
    mask: Tensor | None
    options: Options
    matrices: int  # heads of keys and values, in the whole batch
    group: int  # query heads that share one of them
    queries: int
    keys: int

    @classmethod
    def of(
        cls, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, options: Options
    ) -> Attention:
        (*query_heads, queries, _), (*key_heads, keys, _) = query.shape, key.shape
        matrices = math.prod(key_heads)
        group = math.prod(query_heads) // max(matrices, 1)
        return cls(query, key, value, mask, options, matrices, group or 1, queries if group else 0, keys)


@functools.cache
def largest_head_size(dtype: DType) -> int:
    """Zero for a type that the kernels don't take."""
    if dtype.name not in dtypes.FLOATS:
        return 0
    return 128 if dtype == dtypes.FLOAT64 else 256


def result_layouts(query: Layout, key: Layout, value: Layout, mask: Layout | None) -> tuple[Layout, Layout]:
    """Checks the operands, and returns the layouts of the result and of its statistics."""
    _check(query, key, value)
    rows = query.shape[:-1]
    if mask:
        _check_mask(mask, (*rows, key.shape[-2]))
    return laid_out_like(query, value.shape[-1]), dense((*rows, 2), dtypes.widened(query.dtype))


def laid_out_like(operand: Layout, size: int | None = None) -> Layout:
    """Dense rows of `size` elements, or of the operand's own number, that lie in the order of its rows."""
    last = operand.ndim - 1
    order = [*(axis for axis in operand.memory_order() if axis != last), last]
    return dense((*operand.shape[:-1], size or operand.shape[-1]), operand.dtype, order)


def _check(query: Layout, key: Layout, value: Layout) -> None:
    if not (largest := largest_head_size(query.dtype)):
        raise BadType(f"query has dtype {query.dtype}; expected one of {', '.join(dtypes.FLOATS)}")
    if query.ndim < 2:
        raise BadValue(f"query has shape {query.shape}; expected at least a length and a head size")
    for name, operand in (("key", key), ("value", value)):
        if operand.dtype != query.dtype:
            raise BadType(f"{name} has dtype {operand.dtype}; expected {query.dtype}, the dtype of query")
    if key.ndim != query.ndim or key.shape[:-3] != query.shape[:-3] or key.shape[-1] != query.shape[-1]:
        raise BadValue(f"key has shape {key.shape}; expected the batch and head size of query {query.shape}")
    if value.shape[:-1] != key.shape[:-1]:
        raise BadValue(f"value has shape {value.shape}; expected the heads and length of key {key.shape}")
    if query.ndim > 2 and (query.shape[-3] % key.shape[-3] if key.shape[-3] else query.shape[-3]):
        raise BadValue(f"query has {query.shape[-3]} heads; expected a multiple of key's {key.shape[-3]}")
    for name, size in (("query", query.shape[-1]), ("value", value.shape[-1])):
        if not 1 <= size <= largest:
            raise BadValue(f"{name} has a head size of {size}; expected 1 to {largest} for {query.dtype}")


def _check_mask(mask: Layout, scores_shape: Shape) -> None:
    if mask.dtype != dtypes.BOOL and not largest_head_size(mask.dtype):
        raise BadType(f"mask has dtype {mask.dtype}; expected bool or one of {', '.join(dtypes.FLOATS)}")
    if mask.broadcast(scores_shape) is None:
        raise BadValue(f"mask has shape {mask.shape}; expected one that broadcasts to {scores_shape}")
