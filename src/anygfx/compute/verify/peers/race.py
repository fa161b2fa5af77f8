"""Runs each benchmark in a child process, since ROCm's libraries abort on a GPU they have no code for."""

from __future__ import annotations

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from anygfx._support import files
from anygfx._support.errors import Error
from anygfx._support.processes import python_command
from anygfx.compute.runtime.device import Device
from anygfx.compute.runtime.opening import device as open_device
from anygfx.compute.runtime.timing import gpu_seconds
from anygfx.compute.verify.peers import miopen, rocblas
from anygfx.compute.verify.peers.benchmark import Peer, PeerBenchmark

_PEERS: dict[str, Any] = {"rocBLAS": rocblas, "MIOpen": miopen}
RACES = [(peer, index) for peer, module in _PEERS.items() for index in range(len(module.BENCHMARKS))]
_LONG_CALL_SECONDS = 0.01  # a problem that takes so long is large enough
_TIMEOUT_SECONDS = 600  # MIOpen compiles every kernel that it considers
_KEPT_STDERR_CHARACTERS = 2000


def race(peer: str, index: int, device: Device) -> dict[str, Any]:
    """An entry of the report, with as much as the child found before it ended."""
    found = dict.fromkeys(("problem", "seconds", "peer_seconds", "relative_difference", "failure"))
    with files.scratch_folder() as folder:
        words = (folder / "found", peer, index, device, device.wave_size, device.compiler)
        command = [*python_command(), "-m", __name__, *map(str, words)]
        try:
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_SECONDS
            )
            said = done.stderr.decode(errors="replace").strip()[-_KEPT_STDERR_CHARACTERS:]
            failure = (said or f"it ended with status {done.returncode}") if done.returncode else None
        except subprocess.TimeoutExpired:
            failure = f"it was stopped after {_TIMEOUT_SECONDS} s"
        if (folder / "found").exists():
            found |= json.loads((folder / "found").read_bytes())
    return {"peer": peer, **found, "failure": failure}


def _findings(peer: str, index: int, device: Device) -> Iterator[dict[str, Any]]:
    make, sizes = _PEERS[peer].BENCHMARKS[index]
    for size in sizes:
        benchmark: PeerBenchmark = make(device, size)
        benchmark.ours()
        if (seconds := gpu_seconds(benchmark.ours, device, calls=1, rounds=1)) > _LONG_CALL_SECONDS:
            break
    calls = min(int(10 * _LONG_CALL_SECONDS / max(seconds, 1e-6)), 20)
    yield {"problem": benchmark.problem, "seconds": gpu_seconds(benchmark.ours, device, calls)}
    ours = benchmark.out.numpy().astype(np.float64)
    theirs = benchmark.prepare_theirs(Peer(*_PEERS[peer].LIBRARY))
    benchmark.out[...] = 0
    theirs()
    difference = float(np.linalg.norm(benchmark.out.numpy() - ours) / np.linalg.norm(ours))
    yield {"relative_difference": difference if np.isfinite(difference) else sys.float_info.max}
    yield {"peer_seconds": gpu_seconds(theirs, device, calls)}


def _child(path: str, peer: str, index: str, spec: str, wave: str, compiler: str) -> None:
    found: dict[str, Any] = {}
    try:
        for more in _findings(peer, int(index), open_device(spec, wave=int(wave), compiler=compiler)):
            found |= more
            files.write(Path(path), json.dumps(found).encode(), sync=False)
    except Error as error:
        sys.exit(str(error))


if __name__ == "__main__":
    _child(*sys.argv[1:])
