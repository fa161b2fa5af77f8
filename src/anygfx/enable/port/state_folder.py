"""`.anygfx-port`, which holds the manifest and the backups of a port in place."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from anygfx._support.errors import BadValue
from anygfx._support.files import real, sweep, write
from anygfx.enable.port import manifest
from anygfx.enable.port.manifest import BACKUP_PREFIX, PRIVATE_FOLDER, Entry

STATE_FOLDER = ".anygfx-port"

_LOCK = "lock"
# Release 0.1 gave these prefixes to half-written files, and to the backups of upgraded ones.
_STAGED_PREFIX, _SUPERSEDED_PREFIX = "new-", "superseded-"


class StateFolder:
    def __init__(self, root: Path) -> None:
        self.root, self.path = root, root / STATE_FOLDER
        self.manifest = manifest.load(self.path)
        self._as_read = manifest.encoded(self.manifest)

    @property
    def is_changed(self) -> bool:
        return manifest.encoded(self.manifest) != self._as_read

    def require_current(self) -> None:
        """For a manifest that was read before its folder was locked."""
        if manifest.encoded(manifest.load(self.path)) != self._as_read:
            raise BadValue(f"another anygfx has just changed {self.root}; try again")

    def name_of(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def backups_of(self, entry: Entry) -> list[Path]:
        """Those that are still there."""
        return [self.path / name for name in entry.backups if os.path.isfile(self.path / name)]

    def unlisted_backups(self) -> list[Path]:
        """Originals whose manifest was lost."""
        listed = {self.path / name for entry in self.manifest.files for name in entry.backups}
        found = (path for folder in ("", PRIVATE_FOLDER) for path in (self.path / folder).glob("*"))
        return sorted(path for path in found if path.name.startswith(BACKUP_PREFIX) and path not in listed)

    def set_aside_backups(self) -> list[Path]:
        return sorted(self.path.glob(f"{_SUPERSEDED_PREFIX}*"))

    def forget(self, entry: Entry) -> None:
        """Deletes its backups, so the caller must have seen their bytes in place, or have the user's word."""
        for backup in self.backups_of(entry):
            backup.unlink()
        self.manifest.files.remove(entry)

    def remove_empty_folders(self) -> None:
        """Only those that a port made."""
        for name in reversed(self.manifest.folders):
            if real(self.root / name).is_relative_to(self.root):
                _remove_if_empty(self.root / name)
        self.manifest.folders = [name for name in self.manifest.folders if (self.root / name).exists()]

    def save(self) -> None:
        if self.manifest.files:
            for name in (manifest.SPARE_NAME, manifest.NAME):
                write(self.path / name, manifest.encoded(self.manifest))
        else:
            for name in (manifest.NAME, manifest.SPARE_NAME):
                (self.path / name).unlink(missing_ok=True)


def ported_roots(scopes: Iterable[Path]) -> list[Path]:
    """The folders in and above the given paths that hold a state folder."""
    roots: set[Path] = set()
    for scope in scopes:
        roots.update(folder for folder in scope.parents if os.path.isdir(folder / STATE_FOLDER))
        roots.update(Path(folder) for folder, names, _ in os.walk(scope) if STATE_FOLDER in names)
    return sorted(roots)


@contextlib.contextmanager
def held(root: Path) -> Iterator[None]:
    """Makes the state folder and keeps other processes out of it. If it ends up empty, it is removed."""
    state = root / STATE_FOLDER
    if state.is_symlink():
        raise BadValue(f"{state} is a symbolic link: remove it")
    state.mkdir(exist_ok=True)
    with contextlib.ExitStack() as stack:
        stack.callback(_remove_if_empty, state)
        lock = stack.enter_context(open(state / _LOCK, "ab"))
        _take(lock, root)
        try:
            sweep(state)
            yield
        finally:
            for path in state.glob(f"{_STAGED_PREFIX}*"):
                path.unlink()
            _remove_if_empty(state / PRIVATE_FOLDER)
            if os.listdir(state) == [_LOCK]:
                if sys.platform == "win32":
                    lock.close()  # Windows can't remove an open file
                (state / _LOCK).unlink()


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()


def _take(lock: BinaryIO, root: Path) -> None:
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(lock.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.fstat(lock.fileno()).st_nlink == 0:  # its last holder removed it after it was opened here
                raise BlockingIOError
    except (BlockingIOError, PermissionError) as error:
        raise BadValue(f"another anygfx is changing {root}; wait for it to end") from error
