"""Measures candidates in a process of its own, which one that faults or hangs can only take down alone."""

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
from anygfx.compute.runtime.device import Device, backend_of, chip_of
from anygfx.compute.runtime.opening import device as open_device
from anygfx.compute.runtime.timing import gpu_seconds
from anygfx.compute.tune.sensors import Reading, sensors_of
from anygfx.compute.tune.subjects import Bench, Subject

_ROUND_SECONDS = 0.002
_CLOSE_TO_BEST = 1.1  # a candidate that is this near is timed at length
_DROPPED_CLOCK = 0.9  # of the highest seen
_TIMINGS_WHILE_DROPPED = 3
_KEPT_BENCHES = 4


class Result(NamedTuple):
    status: str  # "ok", "wrong", "failed", "fault" or "hang"
    cost: float | None = None  # seconds; on a virtual GPU, the wave-instructions of the busiest compute unit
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


class _Measurer:
    def __init__(self, device: Device) -> None:
        self._device, backend = device, backend_of(device)
        self._timer = Timer(sensors_of(backend.pci_address, is_amd=backend.chip.target is not None))
        self._bench_for: Callable[[Subject], Bench] = lru_cache(_KEPT_BENCHES)(
            lambda subject: subject.bench(device)
        )

    def __call__(self, subject: Subject, candidate: str, best: float) -> Result:
        try:
            bench = self._bench_for(subject)
            if mistake := bench.mistake_of(candidate):
                return Result("wrong", detail=mistake)
            run = partial(bench.run, candidate)
            return (
                self._counted(subject, candidate, run)
                if self._device.is_virtual
                else self._timer(partial(self._seconds, run, best))
            )
        except KernelFault as error:
            return Result("fault", detail=str(error))
        except DiskError:
            raise  # which says nothing about the candidate
        except (Error, MemoryError) as error:
            return Result("failed", detail=str(error) or "the host is out of memory")

    def _seconds(self, run: Callable[[], None], best: float) -> float:
        glance = gpu_seconds(run, self._device, calls=2, rounds=1)
        if glance > _CLOSE_TO_BEST * best + 2e-6:
            return glance
        return gpu_seconds(run, self._device, calls=min(max(round(_ROUND_SECONDS / glance), 1), 30))

    def _counted(self, subject: Subject, candidate: str, run: Callable[[], None]) -> Result:
        """A plain count would favour one huge tile that leaves most compute units idle."""
        chip, before = chip_of(self._device), self._device.counts
        run()
        after = self._device.counts
        assert before and after  # noqa: PT018
        main = max(
            subject.plan(chip, candidate).launches, key=lambda launch: launch.kernel.name.startswith("gemm")
        )
        share = -(-main.workgroups // chip.compute_units) / main.workgroups
        return Result("ok", (after - before).wave_instructions * share)


def _serve(requests: queue.SimpleQueue[Any], replies: IO[bytes]) -> None:
    """A reply is a Result's fields, or an error that ends the search."""

    def reply(message: object) -> None:
        with contextlib.suppress(BrokenPipeError):
            pickle.dump(message, replies)
            replies.flush()

    try:
        spec, options, stand_ins = requests.get()
        cache.stand_ins |= stand_ins
        with warnings.catch_warnings(action="ignore", category=AnygfxWarning):  # the parent has given them
            measure = _Measurer(open_device(spec, **options))
        while True:
            reply(tuple(measure(*requests.get())))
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

    def measure(self, subject: Subject, candidate: str, best: float, patience_seconds: float) -> Result:
        process = self._process or self._start()
        with contextlib.suppress(OSError):
            self._send(process, (subject, candidate, best))
        try:
            reply = self._replies.get(timeout=patience_seconds)
        except queue.Empty:
            reply = ("hang", None, f"no answer in {patience_seconds:.0f} s")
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
    """Also in the middle of a kernel that hangs."""
    kill_descendants(os.getpid())
    os._exit(0)


def main() -> None:
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a driver's chatter must not reach the replies
    _serve(_received(os.fdopen(os.dup(sys.stdin.fileno()), "rb"), _end_with_parent), replies)


if __name__ == "__main__":
    main()
