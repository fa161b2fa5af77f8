"""A real GPU's time for a call, by events."""

import functools
import statistics
from collections.abc import Callable

import numpy as np

from anygfx.compute.kernels import kernel_source
from anygfx.compute.runtime.buffer import Buffer, upload
from anygfx.compute.runtime.device import Device

_DELAY_STEPS_PER_CALL = 8_000  # about 50 microseconds, which is longer than the host takes to queue one
_MOST_DELAYED_CALLS = 200


@functools.cache
def _delayer(device: Device) -> Callable[[int], None]:
    kernel = device.compile(kernel_source("delay.hip"), name="anygfx/delay.hip").kernel("delay")
    out = upload(Buffer, device, np.zeros(1, np.float32))
    return lambda calls: kernel(
        1, 1, out, np.int32(_DELAY_STEPS_PER_CALL * (min(calls, _MOST_DELAYED_CALLS) + 1))
    )


def gpu_seconds(call: Callable[[], object], device: Device, calls: int, rounds: int = 5) -> float:
    """The median over the rounds of the mean time of `calls` calls, without the host's time to queue them."""
    stream, calls, delay = device.default_stream, max(calls, 1), _delayer(device)

    def one_round() -> float:
        delay(calls)
        start = stream.record()
        for _ in range(calls):
            call()
        return stream.record().seconds_since(start) / calls

    return statistics.median(one_round() for _ in range(rounds))
