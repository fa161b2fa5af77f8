"""Runs a compiler as a child process, and tells a fault in the source from one in the surroundings."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from anygfx._support import files
from anygfx._support.errors import CompileError, DiskError

# These are the messages of the C library and of zig for a full disk.
_NO_ROOM = re.compile(
    r"No space left on device|Disk quota exceeded|File too large|NoSpaceLeft|DiskQuota|FileTooBig"
)


@contextlib.contextmanager
def workspace() -> Iterator[Path]:
    try:
        with files.scratch_folder() as folder:
            yield folder
    except OSError as error:
        raise _no_room(error.strerror) from error


def run_tool(
    command: Sequence[str | Path], source: str, environment: Mapping[str, str], seconds: float | None = None
) -> subprocess.CompletedProcess[str]:
    try:
        done = subprocess.run(
            command,
            input=source,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=seconds,
            env={**os.environ, **environment},
            restore_signals=False,  # at a limit on file size it then reports an error, and doesn't crash
        )
    except OSError as error:
        raise CompileError(f"cannot start {command[0]}: {error.strerror}") from error
    except subprocess.TimeoutExpired as error:
        raise CompileError(f"the compiler gave no answer in {seconds:g} s") from error
    if done.returncode == -signal.SIGINT:
        raise KeyboardInterrupt
    if done.returncode and (reason := _NO_ROOM.search(done.stderr)):
        raise _no_room(reason[0])
    return done


def _no_room(reason: str | None) -> DiskError:
    return DiskError(f"the compiler cannot write its files ({reason}): free some space, or set TMPDIR")
