"""Measures candidates in a child process, so that one that faults or hangs doesn't end the search."""

from __future__ import annotations

import contextlib
import os
import pickle
import queue
import subprocess
import sys
import threading
import warnings
from collections.abc import Callable
from functools import lru_cache, partial
from typing import IO, Any, NamedTuple

from anygfx._support.errors import AnygfxWarning, DiskError, Error, KernelFault
from anygfx._support.processes import kill_descendants, python_command
from anygfx.compiler import cache
from anygfx.compiler.tools import workspace
from anygfx.compute.ops.measure import Bench, TuningProblem
from anygfx.compute.runtime.device import Device, backend_of
from anygfx.compute.runtime.opening import device as open_device
from anygfx.compute.tune.sensors import Reading, sensors_of

_DROPPED_CLOCK = 0.9  # of the highest seen
_TIMINGS_WHILE_DROPPED = 3
_KEPT_BENCHES = 4


class Result(NamedTuple):
    status: str  # "ok", "wrong", "failed", "fault" or "hang"
    cost: float | None = None  # as in a Measurement
    detail: str = ""
    reading: Reading = Reading()
    clock_dropped: bool = False


class Timer:
    """Times a call again if the clock has dropped, and flags it if that doesn't help."""

    def __init__(self, read_sensors: Callable[[], Reading]) -> None:
        self._read_sensors, self._highest_clock = read_sensors, 0.0

    def __call__(self, seconds_of: Callable[[], float]) -> Result:
        for _ in range(_TIMINGS_WHILE_DROPPED):
            seconds, reading = seconds_of(), self._read_sensors()
            self._highest_clock = max(self._highest_clock, reading.clock_mhz or 0)
            if reading.clock_mhz is None or reading.clock_mhz >= _DROPPED_CLOCK * self._highest_clock:
                return Result("ok", seconds, reading=reading)
        return Result("ok", seconds, reading=reading, clock_dropped=True)


def _measure(bench: Callable[[], Bench], timer: Timer, candidate: str, best: float) -> Result:
    try:
        if mistake := bench().mistake_of(candidate):
            return Result("wrong", detail=mistake)
        return timer(lambda: bench().measure(candidate, best).cost)
    except KernelFault as error:
        return Result("fault", detail=str(error))
    except DiskError:
        raise  # a full disk is no fault of the candidate's
    except (Error, MemoryError) as error:
        return Result("failed", detail=str(error) or "the host is out of memory")


def _serve(requests: queue.SimpleQueue[Any], replies: IO[bytes]) -> None:
    """A reply is a Result's fields, or an error that ends the search."""

    def reply(message: object) -> None:
        with contextlib.suppress(BrokenPipeError):
            pickle.dump(message, replies)
            replies.flush()

    try:
        spec, options, stand_ins = requests.get()
        cache.stand_ins |= stand_ins
        with warnings.catch_warnings(action="ignore", category=AnygfxWarning):  # the parent has shown them
            device = open_device(spec, **options)
        timer = Timer(sensors_of(backend_of(device).pci_address, is_amd=device.target is not None))
        bench_for = lru_cache(_KEPT_BENCHES)(lambda problem: problem.bench(device))
        while True:
            problem, candidate, best = requests.get()
            reply(tuple(_measure(partial(bench_for, problem), timer, candidate, best)))
    except Error as error:
        reply(error)


def _received(stream: IO[bytes], at_end: Callable[[queue.SimpleQueue[Any]], None]) -> queue.SimpleQueue[Any]:
    messages = queue.SimpleQueue[Any]()

    def listen() -> None:
        with stream, contextlib.suppress(EOFError, pickle.UnpicklingError):
            while True:
                messages.put(pickle.load(stream))
        at_end(messages)

    threading.Thread(target=listen, daemon=True).start()
    return messages


class Worker:
    """The parent's end. The process starts when it is needed, and again after it is lost."""

    command = ("-m", "anygfx.compute.tune.worker")

    def __init__(self, device: Device) -> None:
        options = {"wave": device.wave_size, "strict": device.strict, "compiler": device.compiler}
        self._opening = (str(device), options)
        self._process: subprocess.Popen[bytes] | None = None
        self._replies = queue.SimpleQueue[Any]()
        self._until_stopped = contextlib.ExitStack()

    def measure(self, problem: TuningProblem, candidate: str, best: float, timeout_seconds: float) -> Result:
        process = self._process or self._start()
        with contextlib.suppress(OSError):
            self._send(process, (problem, candidate, best))
        try:
            reply = self._replies.get(timeout=timeout_seconds)
        except queue.Empty:
            reply = ("hang", None, f"no answer in {timeout_seconds:.0f} s")
        if isinstance(reply, Error):
            raise reply
        result = Result(
            *reply or ("fault", None, f"the measuring process ended with status {process.wait()}")
        )
        if result.status in ("fault", "hang"):
            self.stop()
        return result

    def _start(self) -> subprocess.Popen[bytes]:
        temporaries = self._until_stopped.enter_context(workspace())
        process = self._process = subprocess.Popen(
            [*python_command(), *self.command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"TMPDIR": str(temporaries)},
            process_group=0,  # Ctrl-C must not pass for a candidate's fault
        )
        assert process.stdout
        self._replies = _received(process.stdout, lambda replies: replies.put(None))
        with contextlib.suppress(OSError):
            self._send(process, (*self._opening, cache.stand_ins))
        return process

    @staticmethod
    def _send(process: subprocess.Popen[bytes], message: object) -> None:
        assert process.stdin
        process.stdin.write(pickle.dumps(message))
        process.stdin.flush()

    def stop(self) -> None:
        if process := self._process:
            self._process = None
            if process.poll() is None:
                kill_descendants(process.pid)
            process.kill()
            process.wait()
            with contextlib.suppress(OSError):
                process.stdin.close() if process.stdin else None
        self._until_stopped.close()


def _end_with_parent(_: object) -> None:
    """Exits when the parent has gone, even in the middle of a kernel that hangs."""
    kill_descendants(os.getpid())
    os._exit(0)


def main() -> None:
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # what a driver prints must not reach the replies
    _serve(_received(os.fdopen(os.dup(sys.stdin.fileno()), "rb"), _end_with_parent), replies)


if __name__ == "__main__":
    main()
