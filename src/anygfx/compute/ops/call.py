"""What every operation's call goes through: find the device, reuse or make the plan, run it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from anygfx._support.errors import BadType, BadValue
from anygfx.compute.array import creation
from anygfx.compute.array.array import Array
from anygfx.compute.array.dispatch import TRACE, require_values
from anygfx.compute.ops.copy import plan_copy
from anygfx.compute.ops.expressions.nodes import Input, Value
from anygfx.compute.ops.expressions.schedule import plan_store, plan_values
from anygfx.compute.ops.plan import Plan, Tensor
from anygfx.compute.ops.plan_cache import PlanCache
from anygfx.compute.ops.program import Program
from anygfx.compute.runtime.backend import Chip
from anygfx.compute.runtime.buffer import Buffer, bind, is_same_view, may_overlap, memory_of, note_reads
from anygfx.compute.runtime.device import Device, chip_of
from anygfx.compute.runtime.layout import Layout
from anygfx.compute.runtime.stream import Stream

# Holds each `Prepared`, and whatever else must go when a choice changes. Kernels stay loaded.
PROGRAMS: defaultdict[Device, PlanCache[Any]] = defaultdict(
    lambda: PlanCache(bytes_of=lambda prepared: prepared.table_bytes)
)


@dataclass(frozen=True, eq=False)
class Operation:
    """`planner(plan, *operands, *scalars, *options)` checks a call, plans it, and returns its results.

    The last operand is `out`. A result is a tensor that the planner allocated, or `out`.
    """

    planner: Callable[..., tuple[Tensor, ...]]
    operands: tuple[str, ...]
    required: int  # how many of the first operands must be given
    scalars: int = 0
    updated: tuple[int, ...] = ()  # operands besides `out` that are written
    in_place: tuple[int, ...] = ()  # operands that may be the very same view as `out`
    # `expression(*inputs, *options)` is the result as a value that `fuse` can merge with its neighbours.
    expression: Callable[..., Value] | None = None
    takes_epilogue: bool = False  # on floats, the planner takes an `epilogue=`, as a `nodes.Call`'s may

    @classmethod
    def of(cls, expression: Callable[..., Value], *inputs: str, in_place: tuple[int, ...] = ()) -> Operation:
        """The operation that is no more than its expression."""

        def planner(plan: Plan, *arguments: Any) -> tuple[Tensor]:
            tensors, (out, *options) = arguments[: len(inputs)], arguments[len(inputs) :]
            value = expression(*map(Input, tensors), *options)
            if out is None:
                return (plan_values(plan, [value])[0],)
            plan_store(plan, value, plan.destination(out, value.shape, value.dtype))
            return (out,)

        return cls(planner, (*inputs, "out"), len(inputs), in_place=in_place, expression=expression)

    def plan(
        self, chip: Chip, layouts: Sequence[Layout | None], options: Sequence[Any], detour: bool = False
    ) -> tuple[Plan, tuple[Tensor, ...]]:
        """With `detour`, the result goes through a temporary, since `out` overlaps an input."""
        plan = Plan(chip)
        *inputs, out = tensors = [plan.operand(layout) for layout in layouts]
        scalars = [plan.scalar() for _ in range(self.scalars)]
        for place in (*self.updated, -1):
            if (tensor := tensors[place]) and tensor.layout.may_overlap_itself():
                raise BadValue(
                    f"{self.operands[place]} has strides {tensor.strides} for shape {tensor.shape}, so its "
                    "elements may share memory; expected each to have its own"
                )
        if not (out and detour):
            return plan, self.planner(plan, *tensors, *scalars, *options)
        temporary = plan.temporary(out.shape, out.dtype, out.layout.memory_order())
        results = self.planner(plan, *inputs, temporary, *scalars, *options)
        plan_copy(plan, temporary, out)
        return plan, tuple(out if result.slot == temporary.slot else result for result in results)

    def __call__(
        self,
        operands: Sequence[Any],
        scalars: Sequence[float],
        options: tuple[Hashable, ...],
        stream: Stream | None,
    ) -> list[Array]:
        if trace := TRACE.get():
            recorded: list[Array] = trace.record(self, operands, scalars, options)
            return recorded
        bound = bind(operands, stream)
        if bound is None or operands[self.required - 1] is None:
            return self._with_host_operands(operands, scalars, options, stream)
        device, stream, layouts, values, is_plain = bound
        out = operands[-1]
        detour = not is_plain and out is not None and self._overlaps_an_input(out, operands)
        key = (self, detour, options, *layouts)
        prepared = PROGRAMS[device].recent.get(key) or self.prepared(device, layouts, options, detour)
        if not is_plain:
            self._order_streams(operands, stream)
        values += scalars
        memories = prepared.program.run(values, stream)
        results = []  # a comprehension would cost every call a frame and its closure
        for place, layout in prepared.results:
            results.append(
                out if place is None else Array(device, memories[place], memories[place].address, layout)
            )
        return results

    def prepared(
        self, device: Device, layouts: Sequence[Layout | None], options: Sequence[Any], detour: bool = False
    ) -> Prepared:
        key = (self, detour, options, *layouts)
        prepared: Prepared | None = PROGRAMS[device].find(key)
        if prepared:
            return prepared
        plan, results = self.plan(chip_of(device), layouts, options, detour)
        places = {tensor.slot: place for place, tensor in enumerate(plan.allocations)}
        program = Program(device, plan, {result.slot for result in results})
        prepared = Prepared(program, [(places.get(result.slot), result.layout) for result in results])
        PROGRAMS[device].add(key, prepared)
        return prepared

    def _overlaps_an_input(self, out: Buffer, operands: Sequence[Buffer | None]) -> bool:
        for place, operand in enumerate(operands[:-1]):
            if operand is None or (place in self.in_place and is_same_view(out, operand)):
                continue
            if may_overlap(out, operand):
                return True
        return False

    def _written(self, operands: Sequence[Any]) -> list[int]:
        return [place for place in (*self.updated, len(operands) - 1) if operands[place] is not None]

    def _order_streams(self, operands: Sequence[Any], stream: Stream) -> None:
        for place in self._written(operands):
            memory = memory_of(operands[place])
            if not memory.writable:
                raise BadValue(f"{self.operands[place]} is read-only; expected an array that can be written")
            if memory.writer is not stream or memory.readers:
                memory.before_write(stream)
        note_reads(operands, stream)

    def _with_host_operands(
        self,
        operands: Sequence[Any],
        scalars: Sequence[float],
        options: tuple[Hashable, ...],
        stream: Stream | None,
    ) -> list[Any]:
        """Brings other libraries' arrays to the device, and copies back what the operation wrote."""
        for name, operand in zip(self.operands[: self.required], operands, strict=False):
            if operand is None:
                raise BadType(f"{name} is None; expected an array")
        device = common_device(self.operands, operands, stream)
        written = self._written(operands)
        brought = [
            None if operand is None else creation.operand(name, operand, device, is_written=place in written)
            for place, (name, operand) in enumerate(zip(self.operands, operands, strict=True))
        ]
        results = self(brought, scalars, options, stream)
        for place in written:
            if isinstance(operands[place], np.ndarray):
                operands[place][...] = creation.operand("", brought[place], device).numpy()
        return [operands[-1] if result is brought[-1] else result for result in results]


def common_device(names: Sequence[str], operands: Sequence[Any], stream: Stream | None) -> Device:
    placed = [
        (name, device)
        for name, operand in zip(names, operands, strict=True)
        if (device := creation.device_of(operand))
    ]
    for name, device in placed[1:]:
        if device is not placed[0][1]:
            raise BadValue(
                f"{name} is on {device!r}; expected {placed[0][1]!r}, the device of {placed[0][0]}"
            )
    if placed:
        return placed[0][1]
    return stream.device if isinstance(stream, Stream) else creation.chosen_device(None)


class Prepared(NamedTuple):
    program: Program
    results: list[tuple[int | None, Layout]]  # each one's place among the allocations; None for `out`

    @property
    def table_bytes(self) -> int:
        return self.program.table_bytes


def real_number(name: str, given: Any) -> float:
    if type(given) is float:
        return given
    number = complex_number(name, given)
    if number.imag:
        raise BadType(f"{name} is {given!r}; expected a real number")
    return number.real


def complex_number(name: str, given: Any) -> complex:
    if type(given) is float or (type(given) is int and abs(given) < 2**63):
        return complex(given)
    if getattr(given, "weak_type", None):
        require_values(name)
    if isinstance(given, str | bytes | Buffer) or np.ndim(given):
        raise BadType(f"{name} must be a number, not {type(given).__name__}")
    try:
        return complex(given)
    except (TypeError, ValueError, OverflowError):
        raise BadType(f"{name} must be a number that fits a double, not {given!r:.40}") from None
