"""Traces a function of tensors once for each signature, and from then on replays its plan."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from anygfx._support.errors import OutOfMemory
from anygfx.compute.frameworks.torch.aten.arguments import Number
from anygfx.compute.frameworks.torch.aten.results import Argument, NewTensor, maker
from anygfx.compute.frameworks.torch.aten.shortcut import Shortcuts, described
from anygfx.compute.frameworks.torch.aten.signature import WORD, Overlaps, are_factors, describe
from anygfx.compute.frameworks.torch.aten.traced import Traced, Untraceable, fresh
from anygfx.compute.frameworks.torch.aten.tracer import Tracer, flattened, mapped
from anygfx.compute.frameworks.torch.device.current import NAME, gpu, on_switch
from anygfx.compute.frameworks.torch.device.dtypes import TORCH_DTYPES, numpy_dtype
from anygfx.compute.frameworks.torch.device.errors import out_of_memory
from anygfx.compute.frameworks.torch.device.random import next_philox
from anygfx.compute.frameworks.torch.device.tensors import layout_of, memory_of, span
from anygfx.compute.ops import plan as planning
from anygfx.compute.ops.copy import plan_copy
from anygfx.compute.ops.expressions import graph
from anygfx.compute.ops.expressions.nodes import Constant, Input, Value
from anygfx.compute.ops.expressions.schedule import plan_values
from anygfx.compute.ops.long_program import LongProgram
from anygfx.compute.ops.plan import Bits, Plan
from anygfx.compute.ops.plan_cache import PlanCache
from anygfx.compute.ops.program import Program
from anygfx.compute.runtime.device import chip_of
from anygfx.compute.runtime.dtypes import FLOAT64, INT64, UINT8
from anygfx.compute.runtime.stream import backlog_of, capture_of, direct_handle

# Called with a Tracer, and with the positional and keyword arguments, whose tensors are traced.
Traceable = Callable[[Tracer, Sequence[Any], dict[str, Any]], Any]

_UNTRACEABLE = "untraceable"
_MOST_LAUNCHES_OF_A_SHORT_PLAN = 4  # which takes all its memory at once

# Each replay is here under its signature and, once the shortcut knows it, under the shortcut's.
_replays: PlanCache[Any] = PlanCache(
    most_plans=32768, bytes_of=lambda replay: replay.table_bytes if isinstance(replay, Replay) else 0
)
SHORTCUTS = Shortcuts(_replays.recent)
on_switch(_replays.clear)


def replayed(
    trace: Traceable,
    otherwise: Callable[..., Any],
    takes_numbers: bool = False,
    in_turn: bool = False,
    diverted: Callable[..., Any] | None = None,
) -> Callable[..., Any]:
    """A function that runs what `trace` does as one plan. Where it can't be traced, `otherwise` is called.

    With `takes_numbers`, the integers and floats among its arguments are traced as `Number`s.
    With `in_turn`, later writes must see earlier ones, so arguments that overlap also go to `otherwise`.
    `diverted` may take a call over, or return NotImplemented. It must decide by what a signature knows.
    """
    default_dtype = torch.get_default_dtype

    def run(unknown: bytes | None, args: Sequence[Any], kwargs: dict[str, Any] | None) -> Any:
        kwargs = kwargs or {}
        if diverted and (results := diverted(*args, **kwargs)) is not NotImplemented:
            return results
        signature: list[Hashable] = [trace, default_dtype()]
        values: list[Any] = []
        tensors: list[Tensor] = []
        describe(args, signature, values, tensors, takes_numbers)
        if kwargs:
            signature += kwargs
            describe(kwargs.values(), signature, values, tensors, takes_numbers)
        key = tuple(signature)
        replay = _replays.recent.get(key) or _prepared(key, trace, args, kwargs, takes_numbers)
        if unknown and type(replay) is Replay and (shortcut := replay.shortcut(values)):
            _replays.add(unknown, shortcut)
        if type(replay) is Replay and replay.overlaps and replay.overlaps.among(values):
            if in_turn:
                return otherwise(*args, **kwargs)
            replay = _prepared((key, "detour"), trace, args, kwargs, takes_numbers, detour=True)
        if isinstance(replay, str):
            return otherwise(*args, **kwargs)
        return replay.run(values, tensors, _generator_among(args, kwargs) if replay.draws else None)

    return SHORTCUTS.before(run, takes_numbers)


def allocating(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Speeds up a function of no tensors, which only makes an unwritten tensor on a storage of its own."""

    def run(unknown: bytes | None, args: Sequence[Any], kwargs: dict[str, Any] | None) -> Tensor:
        tensor = function(*args, **kwargs or {})
        if unknown and _replays.recent.get((unknown,)):
            _replays.add(unknown, _allocation_like(tensor))
        elif unknown:  # many shapes come only once
            _replays.add((unknown,), True)
        return tensor

    return SHORTCUTS.before(run, takes_numbers=False)


def _allocation_like(tensor: Tensor) -> object:
    device = gpu()
    plan = Plan(chip_of(device))
    plan.result((tensor.untyped_storage().nbytes(),), UINT8)
    result = NewTensor(0, (tuple(tensor.shape), tensor.stride(), tensor.dtype))
    return described(Program(device, plan), device.default_stream, (), None, (), result)


def _generator_among(args: Sequence[Any], kwargs: dict[str, Any]) -> torch.Generator | None:
    return next((item for item in (*args, *kwargs.values()) if isinstance(item, torch.Generator)), None)


def replay_consuming(trace: Traceable, arguments: list[Any]) -> Any:
    """Replays `trace` and empties `arguments`, so that each tensor can be freed after its last use."""
    signature: list[Hashable] = [trace, torch.get_default_dtype()]
    values: list[Any] = []
    tensors: list[Tensor] = []
    describe(arguments, signature, values, tensors, False)
    key = tuple(signature)
    replay = _replays.recent.get(key) or _prepared(key, trace, arguments, {}, False)
    if isinstance(replay, Replay) and replay.overlaps and replay.overlaps.among(values):
        replay = _prepared((key, "detour"), trace, arguments, {}, False, detour=True)
    assert isinstance(replay, Replay)
    arguments.clear()
    return replay.run(values, tensors, None)


def _prepared(
    key: Hashable,
    trace: Traceable,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    takes_numbers: bool,
    detour: bool = False,
) -> Replay | str:
    if known := _replays.find(key):
        return known
    try:
        return _replays.add(key, Replay(trace, args, kwargs, takes_numbers, detour))
    except Untraceable:
        return _replays.add(key, _UNTRACEABLE)
    except OutOfMemory as error:  # for a table
        raise out_of_memory(error) from None


class Replay:
    """With `detour`, all is computed before any argument is written, since some of them share memory."""

    def __init__(
        self, trace: Traceable, args: Sequence[Any], kwargs: dict[str, Any], takes_numbers: bool, detour: bool
    ) -> None:
        device = gpu()
        plan = Plan(chip_of(device))
        tracer = Tracer(plan)
        inputs = _Inputs(plan, takes_numbers)
        with tracer.tracing():
            args = [inputs.traced(argument) for argument in args]
            returned = trace(
                tracer, args, {name: inputs.traced(argument) for name, argument in kwargs.items()}
            )

        places = {id(traced): place for place, (_, _, traced) in enumerate(inputs.tensors)}
        results = flattened(returned)
        new = [result.value for result in results if isinstance(result, Traced) and id(result) not in places]
        updates = inputs.updates()
        made = iter(_plan(plan, new, updates, detour))
        owned, kept = [tensor.slot for _, tensor, _ in inputs.tensors], set[int]()
        allocations = {tensor.slot: place for place, tensor in enumerate(plan.allocations)}

        def placed(result: Any) -> Any:
            if isinstance(result, list | tuple):
                return (list if isinstance(result, list) else tuple)(map(placed, result))
            if not isinstance(result, Traced):
                return result
            if (place := places.get(id(result))) is not None:
                kept.add(owned[place])
                return Argument(place)
            tensor = next(made)
            kept.add(tensor.slot)
            layout = (tensor.shape, tensor.strides, TORCH_DTYPES[tensor.dtype])
            return NewTensor(allocations[tensor.slot], layout)

        self._results = placed(returned)
        self._make = maker(self._results)
        is_long = sum(bool(launch.workgroups) for launch in plan.launches) > _MOST_LAUNCHES_OF_A_SHORT_PLAN
        self._program = (
            LongProgram(device, plan, kept, owned, in_background=True)
            if is_long
            else Program(device, plan, kept, in_background=True)
        )
        self.table_bytes: int = self._program.table_bytes
        self._stream, self.draws = device.default_stream, tracer.draws
        written = {tensor.slot for tensor, _ in updates}
        spans = [
            (tensor.slot, span(tensor.shape, tensor.strides) * tensor.dtype.itemsize, tensor.slot in written)
            for _, tensor, _ in (inputs.tensors if written and not detour else ())
        ]
        self.overlaps = Overlaps(spans) if len(spans) > 1 else None

    def shortcut(self, values: list[Any]) -> object:
        if not self._program.has_run:  # many run only once
            return None
        draw = partial(_drawn, self.draws, None) if self.draws else None
        extents = self.overlaps.spans if self.overlaps else ()
        return described(self._program, self._stream, values, draw, extents, self._results)

    def run(self, values: list[Any], tensors: list[Tensor], generator: torch.Generator | None) -> Any:
        if self.draws:
            values += _drawn(self.draws, generator)
        stream, is_shared = self._stream, False
        if direct_handle(stream) is None or self._program.loading:
            is_shared = any(memory_of(tensor).shared_at for tensor in tensors)
            if capture := capture_of(stream):
                capture.use(map(memory_of, tensors))
        try:
            memories = self._program.run(values, stream, tensors)
        except OutOfMemory as error:
            raise out_of_memory(error) from None
        if is_shared:  # the other library may look at once
            backlog_of(stream).flush()
        return self._make(memories, tensors)


def _drawn(count: int, generator: torch.Generator | None) -> list[int]:
    seed, first, state = next_philox(count, generator)
    return [word for offset in range(first, first + count) for word in (seed, offset & WORD, state)]


class _Inputs:
    """Traces arguments, with a slot for each value that `describe` gives."""

    def __init__(self, plan: Plan, takes_numbers: bool) -> None:
        self._plan, self._takes_numbers = plan, takes_numbers
        self._host_numbers: list[Traced] = []
        self.tensors: list[tuple[Tensor, planning.Tensor, Traced]] = []

    def traced(self, argument: Any) -> Any:
        if self._takes_numbers and type(argument) in (int, float):
            return self._number(Number, type(argument) is float)
        if are_factors(argument):
            return [self.traced(item) for item in argument]
        return mapped(lambda item: self._tensor(item) if isinstance(item, Tensor) else item, argument)

    def updates(self) -> list[tuple[planning.Tensor, Value]]:
        if any(number.contents.is_written for number in self._host_numbers):
            raise _two_devices("cpu")
        return [
            (tensor, _with_lazy_bits(real, traced.value))
            for real, tensor, traced in self.tensors
            if traced.contents.is_written
        ]

    def _number(self, kind: type[Constant], is_float: bool) -> Value:
        slot = self._plan.scalar()
        return kind(FLOAT64, slot) if is_float else kind(INT64, Bits(slot.slot))

    def _tensor(self, real: Tensor) -> Traced:
        if real.is_cpu and not real.ndim:
            dtype = numpy_dtype(real.dtype)
            number = (
                graph.constant(real.item(), dtype)
                if real.is_complex()
                else self._number(Constant, real.is_floating_point())
            )
            self._host_numbers.append(fresh(graph.cast(number, dtype)))
            return self._host_numbers[-1]
        if real.device.type != NAME:
            raise _two_devices(str(real.device))
        tensor = planning.Tensor(self._plan.scalar().slot, layout_of(real))
        self.tensors.append((real, tensor, Traced(_with_lazy_bits(real, Input(tensor)))))
        return self.tensors[-1][2]


def _with_lazy_bits(real: Tensor, value: Value) -> Value:
    """From what a tensor's memory holds to what it means, or back."""
    value = graph.pointwise("conjugate", value) if real.is_conj() else value
    return graph.pointwise("negative", value) if real.is_neg() else value


class TwoDevices(RuntimeError):
    pass


def _two_devices(other: str) -> RuntimeError:
    return TwoDevices(
        f"Expected all tensors to be on the same device, but found at least two devices, "
        f"{NAME}:0 and {other}!"
    )


def _plan(
    plan: Plan, results: list[Value], updates: list[tuple[planning.Tensor, Value]], detour: bool
) -> list[planning.Tensor]:
    for tensor, value in updates:
        axes = zip(tensor.shape, tensor.strides, value.strides, strict=True)
        if value.size and any(length > 1 and not stride and step for length, stride, step in axes):
            raise RuntimeError(
                "unsupported operation: more than one element of the written-to tensor refers to a single "
                "memory location. Please clone() the tensor before performing the operation."
            )
    if not detour:
        return plan_values(plan, results, updates)
    made = plan_values(plan, [*results, *(value for _, value in updates)])
    for temporary, (tensor, _) in zip(made[len(results) :], updates, strict=True):
        plan_copy(plan, temporary, tensor)
    return made[: len(results)]
