"""Makes "anygfx" known to those of Hugging Face's libraries that accept only a fixed list of devices."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from anygfx.compute.frameworks.torch.device.current import NAME
from anygfx.compute.frameworks.torch.device.import_hook import when_imported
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


def _teach_safetensors(module: ModuleType) -> None:
    """Replaces the reader and not `load_file`, which a program may have imported already."""
    intercept(module, "safe_open", _open)


def _open(original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    device = str(options.get("device"))
    if device.partition(":")[0] != NAME:
        return original(*arguments, **options)
    return _MovingReader(original(*arguments, **options | {"device": "cpu"}), torch.device(device))


def _teach_kernels(module: ModuleType) -> None:
    """Transformers asks `kernels` for faster layers in `train` and `eval`. Finding none changes nothing."""
    if hasattr(module, "_validate_device_type"):
        intercept(module, "_validate_device_type", _accept_the_device)


def _accept_the_device(original: Callable[[str], None], device_type: str) -> None:
    if device_type != NAME:
        original(device_type)


def _teach_trainer(module: ModuleType) -> None:
    """Accelerate puts the model on the device, but `Trainer` would leave its batches on the CPU."""
    original = getattr(getattr(module, "TrainingArguments", None), "device", None)
    if not isinstance(original, property):
        return

    def device(arguments: Any) -> Any:
        listed = original.__get__(arguments)  # this also starts Accelerate
        chosen = getattr(getattr(arguments, "distributed_state", None), "device", None)
        return chosen if chosen is not None and chosen.type == NAME else listed

    module.TrainingArguments.device = property(device, doc=original.__doc__)


def teach_libraries() -> None:
    when_imported(
        {
            "safetensors.torch": _teach_safetensors,
            "transformers.training_args": _teach_trainer,
            "kernels._internals.layer.kernelize": _teach_kernels,
            "kernels.layer.kernelize": _teach_kernels,  # where earlier releases have it
        }
    )
