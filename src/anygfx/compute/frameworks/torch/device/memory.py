"""Memory statistics as `torch.cuda` has them. They count all of anygfx's memory, workspace included."""

from __future__ import annotations

from typing import Any

from anygfx.compute.frameworks.torch.device.current import gpu, is_open
from anygfx.compute.runtime.device import allocator_of


def memory_stats(device: Any = None) -> dict[str, int]:
    if not is_open():
        return {}
    allocator = allocator_of(gpu())
    return {
        "allocated_bytes.all.current": allocator.usage.used,
        "allocated_bytes.all.peak": allocator.usage.peak,
        "reserved_bytes.all.current": allocator.reserved_bytes,
        "reserved_bytes.all.peak": allocator.peak_reserved_bytes,
    }


def memory_allocated(device: Any = None) -> int:
    return memory_stats().get("allocated_bytes.all.current", 0)


def max_memory_allocated(device: Any = None) -> int:
    return memory_stats().get("allocated_bytes.all.peak", 0)


def memory_reserved(device: Any = None) -> int:
    return memory_stats().get("reserved_bytes.all.current", 0)


def max_memory_reserved(device: Any = None) -> int:
    return memory_stats().get("reserved_bytes.all.peak", 0)


def reset_peak_memory_stats(device: Any = None) -> None:
    if is_open():
        allocator_of(gpu()).reset_peaks()


def empty_cache() -> None:
    """Hands the pool's idle memory back to the driver."""
    if is_open():
        gpu().release_pooled_memory()


def mem_get_info(device: Any = None) -> tuple[int, int]:
    """The GPU's free and total bytes."""
    free, total, _ = gpu().memory_info()
    return free, total
