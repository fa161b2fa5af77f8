"""Tensors as text, and as other libraries see them through DLPack."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from anygfx.compute.frameworks.torch.device import internals
from anygfx.compute.frameworks.torch.device.current import NAME, gpu
from anygfx.compute.frameworks.torch.device.library import intercept
from anygfx.compute.frameworks.torch.device.tensors import array_of
from anygfx.compute.runtime.device import backend_of


def intercept_exports() -> None:
    intercept(*internals.VALUE_FORMATTER, _format_on_host)
    intercept(Tensor, "__dlpack__", _export)
    intercept(Tensor, "__dlpack_device__", _exported_device)
    intercept(torch.utils.dlpack, "from_dlpack", _import)
    torch.from_dlpack = torch.utils.dlpack.from_dlpack


def _holds_memory(tensor: Any) -> bool:
    """A subclass such as a fake tensor may name the device and have nothing on it."""
    return type(tensor) in (Tensor, torch.nn.Parameter) and tensor.device.type == NAME


def _format_on_host(original: Callable[..., str], tensor: Tensor, *arguments: Any) -> str:
    """PyTorch would choose the digits with a dozen operators, each of which compiles a kernel."""
    return original(tensor.cpu() if _holds_memory(tensor) else tensor, *arguments)


def _export(original: Callable[..., Any], tensor: Tensor, **options: Any) -> Any:
    """As memory of the GPU's vendor, since no other library knows PyTorch's label for a custom device."""
    if not _holds_memory(tensor):
        return original(tensor, **options)
    if tensor.requires_grad:
        raise BufferError("Can't export tensors that require gradient, use tensor.detach()")
    if tensor.is_conj() or tensor.is_neg():
        raise BufferError("Can't export tensors with the conjugate or negative bit set")
    return array_of(tensor).__dlpack__(**options)


def _exported_device(original: Callable[..., Any], tensor: Tensor) -> tuple[int, int]:
    return backend_of(gpu()).dlpack_device if _holds_memory(tensor) else original(tensor)


def _import(original: Callable[..., Tensor], ext_tensor: Any, **options: Any) -> Tensor:
    """A tensor of the device stays on it."""
    if not _holds_memory(ext_tensor):
        return original(ext_tensor, **options)
    return ext_tensor.detach().to(options.get("device") or NAME, copy=bool(options.get("copy")))
