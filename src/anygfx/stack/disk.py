"""Writing files so that none is ever seen half-written."""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from anygfx.errors import BadValue
from anygfx.stack.text import sized

_SPARE_BYTES = 1 << 20


def real(path: Path) -> Path:
    """With links followed. `Path.resolve` would raise on a loop, in some versions of Python."""
    return Path(os.path.realpath(path))


def require_room(folder: Path, size: int) -> None:
    existing = next(each for each in (folder, *folder.absolute().parents) if each.exists())
    free = shutil.disk_usage(existing).free
    if free < size + _SPARE_BYTES:
        raise BadValue(
            f"not enough disk space in {existing}: this needs {sized(size)}, and {sized(free)} is free"
        )


@contextlib.contextmanager
def created(path: Path, like: Path | None = None) -> Iterator[BinaryIO]:
    """A new file that is on the disk when the block ends, or gone if the block fails."""
    path.unlink(missing_ok=True)
    try:
        with open(path, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if like is not None:
            path.chmod(stat.S_IMODE(like.stat().st_mode) & 0o777)
    except BaseException:
        path.unlink(missing_ok=True)
        raise


def digest(path: Path) -> str | None:
    """None if there is no such file."""
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        return None


def sync_folder(folder: Path) -> None:
    """Makes the names in a folder outlast a power cut. Windows can't open a folder, and needn't."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
