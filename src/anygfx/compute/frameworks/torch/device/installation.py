"""Installs every part of the device in PyTorch."""

from __future__ import annotations

from anygfx.compute.frameworks.torch.device import (  # noqa: F401 (some only register kernels)
    accelerator,
    autocast,
    autograd,
    exchange,
    factories,
    generator,
    guard,
    hugging_face,
    internals,
    module,
    pinning,
    resizing,
    storages,
    transfers,
    views,
)
from anygfx.compute.frameworks.torch.device.current import NAME
from anygfx.compute.frameworks.torch.device.slot import SharedSlot


def install(native: str | None, slot: SharedSlot | None) -> None:
    """`native` is the accelerator that PyTorch could already use, and `slot` the means to go on using it."""
    if native is None:
        autograd.start_without_device_threads()
    internals.set_up_backend(NAME, module)
    guard.answer_without_python()
    autograd.replace_engine(slot)
    accelerator.answer_for_accelerator(slot)
    autocast.register_autocast()
    exchange.intercept_exports()
    generator.replace_generator()
    hugging_face.teach_libraries()
    pinning.pin_for(native, slot)
    storages.guard_storages()
