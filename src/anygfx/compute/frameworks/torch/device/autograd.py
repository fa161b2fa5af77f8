"""Runs backward passes on the calling thread, and lends the accelerator slot to those of CUDA.

A device thread gains nothing when every kernel needs the GIL. It would also miss Ctrl-C, and abort the
process if it released a tensor while Python shuts down.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch

from anygfx.compute.frameworks.torch.device import internals
from anygfx.compute.frameworks.torch.device.current import NAME, is_open
from anygfx.compute.frameworks.torch.device.slot import SharedSlot

_NO_STREAM = "opt_ready_stream && opt_parent_stream"  # the assertion that autograd then fails


def start_without_device_threads() -> None:
    """Autograd starts its threads once, for the devices then known. With any, it fails in a forked child."""
    with torch.inference_mode(False), torch.enable_grad():
        torch.zeros((), device="cpu", requires_grad=True).backward()


def replace_engine(slot: SharedSlot | None) -> None:
    class Engine(internals.Engine):
        def run_backward(self, tensors: Sequence[Any], *arguments: Any, **options: Any) -> Any:
            try:
                with _setting_for(tensors, slot):
                    return super().run_backward(tensors, *arguments, **options)
            except RuntimeError as error:
                if slot and _NO_STREAM in str(error):
                    raise RuntimeError(
                        f"one backward pass can't span {slot.native!r} and {NAME!r}, since PyTorch serves "
                        "one accelerator at a time. Keep the graph on one of them, with its loss."
                    ) from error
                raise

    internals.set_engine(Engine())


def _setting_for(roots: Sequence[Any], slot: SharedSlot | None) -> AbstractContextManager[None]:
    kinds = {root.device.type for root in roots if isinstance(root, torch.Tensor)}
    if slot and (slot.native in kinds or not is_open()):
        return slot.lent()
    return torch.autograd.set_multithreading_enabled(False)
