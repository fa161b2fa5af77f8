"""Gives PyTorch the kernels of the device."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from anygfx.compute.frameworks.torch.device.internals import Function, untraced

_ATEN = torch.library.Library("aten", "IMPL")
_ALL_OPERATORS = torch.library.Library("_", "IMPL")


def implement(name: str, kernel: Callable[..., Any], key: str = "PrivateUse1") -> None:
    """Registers a Python function as the device's kernel of an ATen overload, such as "add.Tensor"."""
    _ATEN.impl(name, untraced(kernel), key)


def implements(*names: str) -> Callable[[Function], Function]:
    def register(kernel: Function) -> Function:
        for name in names:
            implement(name, kernel)
        return kernel

    return register


def implement_fallback(kernel: Callable[..., Any]) -> None:
    """Registers the kernel of each operator that has none on the device. It takes the operator first."""
    _ALL_OPERATORS.fallback(untraced(kernel), "PrivateUse1")


def fall_through_by_default(key: str) -> None:
    _ALL_OPERATORS.fallback(torch.library.fallthrough_kernel, key)


def intercept(owner: object, name: str, wrapper: Callable[..., Any]) -> None:
    """Replaces a function of PyTorch's that no kernel reaches. `wrapper` takes the original first."""
    original = getattr(owner, name)

    @functools.wraps(original, updated=())
    def replacement(*arguments: Any, **options: Any) -> Any:
        return wrapper(original, *arguments, **options)

    setattr(owner, name, untraced(replacement))
