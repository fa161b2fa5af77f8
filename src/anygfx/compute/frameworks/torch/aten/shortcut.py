"""Puts shortcut.c before a replayed operator, and describes to it the calls that it may take over."""

from __future__ import annotations

import ctypes
import functools
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from ctypes import Structure, c_uint32, c_uint64, c_void_p, py_object
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from anygfx._support.errors import OutOfMemory
from anygfx.compute.frameworks.torch.aten.results import Argument, NewTensor
from anygfx.compute.frameworks.torch.device.errors import out_of_memory
from anygfx.compute.frameworks.torch.device.internals import untraced
from anygfx.compute.frameworks.torch.device.tensors import dlpack_layout
from anygfx.compute.ops.program import Program
from anygfx.compute.runtime import dlpack
from anygfx.compute.runtime.native.library import call, load, pinned, span, span_type
from anygfx.compute.runtime.native.program import program_library
from anygfx.compute.runtime.stream import Stream, direct_state

# Takes the signature of a call that the shortcut doesn't know yet or None, the arguments, and any keywords.
General = Callable[[bytes | None, tuple[Any, ...], dict[str, Any] | None], Any]

_CONSTANT, _ARGUMENT, _NEW_TENSOR, _TUPLE, _LIST = range(5)
_ids = itertools.count()


class _Kernel(Structure):
    _fields_ = (("general", py_object), ("id", c_uint32), ("takes_numbers", c_uint32))


class _Extent(Structure):
    _fields_ = (("slot", c_uint64), ("size", c_uint64), ("is_written", c_uint32))


class _Result(Structure):
    _fields_ = (
        ("kind", c_uint32),
        ("number", c_uint32),
        ("constant", py_object),
        ("layout", dlpack.DLTensor),
    )


class _Call(Structure):
    _fields_ = (
        ("program", c_void_p),
        *((name, py_object) for name in ("owner", "stream", "handle", "backlog", "captures", "draw")),
        ("extents", span_type(_Extent)),
        ("results", span_type(_Result)),
    )


class Shortcuts:
    def __init__(self, calls: dict[Hashable, Any]) -> None:
        """The C looks each call up in `calls`, where it expects what `described` returned."""
        self._calls = calls

    def before(self, general: General, takes_numbers: bool) -> Callable[..., Any]:
        untraced(general)
        if self._library is None:
            return lambda *args, **kwargs: general(None, args, kwargs)
        return call(self._library, "new_kernel", pinned(_Kernel(general, next(_ids), takes_numbers)))

    def describer(self) -> Callable[[tuple[Any, ...]], list[Any] | None]:
        """Of arguments on any device, it lists the signature and then the tensors' addresses, if it can."""
        return call(self._library, "new_describer") if self._library else lambda _: None

    @functools.cached_property
    def _library(self) -> ctypes.PyDLL | None:
        exchange = dlpack.exchange_api(Tensor)
        library = load(Path(__file__).with_suffix(".c")) if exchange and program_library() else None
        if library is None:
            return None
        objects = (
            self._calls,
            *(Tensor, torch.nn.Parameter, torch.Size),
            *(torch.dtype, torch.layout, torch.memory_format, torch.device),
            torch.get_default_dtype,
            *(Tensor.is_neg, Tensor.is_conj, Tensor.untyped_storage, "dtype", "memory"),
            *(OutOfMemory, out_of_memory),
        )

        class Torch(Structure):
            _fields_ = (("exchange", c_void_p), ("objects", py_object * len(objects)))

        call(library, "set_up_shortcuts", pinned(Torch(exchange, objects)))
        return library


def described(
    program: Program,
    stream: Stream,
    values: Sequence[Any],
    draw: Callable[[], list[int]] | None,
    extents: Sequence[tuple[int, int, bool]],
    results: Any,
) -> object:
    """A call like the one that gave these `values`, or None if the C can't take it, or can't yet."""
    native = program.native()
    if native is None:
        return None
    # The C passes a number's bits on as they are.
    if any(code == "dQ"[type(value) is float] for code, value in zip(native.codes, values, strict=False)):
        return None
    # No frame of ours stands above these when C calls them, so each must keep Dynamo out by itself.
    for callback in filter(None, (draw, out_of_memory, *native.callbacks)):
        untraced(callback.func if isinstance(callback, functools.partial) else callback)
    objects = ((program, native), stream, *direct_state(stream), draw)
    return pinned(
        _Call(
            ctypes.addressof(native.structure),
            *map(py_object, objects),
            span(_Extent, extents),
            span(_Result, _listed(results)),
        )
    )


def _listed(result: Any) -> Iterator[_Result]:
    if isinstance(result, Argument):
        yield _Result(_ARGUMENT, result.place)
    elif isinstance(result, NewTensor):
        yield _Result(_NEW_TENSOR, result.allocation, layout=dlpack_layout(*result.layout))
    elif isinstance(result, list | tuple):
        yield _Result(_LIST if isinstance(result, list) else _TUPLE, len(result))
        for item in result:
            yield from _listed(item)
    else:
        yield _Result(_CONSTANT, 0, py_object(result))
