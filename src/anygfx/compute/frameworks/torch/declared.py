"""Makes each declared function `torch.ops.anygfx.NAME` at its first use, so the import stays quick."""

from __future__ import annotations

import inspect
import threading
import typing
from collections.abc import Iterator, Sequence
from types import NoneType, UnionType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from anygfx.compute.array.array import Array
from anygfx.compute.array.creation import asarray
from anygfx.compute.frameworks.declared import Declared, declared
from anygfx.compute.frameworks.torch.device.current import NAME
from anygfx.compute.frameworks.torch.device.tensors import array_of, tensor_of
from anygfx.compute.frameworks.torch.placement import placement
from anygfx.compute.frameworks.torch.registration import Operator, register

_SCHEMA_TYPES = {
    Sequence: "int[]",
    tuple: "int[]",
    complex: "Scalar",
    float: "float",
    int: "int",
    bool: "bool",
}
_LOCK = threading.RLock()
_looked_up: set[str] = set()


def _kinds(annotation: Any) -> Iterator[Any]:
    """The members of a union, without their subscripts."""
    if (origin := typing.get_origin(annotation)) in (typing.Union, UnionType):
        yield from (kind for member in typing.get_args(annotation) for kind in _kinds(member))
    else:
        yield origin or annotation


def _in_schema(parameter: inspect.Parameter) -> str:
    kinds, default = set(_kinds(parameter.annotation)), parameter.default
    kind = next((spelled for kind, spelled in _SCHEMA_TYPES.items() if kind in kinds), "str")
    if Any in kinds:
        kind = "ScalarType" if parameter.name == "dtype" else "Tensor"
    elif kind == "int[]" and int in kinds:
        kind = "int[1]"  # which takes a lone integer too
    typed = f"{kind}{'?' if default is None or NoneType in kinds else ''} {parameter.name}"
    if default is parameter.empty:
        return typed
    return f"{typed}={list(default) if isinstance(default, tuple) else default!r}"


def _tensor(array: Array, home: torch.device) -> Tensor:
    if home.type == NAME:
        return tensor_of(array)
    if home.type != "cpu":
        return torch.from_dlpack(array)
    # The copy goes by bytes, since PyTorch's NumPy has no bfloat16.
    tensor = torch.empty(array.shape, dtype=getattr(torch, array.dtype.name), device=home)
    tensor.view(-1).view(torch.uint8).numpy()[...] = array.numpy().ravel().view(np.uint8)
    return tensor


def _operator(name: str, function: Declared) -> type[Operator]:
    parameters = function.signature.parameters

    def run(*given: Any) -> Any:
        arguments = dict(zip([*parameters, "device"], given, strict=False))  # PyTorch drops the last defaults
        first = next(argument for argument in given if isinstance(argument, Tensor))
        device = placement(first, arguments.pop("device", None)).stream.device
        for key, argument in arguments.items():
            if isinstance(argument, Tensor):
                plain = argument.detach().resolve_conj().resolve_neg()
                arguments[key] = asarray(array_of(plain) if plain.device.type == NAME else plain, device)
            elif isinstance(argument, torch.dtype):
                arguments[key] = str(argument).removeprefix("torch.")
            elif isinstance(argument, list):
                is_lone = len(argument) == 1 and int in _kinds(parameters[key].annotation)
                arguments[key] = argument[0] if is_lone else tuple(argument)
        results = [_tensor(array, first.device) for array in function(arguments)]
        return results[0] if function.gives_one else results

    def backward(*_: Any) -> None:
        raise NotImplementedError(function.no_gradient)

    listed = ", ".join([*map(_in_schema, parameters.values()), "str? device=None"])
    schema = f"{name}({listed}) -> {'Tensor' if function.gives_one else 'Tensor[]'}"
    parts = {"schema": schema, "is_one_operation": False, "run": run, "backward": backward}
    return type(name, (Operator,), parts)


class _Namespace(torch._ops._OpNamespace):
    __module__ = "torch._ops"  # traced graphs spell an operator's path with this

    def __getattr__(self, name: str) -> Any:
        with _LOCK:
            # Registering looks the name up too, and a hand-written operator comes before a declared one.
            if name not in _looked_up:
                _looked_up.add(name)
                if not hasattr(self, name) and (function := declared(name)):
                    register(_operator(name, function))
            return super().__getattr__(name)


def register_at_first_use() -> None:
    torch.ops.anygfx.__class__ = _Namespace
