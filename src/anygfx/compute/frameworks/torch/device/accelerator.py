"""The device as PyTorch's accelerator. C++ would ask it for an allocator and streams that it lacks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from anygfx.compute.frameworks.torch.device import internals, memory, module, streams
from anygfx.compute.frameworks.torch.device.current import NAME, is_available, is_open
from anygfx.compute.frameworks.torch.device.library import intercept
from anygfx.compute.frameworks.torch.device.random import default_generator

# By the name of PyTorch's binding. The other bindings are right as they are.
_ANSWERS: dict[str, Callable[..., Any]] = {
    "_accelerator_emptyCache": memory.empty_cache,
    "_accelerator_emptyHostCache": lambda: None,
    "_accelerator_getAccelerator": lambda: torch.device(NAME) if is_available() else None,
    "_accelerator_getDefaultGenerator": lambda index: default_generator,
    "_accelerator_getDeviceStats": memory.memory_stats,
    "_accelerator_getMemoryInfo": memory.mem_get_info,
    "_accelerator_getStream": streams.current_stream,
    "_accelerator_isAllocatorInitialized": is_open,
    "_accelerator_resetAccumulatedStats": lambda index: None,
    "_accelerator_resetPeakStats": memory.reset_peak_memory_stats,
    "_accelerator_setDeviceIndex": module.set_device,
    "_accelerator_synchronizeDevice": streams.synchronize,
    "_get_accelerator": lambda: torch.device(NAME if is_available() else "cpu"),
}


def answer_for_accelerator() -> None:
    for name, answer in _ANSWERS.items():
        internals.replace_binding(name, answer)
    if torch.distributed.is_available():
        intercept(torch.distributed.BackendConfig, "__init__", _default_to_gloo)


def _default_to_gloo(original: Callable[..., None], config: object, backend: str) -> None:
    """A process group that names no backend would get the accelerator's, and the device has none."""
    original(config, "cpu:gloo" if backend == torch.distributed.Backend.UNDEFINED else backend)
