"""Groups: the stores that one kernel makes, and the rules by which another store may join them."""

from __future__ import annotations

import math
from typing import NamedTuple

from anygfx.compute.ops.axes import kept_shape
from anygfx.compute.ops.expressions.terms import (
    Access,
    Allocation,
    Term,
    as_stored,
    leaf,
    restrided,
    with_leaves,
)
from anygfx.compute.runtime.dtypes import BOOL
from anygfx.compute.runtime.layout import Layout, Shape

# Beyond these a kernel would run short of registers, or take long to compile.
_MOST_OPERANDS = 20
_MOST_REDUCTIONS = 4
_MOST_DEPTH = 120


class Split(NamedTuple):
    """How a reduction is shared out. Each of `parts` workgroups gives a partial result."""

    along_kept: bool  # neighbouring threads take neighbouring results, not neighbouring terms of one
    parts: int


class Store(NamedTuple):
    """`target` is a load of the elements that it writes, or a scatter."""

    term: Term
    target: Term

    @property
    def allocation(self) -> Allocation:
        allocation: Allocation = next(iter(self.target.leaves)).source
        return allocation


class Group:
    """Stores over one `shape`. Those of reductions, and of what follows from them alone, don't move along
    the reduced axes.
    """

    def __init__(self, shape: Shape, stores: list[Store], split: Split | None = None) -> None:
        self.shape = shape
        self.stores = stores
        self.split = split
        self.reduced: Shape = ()
        if split:
            strides = next(target.detail.strides for term, target in stores if term.formula == "reduce")
            self.reduced = tuple(
                axis for axis, length in enumerate(shape) if length > 1 and not strides[axis]
            )

    @property
    def reads(self) -> dict[Access, None]:
        return {access: None for store in self.stores for access in store.term.leaves}

    def is_same_in_all_rows(self, access: Access) -> bool:
        """Whether it is like a norm's weights, which come from cache, and so needn't be loaded early."""
        kept = [axis for axis, length in enumerate(self.shape) if length > 1 and axis not in self.reduced]
        by_rows = self.split is not None and not self.split.along_kept
        return by_rows and bool(kept) and not any(access.strides[axis] for axis in kept)

    def reshaped(self, shape: Shape) -> Group | None:
        if shape == self.shape:
            return self

        def restride(strides: Shape) -> tuple[Shape, int] | None:
            layout = Layout(self.shape, strides, BOOL).reshaped(shape)
            return layout and (layout.strides, 0)

        terms = restrided([term for store in self.stores for term in store], shape, restride)
        return None if terms is None else Group(shape, list(map(Store, terms[::2], terms[1::2])), self.split)

    def joined(self, other: Group) -> Group | None:
        """This group with the one store of `other`, if one kernel can make them all."""
        size, other_size = math.prod(self.shape), math.prod(other.shape)
        if self.stores[0].target.formula == "scatter":
            return None
        if self.split and other.split and self.split != other.split:
            return None
        if size == other_size:
            ours, theirs = self, other.reshaped(self.shape)
            if theirs is None and (reshaped := self.reshaped(other.shape)):
                ours, theirs = reshaped, other
            if theirs is None or (ours.split and theirs.split and ours.reduced != theirs.reduced):
                return None
        elif self.split and self.split.parts == 1 and not other.split:
            rows = kept_shape(self.shape, self.reduced)
            ours, theirs = self, other.reshaped(rows) if math.prod(rows) == other_size else None
        else:
            return None
        return theirs and ours._with(theirs.stores[0], theirs.split)

    def _with(self, store: Store, split: Split | None) -> Group | None:
        written = {earlier.allocation: earlier for earlier in self.stores}
        if store.allocation in written:
            return None
        forwarded: dict[Access, Term] = {}
        for access in store.term.leaves:
            if earlier := written.get(access.source):
                is_partial = earlier.term.formula == "reduce" and self.split and self.split.parts > 1
                if access != earlier.target.detail or is_partial:
                    return None
                # Other kernels may load the same element, and all must agree on it.
                forwarded[access] = as_stored(earlier.term, access.dtype)
        term = with_leaves(store.term, lambda access: forwarded.get(access) or leaf(access), {})
        group = Group(self.shape, [*self.stores, Store(term, store.target)], self.split or split)
        reads, reductions = group.reads, {made.term for made in group.stores if made.term.formula == "reduce"}
        if len(reads) + len(group.stores) > _MOST_OPERANDS or len(reductions) > _MOST_REDUCTIONS:
            return None
        return None if term.depth > _MOST_DEPTH or overwrites_what_it_reads(reads, store) else group


def overwrites_what_it_reads(reads: dict[Access, None], store: Store) -> bool:
    """Whether one thread could write an element that another thread reads."""
    allocation = store.allocation
    return any(access.source is allocation and access != store.target.detail for access in reads)
