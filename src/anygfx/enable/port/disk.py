"""What is asked of the disk before anything is changed."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import os
import shutil
from pathlib import Path

from anygfx._support.errors import BadValue
from anygfx._support.files import open_regular
from anygfx._support.wording import sized

_SPARE_BYTES = 1 << 20


def require_room(folder: Path, size: int) -> None:
    existing = nearest_existing(folder)
    free = shutil.disk_usage(existing).free
    if free < size + _SPARE_BYTES:
        raise BadValue(
            f"not enough disk space in {existing}: this needs {sized(size)}, and {sized(free)} is free"
        )


def require_changeable(folder: Path) -> None:
    if not os.access(folder, os.W_OK | os.X_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(folder))


def nearest_existing(folder: Path) -> Path:
    return next(path for path in (folder, *folder.absolute().parents) if path.exists())


def changed_ns(path: Path) -> int:
    """When a file last changed. An installer sets the modification time at will, but can't set this."""
    status = path.stat()
    return max(status.st_ctime_ns, status.st_mtime_ns) if os.name == "nt" else status.st_ctime_ns


def digest(path: Path) -> str | None:
    """None if there is no such file."""
    if not path.is_file():
        return None
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def text_of(path: Path, errors: str = "replace") -> str:
    """Empty for what can't be read, and for a pipe, which would block for ever."""
    with contextlib.suppress(OSError), open_regular(path) as file:
        return file.read().decode("utf-8-sig", errors)
    return ""
