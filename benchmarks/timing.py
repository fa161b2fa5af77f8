"""GPU time by events, measured the same way for anygfx and for its peers."""

import math
import statistics
from collections.abc import Callable, Iterable

import torch

_CYCLES_PER_MILLISECOND = 2_000_000


def gpu_seconds(call: Callable[[], object], rounds: int = 5, round_seconds: float = 0.004) -> float:
    """The median over rounds of one call's time. Every library queues on the legacy default stream."""

    def one_round(calls: int) -> float:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        # The GPU idles while the host queues the round, so no library's host time is counted.
        torch.cuda._sleep(int((0.3 + 0.15 * calls) * _CYCLES_PER_MILLISECOND))
        start.record()
        for _ in range(calls):
            call()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1000 / calls

    call()
    calls = min(max(round(round_seconds / one_round(2)), 2), 20)
    return statistics.median(one_round(calls) for _ in range(rounds))


def geometric_mean(values: Iterable[float]) -> float:
    return math.exp(statistics.fmean(map(math.log, values)))
