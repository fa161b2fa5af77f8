"""The terms of gathers and scatters, which turn an index for each axis into one position in memory."""

from __future__ import annotations

from collections.abc import Sequence

from anygfx.compute.ops.axes import NARROW_LIMIT
from anygfx.compute.ops.expressions.graph import constant
from anygfx.compute.ops.expressions.terms import Access, Term, leaf
from anygfx.compute.runtime.dtypes import BOOL, INT32, INT64, DType


def gather_term(source: Access, indices: Sequence[Term], ndim: int) -> Term:
    return Term("gather", source.dtype, _position(source, indices, ndim))


def scatter_term(target: Access, indices: Sequence[Term], ndim: int) -> Term:
    """Its first leaf is the target's address, and its last operand says whether to write."""
    tests = [
        Term("in_range", BOOL, (_as(index, INT64), _number(length, INT64)))
        for index, length in zip(indices, target.source.layout.shape, strict=True)
    ]
    valid = tests[0]
    for test in tests[1:]:
        valid = Term("logical_and", BOOL, (valid, test))
    return Term("scatter", target.dtype, (*_position(target, indices, ndim), valid))


def span_of(address: Access) -> tuple[int, int]:
    """The first position that an address may reach, and how many there are."""
    layout = address.source.layout
    low, high = (end * layout.dtype.itemsize // address.dtype.itemsize for end in layout.extent())
    return low, high - low


def _position(array: Access, indices: Sequence[Term], ndim: int) -> tuple[Term, Term]:
    """The part that follows from the coordinates, counted from the start of the span, and the rest."""
    low, count = span_of(array)
    dtype = INT32 if count < NARROW_LIMIT else INT64
    strides, offset, rest = [0] * ndim, array.offset - low, None
    for index, stride in zip(indices, array.strides, strict=True):
        if index.formula == "iota":
            strides = [old + stride * step for old, step in zip(strides, index.detail.strides, strict=True)]
            offset += stride * index.detail.offset
        else:
            part = Term("multiply", dtype, (_as(index, dtype), _number(stride, dtype)))
            rest = Term("add", dtype, (rest, part)) if rest else part
    address = leaf(Access("address", array.source, tuple(strides), offset, array.dtype))
    return address, rest or _number(0, dtype)


def _as(term: Term, dtype: DType) -> Term:
    return term if term.dtype == dtype else Term("cast", dtype, (term,))


def _number(number: int, dtype: DType) -> Term:
    return Term("constant", dtype, (), constant(number, dtype))
