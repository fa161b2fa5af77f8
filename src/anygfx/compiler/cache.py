"""Built things kept on disk, safe under several processes, crashes and damage.

An entry is one file, `<key>/<SHA-256 of its content><suffix>`. The checksum is the file's name, so
content and checksum land together, by one rename, and the file can be handed to a loader as it is.
"""

import atexit
import contextlib
import hashlib
import os
import shutil
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from anygfx.errors import AnygfxWarning, Error

_FORMAT = "v1"
_key_locks: dict[str, threading.Lock] = {}
_stand_ins: dict[Path, Path] = {}  # for each folder that refused a write, where this process writes instead

KeyParts = Iterable[str | bytes]


def default_folder() -> Path:
    if chosen := os.environ.get("ANYGFX_CACHE_DIR"):
        return Path(chosen).expanduser().absolute()
    try:
        import platformdirs
    except ImportError:  # a bare checkout, on a machine where nothing can be installed
        return Path.home() / ".cache" / "anygfx"
    return platformdirs.user_cache_path("anygfx", appauthor=False)


class DiskCache:
    def __init__(self, folder: Path | None = None) -> None:
        self._folder = (folder or default_folder()) / _FORMAT

    def content(self, key_parts: KeyParts, build: Callable[[], bytes], suffix: str) -> bytes:
        """The entry's bytes, built now if they are absent or damaged."""
        return self._entry(key_parts, build, suffix)[1]

    def file(self, key_parts: KeyParts, build: Callable[[], bytes], suffix: str) -> Path:
        """Like `content`, for what must be opened by path."""
        path = self._entry(key_parts, build, suffix)[0]
        if path is None:
            raise Error(
                f"neither {self._folder} nor the temporary folder can be written: set ANYGFX_CACHE_DIR"
            )
        return path

    def _entry(
        self, key_parts: KeyParts, build: Callable[[], bytes], suffix: str
    ) -> tuple[Path | None, bytes]:
        key = _digest(key_parts)
        if found := self._find(key, suffix):
            return found
        with _key_locks.setdefault(key, threading.Lock()), _process_lock(self._folder / key):
            if found := self._find(key, suffix):
                return found
            content = build()
            return self._store(key, content, suffix), content

    def _find(self, key: str, suffix: str) -> tuple[Path, bytes] | None:
        for folder in filter(None, (self._folder, _stand_ins.get(self._folder))):
            with contextlib.suppress(OSError):
                for path in (folder / key).glob(f"*{suffix}"):
                    content = path.read_bytes()
                    if path.name == hashlib.sha256(content).hexdigest() + suffix:
                        return path, content
        return None

    def _store(self, key: str, content: bytes, suffix: str) -> Path | None:
        try:
            return _write(self._folder / key, content, suffix)
        except OSError as refusal:
            reason = refusal.strerror
        try:
            if self._folder not in _stand_ins:
                _stand_ins[self._folder] = Path(tempfile.mkdtemp(prefix="anygfx-"))
                atexit.register(shutil.rmtree, _stand_ins[self._folder], ignore_errors=True)
                warnings.warn(
                    f"cannot write to the cache folder {self._folder.parent} ({reason}), so each run will "
                    "compile again. Set ANYGFX_CACHE_DIR to a writable folder.",
                    AnygfxWarning,
                    stacklevel=1,
                )
            return _write(_stand_ins[self._folder] / key, content, suffix)
        except OSError:
            return None


def _digest(parts: KeyParts) -> str:
    digest = hashlib.sha256()
    for part in parts:
        data = part.encode() if isinstance(part, str) else part
        digest.update(len(data).to_bytes(8, "little") + data)
    return digest.hexdigest()[:40]


def _write(entry: Path, content: bytes, suffix: str) -> Path:
    entry.mkdir(parents=True, exist_ok=True)
    path = entry / (hashlib.sha256(content).hexdigest() + suffix)
    partial = entry / f"{os.urandom(8).hex()}.partial"
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    return path


@contextlib.contextmanager
def _process_lock(entry: Path) -> Iterator[None]:
    """Spares other processes the same build. Where locking fails they build too, which is only slower."""
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError, ImportError):
            import fcntl

            entry.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(entry, os.O_RDONLY)
            held.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
