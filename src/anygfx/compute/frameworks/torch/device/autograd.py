"""Runs the device's backward passes on the calling thread.

A device thread gains nothing when every kernel needs the GIL. It would also miss Ctrl-C, and abort the
process if it released a tensor while Python shuts down.
"""

from __future__ import annotations

from typing import Any

import torch

from anygfx.compute.frameworks.torch.device import internals
from anygfx.compute.frameworks.torch.device.current import is_open


def start_without_device_threads() -> None:
    """Autograd starts its threads once, for the devices then known. With any, it fails in a forked child."""
    with torch.inference_mode(False), torch.enable_grad():
        torch.zeros((), device="cpu", requires_grad=True).backward()


def replace_engine(native: str | None) -> None:
    """Until a program uses the device, the native accelerator keeps its threads."""

    class Engine(internals.Engine):
        def run_backward(self, *arguments: Any, **options: Any) -> Any:
            if native and not is_open():
                return super().run_backward(*arguments, **options)
            with torch.autograd.set_multithreading_enabled(False):
                return super().run_backward(*arguments, **options)

    internals.set_engine(Engine())
