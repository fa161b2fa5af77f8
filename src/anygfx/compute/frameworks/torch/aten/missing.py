"""An operator that the device lacks: an error that names it or, if the user allows, a trip to the CPU."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from typing import Any

import torch

from anygfx._support.errors import AnygfxWarning, Error
from anygfx.compute.frameworks.torch.aten.registry import Overload
from anygfx.compute.frameworks.torch.aten.tracer import below_autograd, flattened, mapped
from anygfx.compute.frameworks.torch.device.current import NAME

_VARIABLE = "ANYGFX_CPU_FALLBACK"
_allowed: bool | None = None
_warned: set[str] = set()


class MissingOperator(Error, NotImplementedError):
    pass


def allow_cpu_fallback(allowed: bool = True) -> None:
    """Lets operators that anygfx lacks run on the CPU, with one warning for each."""
    global _allowed
    _allowed = bool(allowed)


def run_missing(op: Overload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if not (os.environ.get(_VARIABLE, "0") not in ("", "0") if _allowed is None else _allowed):
        raise MissingOperator(
            f"the operator {op.name()} is not implemented for the device {NAME!r}. To run such operators "
            f"on the CPU, which is slow, set {_VARIABLE}=1 or call anygfx.torch.allow_cpu_fallback()."
        )
    if op._schema.name not in _warned:
        _warned.add(op._schema.name)
        message = (
            f"the operator {op.name()} is not implemented for the device {NAME!r}, so it runs on the CPU"
        )
        warnings.warn(message, AnygfxWarning, stacklevel=2)
    with below_autograd():
        return _on_cpu(op, args, kwargs)


def _on_cpu(op: Overload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    originals: dict[int, torch.Tensor] = {}

    def to_cpu(item: Any) -> Any:
        if isinstance(item, torch.Tensor) and item.device.type == NAME:
            copy = item.cpu()
            originals[id(copy)] = item
            return copy
        return torch.device("cpu") if isinstance(item, torch.device) else item

    def to_device(item: Any) -> Any:
        if not isinstance(item, torch.Tensor):
            return item
        return originals[id(item)] if id(item) in originals else item.to(NAME)

    args, kwargs = mapped(to_cpu, (args, kwargs))
    results = op(*args, **kwargs)
    by_name = dict(zip((argument.name for argument in op._schema.arguments), args, strict=False)) | kwargs
    written = [by_name.get(argument.name) for argument in op._schema.arguments if argument.is_write]
    for copy in flattened(written):
        if (original := originals.get(id(copy))) is not None:
            (original if original.shape == copy.shape else original.resize_(copy.shape)).copy_(copy)
    return mapped(to_device, results)
