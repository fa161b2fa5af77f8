"""Standard input that is the same for every run of a trial."""

from __future__ import annotations

import contextlib
import os
import select
import stat
import subprocess
import threading
from collections.abc import Iterator
from typing import BinaryIO

_POLL_SECONDS = 0.05


class RepeatedInput:
    """A pipe may never end, so it is read only as far as the runs ask. `spool` keeps what was read."""

    def __init__(self, descriptor: int, spool: BinaryIO) -> None:
        self._descriptor, self._spool, self._has_ended = descriptor, spool, False
        is_file = stat.S_ISREG(os.fstat(descriptor).st_mode)
        self._start = os.lseek(descriptor, 0, os.SEEK_CUR) if is_file else None

    @contextlib.contextmanager
    def for_one_run(self) -> Iterator[int]:
        if os.isatty(self._descriptor):  # the user can't see a prompt, so must not be waited for
            yield subprocess.DEVNULL
        elif self._start is not None:
            os.lseek(self._descriptor, self._start, os.SEEK_SET)
            yield self._descriptor
        else:
            (reading, writing), stopping = os.pipe(), threading.Event()
            feeder = threading.Thread(target=self._feed, args=(writing, stopping), daemon=True)
            feeder.start()
            try:
                yield reading
            finally:
                stopping.set()
                feeder.join()
                os.close(reading)

    def _feed(self, pipe: int, stopping: threading.Event) -> None:
        """A write of PIPE_BUF bytes to a pipe that is ready doesn't block."""
        self._spool.seek(0)
        with contextlib.suppress(OSError), open(pipe, "wb", buffering=0) as file:
            while not stopping.is_set():
                if not select.select([], [pipe], [], _POLL_SECONDS)[1]:
                    continue
                if data := self._spool.read(select.PIPE_BUF) or self._read_more():
                    file.write(data)
                elif self._has_ended:
                    return

    def _read_more(self) -> bytes:
        if self._has_ended or not select.select([self._descriptor], [], [], _POLL_SECONDS)[0]:
            return b""
        data = os.read(self._descriptor, select.PIPE_BUF)
        self._spool.write(data)
        self._has_ended = not data
        return data
