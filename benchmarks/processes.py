"""Time and peak memory of a command, on Linux."""

from __future__ import annotations

import subprocess
import sys
import time
from collections.abc import Sequence
from typing import NamedTuple

ANYGFX = [sys.executable, "-m", "anygfx"]

# A child starts with its parent's peak memory, so a small process stands between.
_GO_BETWEEN = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss << 10)
sys.exit(status)
"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_bytes: int
    said: str


def cost_of(command: Sequence[object], statuses: Sequence[int] = (0,)) -> Cost:
    words, started = [str(word) for word in command], time.perf_counter()
    done = subprocess.run([sys.executable, "-c", _GO_BETWEEN, *words], capture_output=True, text=True)
    if done.returncode not in statuses:
        sys.exit(f"{' '.join(words)[:500]} ended with {done.returncode}: {done.stderr[-2000:]}")
    cpu_seconds, peak_bytes = done.stdout.split()
    return Cost(time.perf_counter() - started, float(cpu_seconds), int(peak_bytes), done.stderr)
