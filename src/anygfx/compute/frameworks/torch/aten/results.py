"""What a replayed call returns: lists and tuples of its arguments, of new tensors, and of constants."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from anygfx.compute.frameworks.torch.device.tensors import tensor_maker
from anygfx.compute.runtime.layout import Shape

Maker = Callable[[Any, Any], Any]  # makes a result from a run's allocations and its tensor arguments


@dataclass(frozen=True)
class Argument:
    place: int  # among the tensors


@dataclass(frozen=True)
class NewTensor:
    allocation: int
    layout: tuple[Shape, Shape, torch.dtype]  # the shape, the strides and the type


def maker(result: Any) -> Maker:
    if isinstance(result, list | tuple):
        kind, parts = list if isinstance(result, list) else tuple, [maker(part) for part in result]
        return lambda memories, tensors: kind([make(memories, tensors) for make in parts])
    if isinstance(result, Argument):
        return lambda memories, tensors: tensors[result.place]
    if isinstance(result, NewTensor):
        make, allocation = tensor_maker(*result.layout), result.allocation
        return lambda memories, tensors: make(memories[allocation])
    return lambda memories, tensors: result
