"""Built things kept on disk, safe under several processes, crashes and damage.

An entry is one file, `<key>/<SHA-256 of its content><suffix>`. The checksum is the file's name, so
content and checksum land together, by one rename, and the file can be handed to a loader as it is.
"""

import atexit
import contextlib
import hashlib
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path

from anygfx._support import files
from anygfx._support.errors import AnygfxWarning, DiskError

_FORMAT = "v1"
_VARIABLE = "ANYGFX_CACHE_DIR"
_key_locks: weakref.WeakValueDictionary[str, threading.Lock] = weakref.WeakValueDictionary()
_guard = threading.Lock()
# For each folder that refused a write, where this process writes instead.
stand_ins: dict[Path | None, Path] = {}

KeyParts = Iterable[str | bytes]


class DiskCache:
    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder or files.user_folder(_VARIABLE, "cache")

    def content(self, key_parts: KeyParts, build: Callable[[], bytes], suffix: str) -> bytes:
        """The entry's bytes, built now if they are absent or damaged."""
        return self._entry(key_parts, build, suffix)[1]

    def file(self, key_parts: KeyParts, build: Callable[[], bytes], suffix: str) -> Path:
        """Like `content`, for what must be opened by path."""
        path = self._entry(key_parts, build, suffix)[0]
        if path is None:
            raise DiskError(f"the cache and the temporary folder are both full or read-only: set {_VARIABLE}")
        return path

    def _entry(
        self, key_parts: KeyParts, build: Callable[[], bytes], suffix: str
    ) -> tuple[Path | None, bytes]:
        key = _digest(key_parts)
        if found := self._find(key, suffix):
            return found
        with _guard:
            thread_lock = _key_locks.setdefault(key, threading.Lock())
        with thread_lock, self._process_lock(key):
            if found := self._find(key, suffix):
                return found
            content = build()
            return self._store(key, content, suffix), content

    def _process_lock(self, key: str) -> contextlib.AbstractContextManager[object]:
        """Keeps other processes from the same build. If locking fails, they repeat it, which is harmless."""
        if self._folder:
            with contextlib.suppress(OSError):
                return files.locked(_made(self._folder / _FORMAT / key))
        return contextlib.nullcontext()

    def _find(self, key: str, suffix: str) -> tuple[Path, bytes] | None:
        for folder in filter(None, (self._folder, stand_ins.get(self._folder))):
            with contextlib.suppress(OSError):
                for path in (folder / _FORMAT / key).glob(f"*{suffix}"):
                    with contextlib.suppress(OSError), files.open_regular(path) as file:
                        content = file.read()
                        if path.name == _name(content, suffix):
                            return path, content
        return None

    def _store(self, key: str, content: bytes, suffix: str) -> Path | None:
        trouble = "there is no home folder for the cache"
        if self._folder:
            try:
                return _write(self._folder, key, content, suffix)
            except OSError as refusal:
                trouble = f"cannot write to the cache folder {self._folder} ({refusal.strerror})"
        try:
            return _write(self._stand_in(trouble), key, content, suffix)
        except OSError:
            return None

    def _stand_in(self, trouble: str) -> Path:
        with _guard:
            if self._folder not in stand_ins:
                until_exit = contextlib.ExitStack()
                stand_ins[self._folder] = until_exit.enter_context(files.scratch_folder())
                atexit.register(until_exit.close)
                warnings.warn(
                    f"{trouble}, so each run will compile again. Set {_VARIABLE} to a writable folder.",
                    AnygfxWarning,
                    stacklevel=1,
                )
            return stand_ins[self._folder]


def _digest(parts: KeyParts) -> str:
    digest = hashlib.sha256()
    for part in parts:
        data = part.encode() if isinstance(part, str) else part
        digest.update(len(data).to_bytes(8, "little") + data)
    return digest.hexdigest()[:40]


def _name(content: bytes, suffix: str) -> str:
    return hashlib.sha256(content).hexdigest() + suffix


def _made(entry: Path) -> Path:
    entry.mkdir(parents=True, exist_ok=True)
    return entry


def _write(folder: Path, key: str, content: bytes, suffix: str) -> Path:
    path = _made(folder / _FORMAT / key) / _name(content, suffix)
    files.write(path, content, sync=False)
    return path
