"""Terms: what one thread computes for one element. All that is left of views is the strides at the leaves."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from anygfx.compute.ops.expressions.nodes import Restride
from anygfx.compute.ops.plan import Tensor
from anygfx.compute.runtime.dtypes import DType, is_integer, widened
from anygfx.compute.runtime.layout import Layout, Shape

# Rough numbers of instructions. Any other formula counts as a transcendental function.
_COSTS = {
    **dict.fromkeys(["constant", "load", "iota", "address"], 0),
    **dict.fromkeys(["cast", "positive", "negative", "absolute", "conjugate", "real", "imag", "complex"], 1),
    **dict.fromkeys(["add", "subtract", "multiply", "square", "minimum", "maximum", "fmin", "fmax"], 1),
    **dict.fromkeys(["equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "where"], 1),
    **dict.fromkeys(["logical_not", "logical_and", "logical_or", "logical_xor", "in_range", "reduce"], 1),
    **dict.fromkeys(["invert", "bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift"], 1),
    **dict.fromkeys(["isnan", "isinf", "isfinite", "signbit", "sign", "copysign", "from_start"], 1),
    **dict.fromkeys(["floor", "ceil", "trunc", "rint", "fast_divide", "fast_exp"], 1),
    **dict.fromkeys(["fast_sigmoid", "fast_tanh", "fast_erf", "gather", "scatter", "checked_index"], 4),
    **dict.fromkeys(["divide", "reciprocal", "sqrt", "rsqrt", "exp", "exp2", "log", "log2"], 8),
    **dict.fromkeys(["sigmoid", "tanh", "erf", "random"], 16),
    **dict.fromkeys(["power", "floor_divide", "remainder", "fmod", "lgamma", "digamma", "gcd"], 100),
    **dict.fromkeys(["sample_gamma", "sample_poisson", "sample_binomial"], 1000),
    **dict.fromkeys(["gamma_quantile_slope", "beta_quantile_slope"], 1000),
}
_TRANSCENDENTAL_COST = 40
_ROUNDED = frozenset({"cast", "constant", "load", "gather"})


def own_cost(formula: str) -> int:
    return _COSTS.get(formula, _TRANSCENDENTAL_COST)


class Allocation:
    """An array in memory. One that only its own group reads never gets a `tensor`."""

    __slots__ = ("is_needed", "layout", "readers", "step", "tensor")

    def __init__(self, layout: Layout, tensor: Tensor | None = None) -> None:
        self.layout = layout
        self.tensor = tensor
        self.is_needed = tensor is not None
        self.step = -1  # the last step that writes it
        self.readers: list[int] = []


class Access(NamedTuple):
    """A leaf, whose element is a function of `offset + strides . coordinates`.

    A "load" reads an Allocation there, an "address" is that position in one, an "iota" is the number
    itself, and "random" is the word of that number.
    """

    kind: str
    source: Any
    strides: Shape
    offset: int
    dtype: DType


class Term:
    __slots__ = ("cost", "depth", "detail", "dtype", "formula", "leaves", "operands")
    cost: int
    depth: int

    def __init__(
        self, formula: str, dtype: DType, operands: tuple[Term, ...] = (), detail: Any = None
    ) -> None:
        self.formula = formula
        self.dtype = dtype
        self.operands = operands
        self.detail = detail  # a leaf's Access, a constant's node, or a reduction's formula
        self.cost = own_cost(formula)
        self.depth = max([operand.depth for operand in operands], default=0) + 1
        self.leaves: dict[Access, None] = {detail: None} if isinstance(detail, Access) else {}
        for operand in operands:
            self.cost += operand.cost
            self.leaves.update(operand.leaves)


def leaf(access: Access) -> Term:
    return Term(access.kind, access.dtype, (), access)


def as_stored(term: Term, dtype: DType) -> Term:
    """What an array of `dtype` would hold. Arithmetic leaves a 16-bit float with the precision of float32."""
    is_exact = is_integer(dtype) or widened(dtype) == dtype or term.formula in _ROUNDED
    return term if is_exact and term.dtype == dtype else Term("cast", dtype, (term,))


def normalised(shape: Shape, strides: Shape) -> Shape:
    """With a stride of 0 for each axis of length 1, equal accesses have equal strides."""
    return tuple([0 if length == 1 else stride for length, stride in zip(shape, strides, strict=True)])


def whole(allocation: Allocation) -> Access:
    shape, strides, dtype, _ = allocation.layout
    return Access("load", allocation, normalised(shape, strides), 0, dtype)


def with_leaves(term: Term, replace: Callable[[Access], Term], done: dict[Term, Term]) -> Term:
    """`done` carries shared subterms from one call to the next."""
    if not term.leaves:
        return term
    if term not in done:
        if term.operands:
            operands = tuple([with_leaves(operand, replace, done) for operand in term.operands])
            done[term] = Term(term.formula, term.dtype, operands, term.detail)
        else:
            done[term] = replace(term.detail)
    return done[term]


def restrided(terms: list[Term], shape: Shape, restride: Restride) -> list[Term] | None:
    """The terms as seen through a view, or None if a leaf can't follow it."""
    moved: dict[Access, Term] = {}
    for term in terms:
        for access in term.leaves:
            if (result := restride(access.strides)) is None:
                return None
            kind, source, _, offset, dtype = access
            moved[access] = leaf(
                Access(kind, source, normalised(shape, result[0]), offset + result[1], dtype)
            )
    done: dict[Term, Term] = {}
    return [with_leaves(term, moved.__getitem__, done) for term in terms]


def tensor_at(access: Access, shape: Shape) -> Tensor:
    """The memory that a load reads."""
    tensor: Tensor = access.source.tensor
    viewed = Tensor(
        tensor.slot, Layout(shape, access.strides, access.dtype, tensor.layout.alignment), tensor.offset
    )
    return viewed.shifted(access.offset) if access.offset else viewed
