"""Leaves PyTorch's one accelerator slot to the accelerator that it was built for, such as CUDA.

The slot decides what a bare device number means, who pins memory and whose streams autograd follows. Naming a
custom device would take it for good. So two questions that libtorch_cpu asks through its linkage table get
other answers: no custom device is named, and only the native type is an accelerator. "anygfx" is then a
device without streams, as "xla" is. Its name still parses, since libc10 does that by itself.
"""

from __future__ import annotations

import ctypes

import torch

from anygfx.compute.frameworks.torch.device import internals, stubs
from anygfx.compute.frameworks.torch.device.libtorch import linkage_entries

_GET_ACCELERATOR = "_ZN2at11accelerator14getAcceleratorEb"
_IS_ACCELERATOR = "_ZN2at11accelerator13isAcceleratorEN3c1010DeviceTypeE"
_IS_NAMED = "_ZN3c1033is_privateuse1_backend_registeredEv"


def native_accelerator() -> str | None:
    """Such as "cuda", if PyTorch has one with a device. Counting devices does not start their driver."""
    accelerator = torch.accelerator.current_accelerator()
    return accelerator.type if accelerator and torch.get_device_module(accelerator).device_count() else None


def reserve_for(native: str) -> bool:
    """Call it before the device is named. False if it can't be done, and PyTorch then behaves as before."""
    native_type = getattr(internals.DeviceType, native.upper(), None)
    if native_type is None:
        return False
    yes, no, is_native = stubs.returning(True), stubs.returning(False), stubs.comparing_with(int(native_type))
    is_named = linkage_entries(_GET_ACCELERATOR, _IS_NAMED)
    is_accelerator = linkage_entries(_GET_ACCELERATOR, _IS_ACCELERATOR)
    if not (yes and no and is_native and is_named and is_accelerator):
        return False

    # Naming can't be undone, so a trial shows first that this answer is the one that moves the slot.
    holder, originals = torch.accelerator.current_accelerator(), [entry.value for entry in is_named]
    _redirect(is_named, yes)
    moved = torch.accelerator.current_accelerator() != holder
    for entry, original in zip(is_named, originals, strict=True):
        entry.value = original
    if moved:
        _redirect(is_named, no)
        _redirect(is_accelerator, is_native)
    return moved


def _redirect(entries: list[ctypes.c_size_t], function: int) -> None:
    for entry in entries:
        entry.value = function
