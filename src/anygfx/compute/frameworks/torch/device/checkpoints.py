"""`safetensors.torch.load_file(..., device="anygfx")`. That library knows only a fixed list of devices."""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from anygfx.compute.frameworks.torch.device.current import NAME
from anygfx.compute.frameworks.torch.device.library import intercept


class _MovingReader:
    """Reads on the CPU, from a mapped file, and moves each tensor to the device."""

    def __init__(self, reader: Any, device: torch.device) -> None:
        self._reader, self._device = reader, device

    def __getattr__(self, name: str) -> Any:
        return getattr(self._reader, name)

    def __enter__(self) -> _MovingReader:
        self._reader.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._reader.__exit__(*exception)

    def get_tensor(self, name: str) -> Tensor:
        return self._reader.get_tensor(name).to(self._device)

    def get_tensors(self) -> dict[str, Tensor]:
        return {name: self.get_tensor(name) for name in self._reader.offset_keys()}


def intercept_safetensors() -> None:
    """Replaces the reader and not `load_file`, which a program may have imported already."""
    if importlib.util.find_spec("safetensors"):
        intercept(importlib.import_module("safetensors.torch"), "safe_open", _open)


def _open(original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    device = str(options.get("device"))
    if device.partition(":")[0] != NAME:
        return original(*arguments, **options)
    return _MovingReader(original(*arguments, **options | {"device": "cpu"}), torch.device(device))
