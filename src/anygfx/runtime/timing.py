"""A real GPU's time for a call, by events."""

import statistics
from collections.abc import Callable

from anygfx.runtime.device import Device


def gpu_seconds(call: Callable[[], object], device: Device, calls: int, rounds: int = 5) -> float:
    """The median over the rounds of the mean time of `calls` calls."""
    stream, calls = device.default_stream, max(calls, 1)

    def one_round() -> float:
        call()  # keeps the GPU busy while the timed calls are queued
        start = stream.record()
        for _ in range(calls):
            call()
        return stream.record().seconds_since(start) / calls

    return statistics.median(one_round() for _ in range(rounds))
