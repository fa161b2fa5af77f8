"""Makes "anygfx" a device of PyTorch's."""

from __future__ import annotations

import functools
import importlib

from anygfx.compute.frameworks.torch.device import internals, module
from anygfx.compute.frameworks.torch.device.current import NAME, switch_to
from anygfx.compute.frameworks.torch.device.storages import guard_storages
from anygfx.compute.runtime.device import Device
from anygfx.compute.runtime.opening import device as open_device


@functools.cache
def register() -> None:
    internals.set_up_backend(NAME, module)
    for kernels in ("factories", "views", "resizing", "transfers"):
        importlib.import_module(f"{__package__}.{kernels}")
    guard_storages()


def use(gpu: str | Device) -> None:
    """Puts "anygfx" on this GPU, whatever $ANYGFX_DEVICE says. Tensors on the former GPU become unusable."""
    register()
    switch_to(open_device(gpu))
