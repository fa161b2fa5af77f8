"""From values to steps: which values are stored, and which stores share a kernel."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from anygfx.compute.ops.expressions import epilogues, nodes
from anygfx.compute.ops.expressions.batching import Planned, batched
from anygfx.compute.ops.expressions.codegen import plan_group
from anygfx.compute.ops.expressions.fusion import Group, Split, Store, overwrites_what_it_reads
from anygfx.compute.ops.expressions.graph import cast, packed_like
from anygfx.compute.ops.expressions.indexing import gather_term, scatter_term
from anygfx.compute.ops.expressions.loop_nest import split_of
from anygfx.compute.ops.expressions.nodes import Value
from anygfx.compute.ops.expressions.terms import (
    Access,
    Allocation,
    Term,
    as_stored,
    leaf,
    normalised,
    restrided,
    tensor_at,
    whole,
    with_leaves,
)
from anygfx.compute.ops.plan import Plan, Tensor
from anygfx.compute.runtime.dtypes import BOOL
from anygfx.compute.runtime.layout import Layout, Shape, dense

# A term is computed again by each of its users only up to this cost.
_MOST_SHARED_COST = 7
_MOST_BROADCAST_COST = 24
# A term beyond these is stored, and its user starts afresh.
_MOST_LOADS, _MOST_LEAVES, _MOST_COST, _MOST_DEPTH = 8, 16, 600, 40
_LEAST_SPARSITY = 8  # a gather that takes fewer than one element in this many computes just those
_MOST_LAUNCH_BOUND_ELEMENTS = 4096  # such as running statistics, which take less time than a launch
_MOST_STEPS_PUT_OFF = 8  # a call that waits for its epilogue keeps its operands in memory


def plan_values(
    plan: Plan, results: Sequence[Value], updates: Sequence[tuple[Tensor, Value]] = ()
) -> list[Tensor]:
    """Computes `results` into new dense arrays, and writes each update's value, of its shape, to its tensor.

    An updated tensor may be an input too, but must not overlap any other.
    """
    updates = [(tensor, cast(value, tensor.dtype)) for tensor, value in updates]
    schedule = _Schedule(plan, results, updates)
    accesses = [schedule.result(value) for value in results]
    schedule.update(updates)
    schedule.emit()
    return [
        access.source.tensor.viewed(packed_like(value))
        for access, value in zip(accesses, results, strict=True)
    ]


def plan_store(plan: Plan, value: Value, out: Tensor) -> None:
    plan_values(plan, (), [(out, value)])


class _CallStep(NamedTuple):
    node: nodes.Call
    operands: list[Access]
    results: list[Allocation]
    epilogue: Group | None = None


class _Schedule:
    def __init__(self, plan: Plan, results: Sequence[Value], updates: Sequence[tuple[Tensor, Value]]) -> None:
        self._plan = plan
        self._steps: list[Group | _CallStep] = []
        self._terms: dict[Value, Term] = {}
        self._calls: dict[Value, _CallStep] = {}
        self._external: dict[Tensor, Allocation] = {}
        self._returned: set[Allocation] = set()

        roots = [*results, *(value for _, value in updates)]
        order = _operands_first(roots)
        self._uses, self._in_memory = _demands(order, roots, results)
        self._homes = {value: tensor for tensor, value in updates}  # where each may be assembled
        self._inputs = [node for node in order if isinstance(node, nodes.Input)]
        for node in order:
            if isinstance(node, nodes.Call):
                self._call(node)
            else:
                self._terms[node] = self._term_of(node)

    def result(self, value: Value) -> Access:
        access: Access = self._terms[value].detail
        layout = packed_like(value)
        if not self._fills_own_allocation(access, layout) or access.source in self._returned:
            access = self._stored(self._terms[value], layout).detail
        access.source.is_needed = True
        self._returned.add(access.source)
        return access

    def update(self, updates: Sequence[tuple[Tensor, Value]]) -> None:
        stores = []
        for tensor, value in updates:
            store = Store(self._terms[value], leaf(whole(self._allocation_of(tensor))))
            if store.term.detail == store.target.detail:
                continue
            # Every old element is read before any is written. The copy that this takes usually fuses away.
            if len(updates) > 1 or overwrites_what_it_reads(store.term.leaves, store):
                is_small_pair = len(updates) == 2 and value.size <= _MOST_LAUNCH_BOUND_ELEMENTS
                store = store._replace(term=self._stored(store.term, packed_like(value), is_small_pair))
            stores.append((value.shape, store))
        for shape, store in stores:
            self._place(shape, store)

    def emit(self) -> None:
        for place, step in enumerate(self._steps):
            if isinstance(step, Group):
                step.stores = [store for store in step.stores if store.allocation.is_needed]
                self._make_epilogue(step, place)
        run: list[Planned] = []  # the generated kernels since the last hand-written one
        for step in self._steps:
            if isinstance(step, _CallStep):
                self._plan.launches += batched(run)
                run = []
                self._emit_call(step)
            elif step.stores:  # only an empty view may have been taken of them
                for store in step.stores:
                    self._allocate(store.allocation)
                run.append(Planned(step, plan_group(self._plan, step), self._plan.launches.pop()))
        self._plan.launches += batched(run)
        for allocation in self._returned:
            self._allocate(allocation)  # nothing writes an empty one

    def _make_epilogue(self, group: Group, place: int) -> None:
        """Puts off a call until the first group that reads its result, if that can be its epilogue."""
        for result in {access.source: None for access in group.reads if access.kind == "load"}:
            call = self._steps[result.step] if result.step >= 0 else None
            if not (isinstance(call, _CallStep) and call.node.takes_epilogue) or call.epilogue:
                continue
            is_overwritten = any(operand.source.step > result.step for operand in call.operands)
            if is_overwritten or min(result.readers) < place or place - result.step > _MOST_STEPS_PUT_OFF:
                continue
            keeps_result = result in self._returned or max(result.readers) > place
            if epilogue := epilogues.over_result(group, result, keeps_result):
                self._steps[result.step], self._steps[place] = Group((), []), call._replace(epilogue=epilogue)
                return

    def _emit_call(self, step: _CallStep) -> None:
        given = zip(step.operands, step.node.operands, strict=True)
        operands = [self._tensor_at(access, value.shape) for access, value in given]
        if step.epilogue is None:
            results = [self._tensor_at(whole(result), result.layout.shape) for result in step.results]
            step.node.planner(self._plan, *operands, *results)
        else:
            for store in step.epilogue.stores:
                self._allocate(store.allocation)
            epilogue = epilogues.written(step.epilogue, step.results[0])
            never_written = epilogue.operands[0].viewed(step.results[0].layout)
            step.node.planner(self._plan, *operands, never_written, epilogue=epilogue)

    def _tensor_at(self, access: Access, shape: Shape) -> Tensor:
        self._allocate(access.source)
        return tensor_at(access, shape)

    def _allocate(self, allocation: Allocation) -> None:
        if allocation.is_needed and allocation.tensor is None:
            make = self._plan.result if allocation in self._returned else self._plan.temporary
            layout = allocation.layout
            allocation.tensor = make(layout.shape, layout.dtype, layout.memory_order())

    def _term_of(self, node: Value) -> Term:
        if isinstance(node, nodes.Input):
            return leaf(whole(self._allocation_of(node.tensor)))
        if not node.size:
            return leaf(whole(Allocation(packed_like(node))))
        if isinstance(node, nodes.Pointwise):
            return self._stored_if_worthwhile(node, self._applied(node))
        if isinstance(node, nodes.View):
            return self._viewed(node)
        if isinstance(node, nodes.Constant):
            return Term("constant", node.dtype, (), node)
        if isinstance(node, nodes.Iota):
            return leaf(Access("iota", node, normalised(node.shape, (node.step,)), node.start, node.dtype))
        if isinstance(node, nodes.Random):
            return leaf(Access("random", node, normalised(node.shape, node.strides), 0, node.dtype))
        if isinstance(node, nodes.Result):
            return leaf(whole(self._calls[node.operands[0]].results[node.place]))
        if isinstance(node, nodes.Reduce):
            return self._reduced(node)
        if isinstance(node, nodes.Gather):
            return self._stored_if_worthwhile(node, self._gathered(node))
        if isinstance(node, nodes.Reinterpreted):
            return self._reinterpreted(node)
        assert isinstance(node, nodes.Assembled)
        return self._assembled(node)

    def _allocation_of(self, tensor: Tensor) -> Allocation:
        if tensor not in self._external:
            self._external[tensor] = Allocation(tensor.layout, tensor)
        return self._external[tensor]

    def _stored_if_worthwhile(self, node: Value, term: Term) -> Term:
        if term.formula == "load" and term.detail.strides == normalised(node.shape, node.strides):
            return term
        if (
            node in self._in_memory
            or _is_large(term)
            or (self._uses[node] > 1 and _is_worth_sharing(term, node.shape))
        ):
            return self._stored(term, node.layout)
        return term

    def _applied(self, node: nodes.Pointwise) -> Term:
        operands = [self._terms[operand] for operand in node.operands]
        if node.formula == "copy":
            return operands[0]
        if node.dtype == BOOL and len({operand.dtype for operand in operands}) == 1:
            # A value must equal its stored copy, and its maximum, or the gradient of a maximum is 0 / 0.
            operands = [as_stored(operand, operand.dtype) for operand in operands]
        return Term(node.formula, node.dtype, tuple(operands))

    def _viewed(self, node: nodes.View) -> Term:
        (source,) = node.operands
        term = self._terms[source]
        is_costly = node.size > source.size and term.cost > _MOST_BROADCAST_COST and term.leaves
        viewed = None if is_costly else restrided([term], node.shape, node.restride)
        if viewed is None:
            # A value's own strides can follow any view of it, and so can those of C's order.
            layout = packed_like(source)
            layout = layout if node.restride(layout.strides) else dense(source.shape, source.dtype)
            self._terms[source] = term = self._stored(term, layout)
            viewed = restrided([term], node.shape, node.restride)
        assert viewed
        is_shared = (
            self._uses[node] > 1 and node.size <= source.size and _is_worth_sharing(viewed[0], node.shape)
        )
        return self._stored(viewed[0], packed_like(node)) if is_shared else viewed[0]

    def _gathered(self, node: nodes.Gather) -> Term:
        """A few elements of a large array are computed from the same elements of its operands."""
        source, *indices = node.operands
        term, places = self._terms[source], [self._terms[index] for index in indices]
        if not (_takes_few(node) and all(access.kind == "load" for access in term.leaves)):
            term = leaf(self._memory_of(source))
        return with_leaves(term, lambda access: gather_term(access, places, node.ndim), {})

    def _reinterpreted(self, node: nodes.Reinterpreted) -> Term:
        (source,) = node.operands
        term = self._terms[source]
        if term.formula != "load" or term.detail.strides != normalised(source.shape, source.strides):
            # The strides may be a view's, which leave gaps.
            low, high = source.layout.extent()
            span = Allocation(dense((high - low,), source.dtype))
            strides = normalised(source.shape, source.strides)
            store = Store(term, leaf(Access("load", span, strides, -low, source.dtype)))
            self._place(source.shape, store)
            term = store.target
        offset = term.detail.offset * source.dtype.itemsize // node.dtype.itemsize + node.offset
        return leaf(
            Access("load", term.detail.source, normalised(node.shape, node.strides), offset, node.dtype)
        )

    def _reduced(self, node: nodes.Reduce) -> Term:
        (source,) = node.operands
        term, shape = self._terms[source], source.shape
        split, result = split_of(self._plan.chip, shape, node.axes, term), Allocation(node.layout)
        target = whole(result)
        if split.parts > 1:
            partials = Allocation(dense((split.parts, *node.shape), node.dtype))
            first = Store(
                Term("reduce", node.dtype, (term,), node.formula), leaf(target._replace(source=partials))
            )
            self._place(shape, first, split)
            term, shape = leaf(whole(partials)), partials.layout.shape
            split, target = Split(node.size > 1, 1), target._replace(strides=(0, *target.strides))
        self._place(shape, Store(Term("reduce", node.dtype, (term,), node.formula), leaf(target)), split)
        return leaf(whole(result))

    def _assembled(self, node: nodes.Assembled) -> Term:
        allocation, writes = Allocation(node.layout), node.writes
        if self._can_assemble_at_home(node):
            allocation, writes = self._allocation_of(self._homes[node]), writes[1:]
        allocation.is_needed = True
        for value, strides, offset, indices in writes:
            if indices:
                terms = [self._terms[index] for index in indices]
                target = scatter_term(whole(allocation), terms, value.ndim)
            else:
                target = leaf(
                    Access("load", allocation, normalised(value.shape, strides), offset, node.dtype)
                )
            self._place(value.shape, Store(self._terms[value], target), may_join=False)
        return leaf(whole(allocation))

    def _can_assemble_at_home(self, node: nodes.Assembled) -> bool:
        """Whether the node updates part of the tensor that it goes to, and nothing else reads that."""
        home, base = self._homes.get(node), node.writes[0].value
        if home is None or [reader for reader in self._inputs if reader.tensor == home] != [base]:
            return False
        if self._uses[base] > 1 or node.operands.count(base) > 1:
            return False
        alike = normalised(home.shape, home.strides) == normalised(node.shape, node.strides)
        return base.shape == node.shape and (alike or bool(node.writes[-1].indices))

    def _call(self, node: nodes.Call) -> None:
        operands = [self._memory_of(operand) for operand in node.operands]
        step = self._calls[node] = _CallStep(node, operands, [Allocation(layout) for layout in node.layouts])
        for access in operands:
            self._note_read(access.source, len(self._steps))
        for result in step.results:
            result.step, result.is_needed = len(self._steps), True
        self._steps.append(step)

    def _memory_of(self, value: Value) -> Access:
        if self._terms[value].formula != "load":
            self._terms[value] = self._stored(self._terms[value], packed_like(value))
        access: Access = self._terms[value].detail
        return access

    def _fills_own_allocation(self, access: object, layout: Layout) -> bool:
        return (
            isinstance(access, Access)
            and access.kind == "load"
            and access.source.tensor is None
            and (access.strides, access.offset) == (normalised(layout.shape, layout.strides), 0)
            and access.source.layout.nbytes == layout.nbytes
        )

    def _stored(self, term: Term, layout: Layout, joins_last: bool = False) -> Term:
        target = leaf(whole(Allocation(layout)))
        self._place(layout.shape, Store(term, target), joins_last=joins_last)
        return target

    def _place(
        self,
        shape: Shape,
        store: Store,
        split: Split | None = None,
        may_join: bool = True,
        joins_last: bool = False,
    ) -> None:
        """Adds the store to a group that makes or reads its operands, or else to a new one.

        With `joins_last`, the last group will do too, though they share nothing.
        """
        if 0 in shape:
            return
        alone, written = Group(shape, [store], split), store.allocation
        read = [access.source for access in store.term.leaves if isinstance(access.source, Allocation)]
        earliest = max([written.step, *written.readers, *(allocation.step for allocation in read)])
        # Sharing one number, such as a gradient's scale, is no reason for large stores to share a kernel.
        shared = [allocation for allocation in read if allocation.layout.size > 1]
        near = {earliest, *(step for allocation in shared for step in allocation.readers)} if may_join else ()
        near = {*near, len(self._steps) - 1} if joins_last else near
        for step in sorted(step for step in near if step >= max(earliest, 0)):
            group = self._steps[step]
            if isinstance(group, Group) and (joined := group.joined(alone)):
                self._steps[step] = joined
                break
        else:
            step, joined = len(self._steps), alone
            self._steps.append(alone)
        written.step = step
        term, target = joined.stores[-1]
        for access in (*term.leaves, *list(target.leaves)[1:]):
            if isinstance(access.source, Allocation):
                self._note_read(access.source, step)

    @staticmethod
    def _note_read(allocation: Allocation, step: int) -> None:
        allocation.is_needed = True
        allocation.readers.append(step)


def _takes_few(node: Value) -> bool:
    return isinstance(node, nodes.Gather) and node.size * _LEAST_SPARSITY <= node.operands[0].size


def _is_large(term: Term) -> bool:
    if len(term.leaves) > _MOST_LEAVES or term.cost > _MOST_COST or term.depth > _MOST_DEPTH:
        return True
    # A position takes one register, where a load holds a whole run.
    return sum(access.kind in ("load", "random") for access in term.leaves) > _MOST_LOADS


def _is_worth_sharing(term: Term, shape: Shape) -> bool:
    """Whether computing the term again costs more than reading it. Broadcast operands stay in cache."""
    large = [part for part in term.leaves if part.kind != "iota" and part.strides.count(0) == shape.count(1)]
    return len(large) > 1 or (bool(term.leaves) and term.cost > _MOST_SHARED_COST)


def _operands_first(roots: Sequence[Value]) -> list[Value]:
    """The nodes that the roots need, in the order in which they were made."""
    seen, waiting = set(roots), list(roots)
    while waiting:
        for operand in waiting.pop().operands:
            if operand not in seen:
                seen.add(operand)
                waiting.append(operand)
    return sorted(seen, key=lambda node: node.number)


def _demands(
    order: list[Value], roots: Sequence[Value], results: Sequence[Value]
) -> tuple[Counter[Value], set[Value]]:
    """How often each node is used, and the nodes that must be in memory."""
    uses, in_memory = Counter(roots), set(results)
    for node in reversed(order):
        is_view = isinstance(node, nodes.View)
        uses.update(set(node.operands))
        if isinstance(node, nodes.Call):
            in_memory.update(node.operands)
        elif (isinstance(node, nodes.Gather | nodes.Reinterpreted) and not _takes_few(node)) or (
            is_view and node in in_memory and node.size >= node.operands[0].size
        ):
            in_memory.add(node.operands[0])
    return uses, in_memory
