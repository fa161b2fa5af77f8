"""PyTorch's rules for the arguments of lowerings: type promotion, broadcasting and dimensions."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TypeAlias

import torch

from anygfx.compute.frameworks.torch.device.dtypes import TORCH_DTYPES, numpy_dtype
from anygfx.compute.ops.conv.layouts import channels_last_order
from anygfx.compute.ops.expressions import graph, views
from anygfx.compute.ops.expressions.nodes import Constant, Value
from anygfx.compute.runtime.dtypes import (
    BOOL,
    COMPLEX64,
    COMPLEX128,
    FLOAT64,
    INT64,
    DType,
    is_integer,
    widened,
)
from anygfx.compute.runtime.layout import Shape

Operand: TypeAlias = Value | complex
Sizes = Sequence[int]


class Number(Constant):
    """A Python integer or float whose value arrives with each call. It has no precision of its own."""

    __slots__ = ()


def default_float() -> DType:
    return numpy_dtype(torch.get_default_dtype())


def dtype_or(given: torch.dtype | None, default: DType) -> DType:
    return default if given is None else numpy_dtype(given)


def floating(dtype: DType) -> DType:
    return default_float() if is_integer(dtype) else dtype


def total_type(given: torch.dtype | None, terms: DType) -> DType:
    """The type of a sum or product, running or whole."""
    return dtype_or(given, INT64 if is_integer(terms) else terms)


def _category(dtype: DType) -> int:
    return "buifc".find({"i": "u", "V": "f"}.get(dtype.kind, dtype.kind))


def _promoted(first: DType | None, second: DType) -> DType:
    if first is None or first == second:
        return second
    return numpy_dtype(torch.promote_types(TORCH_DTYPES[first], TORCH_DTYPES[second]))


def _number_dtype(number: Operand) -> DType:
    if isinstance(number, Value):
        return INT64 if is_integer(number.dtype) else default_float()
    if isinstance(number, complex):
        return COMPLEX128 if default_float() == FLOAT64 else COMPLEX64
    return BOOL if isinstance(number, bool) else INT64 if isinstance(number, int) else default_float()


def result_type(*operands: Operand) -> DType:
    """Tensors with axes count first, then those without, then numbers. Later ones add only a category."""
    ranks: list[DType | None] = [None, None, None]
    for operand in operands:
        if isinstance(operand, Value) and not isinstance(operand, Number):
            rank, dtype = int(not operand.ndim), operand.dtype
        else:
            rank, dtype = 2, _number_dtype(operand)
        ranks[rank] = _promoted(ranks[rank], dtype)

    def combined(lower: DType, higher: DType) -> DType:
        if _category(lower) <= _category(higher):
            return higher
        return lower if is_integer(higher) else _promoted(higher, COMPLEX64)

    return functools.reduce(combined, [dtype for dtype in reversed(ranks) if dtype is not None])


def converted(operand: Operand, dtype: DType) -> Value:
    if not isinstance(operand, Value):
        return graph.constant(operand, dtype)
    # Going through float32 is far cheaper than rounding a double to 16 bits.
    return graph.cast(
        graph.cast(operand, computed_in(dtype)) if isinstance(operand, Number) else operand, dtype
    )


def computed_in(dtype: DType) -> DType:
    """PyTorch's "opmath" type: float32 for the 16-bit floats."""
    return dtype if is_integer(dtype) else widened(dtype)


def for_arithmetic(dtype: DType, *operands: Operand) -> list[Value]:
    """The operands in the type in which a result of `dtype` is computed."""
    check_broadcast(*operands)
    wide = computed_in(dtype)
    return [
        converted(converted(operand, dtype) if isinstance(operand, Value) and operand.ndim else operand, wide)
        for operand in operands
    ]


def check_broadcast(*operands: Operand) -> None:
    lengths: dict[int, int] = {}
    shapes = [operand.shape for operand in operands if isinstance(operand, Value)]
    for shape in shapes:
        for axis, length in enumerate(shape, start=-len(shape)):
            if length != 1 and lengths.setdefault(axis, length) != length:
                raise RuntimeError(
                    f"The size of tensor a ({lengths[axis]}) must match the size of tensor b ({length}) at "
                    f"non-singleton dimension {axis + max(map(len, shapes))}"
                )


def require_kinds(operator: str, dtype: DType, kinds: str) -> None:
    """`kinds` has a letter for each that the operator takes: boolean, integer, float, complex."""
    if {"u": "i", "V": "f"}.get(dtype.kind, dtype.kind) not in kinds:
        raise RuntimeError(f'"{operator}" not implemented for {TORCH_DTYPES[dtype]}')


def axis_of(dim: int, ndim: int) -> int:
    """A tensor with no axes has the dimension 0 too."""
    count = max(ndim, 1)
    if not -count <= dim < count:
        raise IndexError(
            f"Dimension out of range (expected to be in range of [{-count}, {count - 1}], but got {dim})"
        )
    return dim % count


def axes_of(dims: int | Sequence[int] | None, ndim: int) -> Shape:
    """A reduction's axes. No dimensions at all mean every one."""
    if isinstance(dims, int):
        dims = [dims]
    axes = [axis_of(dim, ndim) for dim in dims or range(ndim)]
    for axis in axes:
        if axes.count(axis) > 1:
            raise RuntimeError(f"dim {axis} appears multiple times in the list of dims")
    return tuple(sorted(axes)) if ndim else ()


def order_of(memory_format: torch.memory_format | None, like: Value) -> Sequence[int] | None:
    """The order of axes in memory that a format asks for. None preserves that of `like`."""
    if memory_format in (None, torch.preserve_format):
        return graph.common_order(like.shape, [like])
    if memory_format == torch.contiguous_format:
        return None
    rank = 4 if memory_format == torch.channels_last else 5
    if like.ndim != rank:
        raise RuntimeError(f"required rank {rank} tensor to use {memory_format} format")
    return channels_last_order(rank)


def suggested_order(value: Value) -> Sequence[int] | None:
    """Channels last if the value lies so, as PyTorch's `suggest_memory_format` has it."""
    order = graph.common_order(value.shape, [value]) if value.ndim in (4, 5) else None
    channels_last = channels_last_order(value.ndim)
    moving = [axis for axis in order or () if value.shape[axis] > 1]
    return channels_last if order and moving == [axis for axis in channels_last if axis in moving] else None


def in_format_of(x: Value, result: Value, dtype: DType | None = None) -> Value:
    """A layer's result has the memory format of its input, and by default its type."""
    return views.laid_out(graph.cast(result, x.dtype if dtype is None else dtype), suggested_order(x))


def per_axis(name: str, given: Sequence[int], rank: int, least: int = 1) -> Shape:
    """A setting such as a stride, of which one number may stand for all `rank` spatial axes."""
    if len(given) not in (1, rank):
        raise RuntimeError(f"{name} must either be a single int, or a tuple of {rank} ints, but got {given}")
    if min(given) < least:
        raise RuntimeError(f"{name} should be at least {least}, but got {given}")
    return tuple(given) * (rank // len(given))


def wanted_only(output_mask: Sequence[bool], *gradients: Value) -> tuple[Value | None, ...]:
    """The gradients that are dropped here are never computed."""
    return tuple(
        value if is_wanted else None for value, is_wanted in zip(gradients, output_mask, strict=True)
    )


def with_axis(x: Value) -> Value:
    """Operators that work along a dimension treat a tensor with none as a vector."""
    return x if x.ndim else views.unsqueeze(x, 0)


def checked_shape(lengths: Sequence[int]) -> Shape:
    if min(lengths, default=0) < 0:
        raise RuntimeError(f"Trying to create tensor with negative dimension {min(lengths)}: {list(lengths)}")
    return tuple(lengths)
