"""`torch.accelerator`, whose C++ side would ask the device for an allocator and streams that it lacks."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from anygfx.compute.frameworks.torch.device import internals, memory, module, streams
from anygfx.compute.frameworks.torch.device.current import NAME, is_available, is_open
from anygfx.compute.frameworks.torch.device.library import intercept

# By the name of PyTorch's binding. The other bindings are right as they are.
_ANSWERS: dict[str, Callable[..., Any]] = {
    "emptyCache": memory.empty_cache,
    "emptyHostCache": lambda: None,
    "getAccelerator": lambda: torch.device(NAME) if is_available() else None,
    "getDeviceStats": memory.memory_stats,
    "getMemoryInfo": memory.mem_get_info,
    "getStream": streams.current_stream,
    "isAllocatorInitialized": is_open,
    "resetAccumulatedStats": lambda index: None,
    "resetPeakStats": memory.reset_peak_memory_stats,
    "setDeviceIndex": module.set_device,
    "synchronizeDevice": streams.synchronize,
}


def answer_for_accelerator() -> None:
    for name in _ANSWERS:
        if binding := internals.accelerator_binding(name):
            intercept(*binding, partial(_answer, name))


def _answer(name: str, original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    return _ANSWERS[name](*arguments, **options)
