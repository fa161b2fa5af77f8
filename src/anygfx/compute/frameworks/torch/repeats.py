"""Repeats an operator's one operation on PyTorch's own tensors, without making Arrays or checks again."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from anygfx.compute.array.array import Array
from anygfx.compute.array.dispatch import TRACE
from anygfx.compute.frameworks.torch.aten.replay import SHORTCUTS
from anygfx.compute.frameworks.torch.placement import Shared, placement, tensor_under
from anygfx.compute.ops.axes import divide_up
from anygfx.compute.ops.call import PROGRAMS, Operation, Prepared
from anygfx.compute.runtime.buffer import address_of, layout_of
from anygfx.compute.runtime.layout import WIDEST_ACCESS, Shape

_searches = torch._C._get_cudnn_benchmark
_describe_in_c = SHORTCUTS.describer()


def repeating(run: Callable[..., Any]) -> Callable[..., Any]:
    """`run` takes a tensor first and a device's label last, and fills new tensors by one operation."""

    def call(*arguments: Any) -> Any:
        on = placement(arguments[0], arguments[-1])
        if type(on) is not Shared:
            return run(*arguments)
        signature, *addresses = _describe_in_c(arguments) or _describe(arguments)
        programs, key = PROGRAMS[on.device], (run, on, _searches(), signature)
        known = programs.recent.get(key) or programs.find(key)
        if type(known) is _Repeat:
            return known.run(on, arguments, addresses)
        if known is None:  # the first call may search for a solver, and many never come again
            results = run(*arguments)
            programs.add(key, _SEEN)
            return results
        recorder = _Recorder(on)
        token = TRACE.set(recorder)
        try:
            results = run(*arguments)
        finally:
            TRACE.reset(token)
        tensors = [argument for argument in arguments if isinstance(argument, Tensor)]
        if len(set(map(id, tensors))) == len(tensors):  # or an operand could be either
            programs.add(key, _Repeat(recorder, tensors, results))
        return results

    return call


def _describe(arguments: Sequence[Any]) -> list[Any]:
    """The signature, and then the tensors' addresses."""
    signature: list[Hashable] = []
    addresses = []
    for argument in arguments:
        if isinstance(argument, Tensor):
            addresses.append(address := argument.data_ptr())
            alignment = address % WIDEST_ACCESS
            signature += (argument.shape, argument.stride(), argument.dtype, argument.device, alignment)
        else:
            signature.append(tuple(argument) if type(argument) is list else argument)
    return [tuple(signature), *addresses]


class _Seen:
    table_bytes = 0


_SEEN = _Seen()


class _Recorder:
    """Runs the operation that it is given, and notes how."""

    prepared: Prepared

    def __init__(self, on: Shared) -> None:
        self._on = on

    def record(
        self, operation: Operation, operands: Sequence[Any], scalars: Sequence[float], options: Any
    ) -> list[Array]:
        TRACE.set(None)
        layouts = [None if operand is None else layout_of(operand) for operand in operands]
        self.prepared = operation.prepared(self._on.device, layouts, options)
        self.operands = [None if operand is None else tensor_under(operand) for operand in operands]
        self.scalars = list(scalars)
        return operation(operands, scalars, options, self._on.stream)


def _maker(shape: Shape, strides: Shape, dtype: torch.dtype, home: torch.device) -> Callable[[], Tensor]:
    """PyTorch's own generated code allocates in half the time, but only on the current GPU."""
    if home.type == "cuda" and torch.cuda.device_count() == 1:
        return partial(torch._C._dynamo.guards._empty_strided_cuda, shape, strides, dtype)
    return partial(torch.empty_strided, shape, strides, dtype=dtype, device=home)


class _Repeat:
    def __init__(self, recorder: _Recorder, arguments: list[Tensor], returned: Any) -> None:
        """`returned` is the operation's results, in their order."""
        program, self._is_one = recorder.prepared.program, isinstance(returned, Tensor)
        results = [returned] if self._is_one else list(returned)
        self._program, self.table_bytes = program.on_given_memory(), program.table_bytes
        home = results[0].device
        self._makers = [_maker(tuple(like.shape), like.stride(), like.dtype, home) for like in results]
        self._result_count = len(results)

        # A run lists the addresses of its arguments and of what it made, and then `_constants`.
        places = {id(tensor): place for place, tensor in enumerate(arguments + results)}
        allocated = {place: len(arguments) + at for at, (place, _) in enumerate(recorder.prepared.results)}
        for place, nbytes in enumerate(program.allocated_bytes):
            if place not in allocated:
                allocated[place] = len(arguments) + len(self._makers)
                words = divide_up(nbytes, torch.float32.itemsize)
                self._makers.append(_maker((words,), (1,), torch.float32, home))
        self._constants = [0, *recorder.scalars]
        absent = len(arguments) + len(self._makers)
        self._order = [
            *(absent if operand is None else places[id(operand)] for operand in recorder.operands),
            *range(absent + 1, absent + len(self._constants)),
            *(allocated[place] for place in range(len(program.allocated_bytes))),
        ]

    def run(self, on: Shared, arguments: Sequence[Any], addresses: list[Any]) -> Any:
        made = [make() for make in self._makers]
        if on.device.is_virtual:  # which sees the host's memory at addresses of its own, while these live
            arrays = [on.array(item) for item in (*arguments, *made) if isinstance(item, Tensor)]
            addresses = list(map(address_of, arrays))
        else:
            addresses += map(Tensor.data_ptr, made)
        addresses += self._constants
        self._program.run([addresses[place] for place in self._order], on.stream)
        return made[0] if self._is_one else tuple(made[: self._result_count])
