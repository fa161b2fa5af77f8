"""What a port asks of the disk before it changes anything."""

from __future__ import annotations

import hashlib
import shutil
from pathlib import Path

from anygfx.errors import BadValue
from anygfx.stack.text import sized

_SPARE_BYTES = 1 << 20


def require_room(folder: Path, size: int) -> None:
    existing = next(each for each in (folder, *folder.absolute().parents) if each.exists())
    free = shutil.disk_usage(existing).free
    if free < size + _SPARE_BYTES:
        raise BadValue(
            f"not enough disk space in {existing}: this needs {sized(size)}, and {sized(free)} is free"
        )


def digest(path: Path) -> str | None:
    """None if there is no such file."""
    if not path.is_file():
        return None
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
