"""Decides whether "anygfx" can be a device of this process's PyTorch, and chooses its GPU."""

from __future__ import annotations

import warnings

import torch

from anygfx._support.errors import AnygfxWarning, DeviceError
from anygfx.compute.frameworks.torch.device import internals, slot
from anygfx.compute.frameworks.torch.device.current import NAME, switch_to
from anygfx.compute.runtime.device import Device
from anygfx.compute.runtime.opening import device as open_device

_UNNAMED = "privateuseone"


def use(gpu: str | Device) -> None:
    """Puts "anygfx" on this GPU, whatever $ANYGFX_DEVICE says. Tensors on the former GPU become unusable."""
    if objection := _objection():
        raise DeviceError(objection)
    device = open_device(gpu)
    if internals.backend_name() != NAME:
        _install(slot.native_accelerator(), is_accelerator=True)
    switch_to(device)


def register() -> bool:
    """What importing `anygfx.torch` does. It opens no GPU. False if this PyTorch can't have the device."""
    if objection := _objection():
        _warn(f"{objection} anygfx.torch.convert still works.")
        return False
    if internals.backend_name() != NAME:
        native = slot.native_accelerator()
        if native is None:
            _install(native, is_accelerator=True)
        elif slot.reserve_for(native):
            _install(native, is_accelerator=False)
        else:
            _warn(
                f"PyTorch has one accelerator slot, which {native!r} keeps. To have the device {NAME!r}, and "
                f"give up backward on {native!r}, call anygfx.torch.use(anygfx.device())."
            )
    return True


def _objection() -> str | None:
    if internals.missing:
        return (
            f"the device {NAME!r} needs PyTorch 2.11 to 2.14, but {torch.__version__} lacks "
            f"{', '.join(internals.missing)}."
        )
    if (owner := internals.backend_name()) not in (NAME, _UNNAMED):
        return f"PyTorch has room for one custom device, and {owner!r} took it before {NAME!r}."
    return None


def _install(native: str | None, is_accelerator: bool) -> None:
    # The import is late because those modules register kernels as they load.
    from anygfx.compute.frameworks.torch.device.installation import install

    install(native, is_accelerator)


def _warn(message: str) -> None:
    warnings.warn(message, AnygfxWarning, stacklevel=3)
