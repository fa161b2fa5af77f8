"""Which GPU stands behind "anygfx:0"."""

from __future__ import annotations

import functools
import gc
import os
import threading
import warnings
from collections.abc import Callable

import torch

from anygfx._support.errors import AnygfxWarning, DeviceError
from anygfx.compute.frameworks.torch.device import internals
from anygfx.compute.runtime.device import Device
from anygfx.compute.runtime.opening import best_real_gpu
from anygfx.compute.runtime.opening import device as open_device
from anygfx.targets import DEFAULT_VIRTUAL_TARGET

NAME = "anygfx"

_gpu: Device | None = None
_callbacks: list[Callable[[], object]] = []
_choosing = threading.RLock()


def gpu() -> Device:
    """Opened at first use: $ANYGFX_DEVICE, else the best real GPU. All work goes to its default stream."""
    return _gpu or _open_default()


def is_open() -> bool:
    return _gpu is not None


def is_available() -> bool:
    """It opens nothing, since PyTorch asks this in programs that use only the CPU."""
    return is_open() or bool(_requested()) or _has_real_gpu()


def on_switch(callback: Callable[[], object]) -> None:
    """Has `callback` called whenever another GPU takes over, to drop what was prepared for the former."""
    _callbacks.append(callback)


def switch_to(device: Device) -> None:
    global _gpu
    with _choosing:
        former, _gpu = _gpu, device
        if former is not None and former is not device:
            for callback in _callbacks:
                callback()
            if retired := _retire_storages():
                warnings.warn(
                    f"{retired} tensors were still on {former} when {NAME!r} moved to {device}. Using them "
                    "raises 'Cannot access data pointer'. Move tensors to the CPU first to keep them.",
                    AnygfxWarning,
                    stacklevel=3,
                )


def check_index(device: torch.device | None) -> None:
    if device is not None and device.index:
        raise DeviceError(
            f"invalid device ordinal: there is no {device}, since a process has only {NAME}:0. "
            "ANYGFX_DEVICE or anygfx.torch.use chooses the GPU behind it."
        )


def _open_default() -> Device:
    global _gpu
    with _choosing:
        _gpu = _gpu or open_device(_requested() or _real_gpu())
        return _gpu


def _requested() -> str:
    return os.environ.get("ANYGFX_DEVICE", "").strip()


@functools.cache
def _has_real_gpu() -> bool:
    try:
        best_real_gpu()
    except DeviceError:
        return False
    return True


def _real_gpu() -> str:
    """An emulator is never chosen unasked, because a model would seem to hang on it."""
    try:
        return best_real_gpu()
    except DeviceError as error:
        raise DeviceError(
            f"the device {NAME!r} needs a GPU, but {error}. An AMD GPU needs the amdgpu driver and ROCm's "
            "HIP runtime: `anygfx doctor` says which is missing and how to install it. To emulate a GPU on "
            f"the CPU, slowly, set ANYGFX_DEVICE=virtual:{DEFAULT_VIRTUAL_TARGET}."
        ) from None


def _retire_storages() -> int:
    """Asks the collector for the living storages, since a register of them would slow every operator."""
    gc.unfreeze()  # it lists no frozen objects
    gc.collect()
    storages = [found for found in gc.get_objects() if type(found) is torch.UntypedStorage]
    ours = [storage for storage in storages if vars(storage).pop("memory", None)]
    for storage in ours:
        internals.forbid_access(storage)
    return len(ours)
