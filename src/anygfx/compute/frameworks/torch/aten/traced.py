"""Tensors that stand for values of an expression graph, with PyTorch's rules for views and mutation."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from anygfx.compute.frameworks.torch.device.current import NAME
from anygfx.compute.frameworks.torch.device.dtypes import TORCH_DTYPES
from anygfx.compute.ops.expressions import graph, views
from anygfx.compute.ops.expressions.nodes import Constant, Input, Reinterpreted, Value, View

Region = Callable[[Value], Value]


class Untraceable(Exception):
    """The work needs real tensors: it depends on their values, or on their memory."""


class Contents:
    """What a tensor and its views hold at present."""

    def __init__(self, value: Value) -> None:
        self.value = self.original = value

    @property
    def is_written(self) -> bool:
        return self.value is not self.original


class Traced(torch.Tensor):
    contents: Contents
    region: Region | None  # the view that it is of its contents
    _viewed: tuple[Value, Value]  # the contents when last read, and that view of them

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, value: Value, contents: Contents | None = None, region: Region | None = None) -> Traced:
        traced: Traced = torch.Tensor._make_wrapper_subclass(
            cls,
            value.shape,
            value.strides,
            value.offset if isinstance(value, View | Reinterpreted) else 0,
            dtype=TORCH_DTYPES[value.dtype],
            device=torch.device(NAME, 0),
        )
        traced.contents, traced.region = contents or Contents(value), region
        traced._viewed = traced.contents.value, value
        return traced

    def __init__(self, *_: Any) -> None:
        pass

    def __repr__(self) -> str:
        return f"Traced({tuple(self.shape)}, {self.dtype})"

    @classmethod
    def __torch_dispatch__(cls, op: Any, *_: Any, **__: Any) -> Any:
        raise Untraceable(f"{op} met a tensor from a trace that has ended")

    @property
    def value(self) -> Value:
        whole = self.contents.value
        if self.region is None:
            return whole
        if self._viewed[0] is not whole:
            self._viewed = whole, self.region(whole)
        return self._viewed[1]

    def viewed(self, value: Value, region: Region) -> Traced:
        """The view `value`, which is `region` of this tensor."""
        outer = self.region
        return Traced(value, self.contents, region if outer is None else lambda whole: region(outer(whole)))

    def assign(self, value: Value) -> None:
        value, contents = graph.cast(value, self.value.dtype), self.contents
        original = contents.original
        if self.region is not None:
            value = graph.updated(contents.value, self._checked_region, value)
        elif value.strides != original.strides and not isinstance(original, Input):
            value = views.laid_out(value, original.layout.memory_order())
        contents.value = value

    def _checked_region(self, whole: Value) -> Value:
        assert self.region
        source = view = self.region(whole)
        while isinstance(source, View):
            (source,) = source.operands
        if source is not whole:
            raise Untraceable("a write goes through a view that has no strides of its own")
        return view


def fresh(value: Value) -> Traced:
    """A new tensor, which is dense and shares its memory with no other."""
    if isinstance(value, View | Input | Reinterpreted | Constant):
        value = views.laid_out(value, graph.common_order(value.shape, [value]))
    return Traced(value)
