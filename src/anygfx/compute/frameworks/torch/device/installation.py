"""Installs every part of the device in PyTorch."""

from __future__ import annotations

from anygfx.compute.frameworks.torch.device import (  # noqa: F401 (some only register kernels)
    accelerator,
    autocast,
    autograd,
    exchange,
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


def install(native: str | None, is_accelerator: bool) -> None:
    """`native` is the accelerator that PyTorch could already use. `is_accelerator` puts ours in its place."""
    if native is None:
        autograd.start_without_device_threads()
    internals.set_up_backend(NAME, module)
    guard.answer_without_python()
    autograd.replace_engine(native)
    if is_accelerator:
        accelerator.answer_for_accelerator()
        pinning.pin_by_marking()
    autocast.register_autocast()
    exchange.intercept_exports()
    generator.replace_generator()
    hugging_face.teach_libraries()
    storages.guard_storages()
