"""Runs the device's backward passes on the calling thread.

A device thread gains nothing when every kernel needs the GIL. It would also miss Ctrl-C, and abort the
process if it released a tensor while Python shuts down.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from anygfx.compute.frameworks.torch.device import internals
from anygfx.compute.frameworks.torch.device.current import is_open


def start_without_device_threads() -> None:
    """Autograd starts its threads once, for the devices then known. With any, it fails in a forked child."""
    with torch.inference_mode(False), torch.enable_grad():
        torch.zeros((), device="cpu", requires_grad=True).backward()


def replace_engine(native: str | None) -> None:
    """The passes of the native accelerator keep their threads."""

    def is_native(roots: Sequence[Any]) -> bool:
        if native is None:
            return False
        return not is_open() or any(torch.is_tensor(root) and root.device.type == native for root in roots)

    class Engine(internals.Engine):
        def run_backward(self, tensors: Sequence[Any], *arguments: Any, **options: Any) -> Any:
            if is_native(tensors):
                return super().run_backward(tensors, *arguments, **options)
            with torch.autograd.set_multithreading_enabled(False):
                return super().run_backward(tensors, *arguments, **options)

    internals.set_engine(Engine())
