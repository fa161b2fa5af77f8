"""Writing files so that none is ever seen half-written, and so that what a kill leaves doesn't pile up.

A temporary is locked for as long as its maker lives. The next process to write in that folder removes those
that nobody holds. `tempfile` and the atomic-write packages leave theirs behind after a kill, and the kernel
cache must work where no package can be installed, so this is ours.
"""

from __future__ import annotations

import contextlib
import errno
import os
import re
import shutil
import stat
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Literal

_TEMPORARY = re.compile(r"\.anygfx-[0-9a-f]{16}\.partial")
_ABANDONED_AFTER_SECONDS = 24 * 3600  # where there are no locks to tell by
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_swept: set[Path] = set()
_in_use: set[Path] = set()


def write(path: Path, content: bytes, *, sync: bool = True) -> None:
    """Afterwards, or after any failure, `path` is either as it was or holds all of `content`.

    As `open` does, it follows links, and writes to a device or a pipe as it is. `sync` waits for the disk,
    which a file that can be made again doesn't need.
    """
    with naming(path):
        if path.exists() and not path.is_file():
            _write_through(path, content)
            return
        place = real(path)
        with scratch_folder(place.parent) as folder:
            with created(folder / "new", like=place if place.exists() else None, sync=sync) as file:
                file.write(content)
            os.replace(folder / "new", place)
    if sync:
        sync_folder(place.parent)


def _write_through(path: Path, content: bytes) -> None:
    # A pipe that nobody reads is then an error, and not a wait.
    descriptor = os.open(path, os.O_WRONLY | getattr(os, "O_NONBLOCK", 0))
    with open(descriptor, "wb") as file:
        if sys.platform != "win32":
            os.set_blocking(descriptor, True)
        file.write(content)


def append(path: Path, content: bytes) -> None:
    """Adds all of `content` or none, unless the process is killed within the one write."""
    with naming(path), open(path, "ab", buffering=0) as file:
        end = file.tell()
        try:
            while content:
                content = content[file.write(content) :]
        except OSError:
            file.truncate(end)
            raise


@contextlib.contextmanager
def created(path: Path, like: Path | None = None, *, sync: bool = True) -> Iterator[BinaryIO]:
    """A new file, to be renamed into place, that is gone if the block fails. It takes the mode of `like`."""
    try:
        with open(path, "wb") as file:
            yield file
            if sync:
                file.flush()
                os.fsync(file.fileno())
        if like is not None:
            path.chmod(like.stat().st_mode & 0o777)
    except BaseException:
        with contextlib.suppress(OSError):
            path.unlink()
        raise


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """The system's error for a full disk names no file, and a temporary's name tells the user nothing."""
    try:
        yield
    except OSError as error:
        if _TEMPORARY.search(str(error.filename)) or (error.errno in NO_ROOM and not error.filename):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise


@contextlib.contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """A folder for the length of the block, by default among the system's temporary files."""
    parent = parent or _system_temporaries()
    if parent not in _swept:
        _swept.add(parent)
        sweep(parent)
    while True:
        folder = parent / f".anygfx-{os.urandom(8).hex()}.partial"
        with contextlib.ExitStack() as stack:
            _in_use.add(folder)
            stack.callback(_in_use.discard, folder)
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            with naming(parent):
                folder.mkdir(mode=0o700)
            stack.enter_context(locked(folder))
            if folder.exists():  # else another process swept it away before the lock was taken
                yield folder
                return


def _system_temporaries() -> Path:
    import tempfile

    try:
        return Path(tempfile.gettempdir())
    except FileNotFoundError:
        raise OSError(errno.ENOSPC, "every temporary folder is full or read-only: set TMPDIR") from None


def remove_scratch_folders() -> None:
    """Tidies up for a process that is about to end without waiting for its threads."""
    for folder in _in_use.copy():
        shutil.rmtree(folder, ignore_errors=True)


def sweep(parent: Path) -> None:
    """Removes the temporaries of processes that were killed."""
    with contextlib.suppress(OSError):
        for name in filter(_TEMPORARY.fullmatch, os.listdir(parent)):
            with contextlib.suppress(OSError):
                status = (parent / name).lstat()
                if stat.S_ISDIR(status.st_mode):
                    with locked(parent / name, wait=False) as is_held:
                        if is_held or time.time() - status.st_mtime > _ABANDONED_AFTER_SECONDS:
                            shutil.rmtree(parent / name)


@contextlib.contextmanager
def locked(folder: Path, *, wait: bool = True) -> Iterator[bool]:
    """Locks a folder against other processes, and says whether it could: Windows and some mounts can't.

    Without `wait`, a lock that another holds raises BlockingIOError.
    """
    with contextlib.ExitStack() as stack:
        try:
            import fcntl

            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            is_held = True
        except BlockingIOError:
            raise
        except (OSError, ImportError):
            is_held = False
        yield is_held


def sync_folder(folder: Path) -> None:
    """Makes the names in a folder outlast a power cut. Windows can't open a folder, and needn't."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def require_writable(folder: Path) -> None:
    """Fails now as making the folder and writing in it would fail after the work."""
    existing = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    with scratch_folder(existing):
        pass


def open_regular(path: Path) -> BinaryIO:
    """Opens a file that anygfx stored. A pipe in its place is refused, since it would block for ever."""
    if not stat.S_ISREG(path.stat().st_mode):
        raise OSError(errno.EINVAL, "Not a regular file", str(path))
    return open(path, "rb")


def user_folder(variable: str, kind: Literal["cache", "data"]) -> Path | None:
    """The folder that `variable` names, else the platform's own. None for a user with no home."""
    if chosen := os.environ.get(variable):
        return Path(os.path.expanduser(chosen)).absolute()
    try:
        import platformdirs

        usual = platformdirs.user_cache_path if kind == "cache" else platformdirs.user_data_path
        folder = usual("anygfx", appauthor=False)
    except ImportError:  # a bare checkout, on a machine where nothing can be installed
        folder = Path(os.path.expanduser("~/.cache" if kind == "cache" else "~/.local/share"), "anygfx")
    except RuntimeError:
        return None
    return folder if folder.is_absolute() else None


def real(path: Path) -> Path:
    """Follows links. `Path.resolve` would raise on a loop, in some versions of Python."""
    return Path(os.path.realpath(path))
