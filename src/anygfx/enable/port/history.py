"""What has become of the files of earlier ports in place. Nothing here changes the disk.

A manifest's path is only where to look first, since a ported file is known by its content. A file may be a
port of a port, recorded in two state folders, so the search works on the files as undoing would leave them.
"""

from __future__ import annotations

import contextlib
import functools
import os
import stat
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from anygfx._support.errors import BadValue
from anygfx._support.files import real
from anygfx.enable.port.disk import digest
from anygfx.enable.port.manifest import Content, Entry
from anygfx.enable.port.rocblas import is_index_name, is_member_name, library_folder
from anygfx.enable.port.state_folder import STATE_FOLDER, StateFolder, ported_roots
from anygfx.targets.ids import CHIP_IN_TEXT


@dataclass(eq=False)
class PortedFile:
    state: StateFolder
    entry: Entry
    found_at: Path | None = None
    """None if it has been replaced or removed."""

    @functools.cached_property
    def recorded_at(self) -> Path:
        return self.state.root / self.entry.path

    @property
    def path(self) -> Path:
        return self.found_at or self.recorded_at

    @property
    def is_added(self) -> bool:
        return self.entry.original is None

    @property
    def backups(self) -> list[Path]:
        return self.state.backups_of(self.entry)

    def is_back(self) -> bool:
        """Whether the original's bytes are in its place right now."""
        original, path = self.entry.original, self.recorded_at
        return original is not None and _status(path) is not None and digest(path) == original.sha256

    @property
    def group(self) -> tuple[Path, str]:
        """One chip's Tensile files are of use only together. Any other file stands alone."""
        if not is_member_name(self.path.name):
            return self.path, ""
        return library_folder(self.path), chip_named_by(self.path) or ""


class History:
    """The ports in and above `scopes`. With `quick`, a file with the recorded size and date isn't read."""

    def __init__(self, scopes: Sequence[Path], states: Sequence[StateFolder], *, quick: bool = False) -> None:
        self.scopes, self.states, self._quick = scopes, states, quick
        self._scopes = set(scopes)
        self._digest = functools.cache(digest)
        self._undone: dict[Path, Content | None] = {}
        self._search = functools.cache(_files_by_size)
        self._real = functools.cache(real)
        files = [PortedFile(state, entry) for state in states for entry in state.manifest.files]
        self.found: list[PortedFile] = []
        """In the order in which to undo them: the latest first, so an index goes before what it names."""
        self.lost = sorted(files, key=lambda file: file.entry.ported[-1].modified_ns or 0)[::-1]
        self._overwritten = self._overwritten_groups()
        while self._find_in_place(restorable=True) or self._find_moved():
            pass
        self._find_in_place(restorable=False)

    def covers(self, file: PortedFile) -> bool:
        """Whether the file is among those that the user named, or was added for one of them."""
        paths = {file.path, file.recorded_at}
        if file.entry.source:
            paths.add(file.state.root / file.entry.source.path)
        if any(self._is_in_scope(path) for path in paths):
            return True
        # An upgrade changes the numbers at the end of a library's name.
        return file.found_at is None and _unversioned(file.path) in map(_unversioned, self.scopes)

    def _is_in_scope(self, path: Path) -> bool:
        return not self._scopes.isdisjoint((path, *path.parents))

    def _overwritten_groups(self) -> set[tuple[Path, str]]:
        """A native build's files may have the very bytes of added ones, and must not be taken for them."""
        versions: dict[Path, list[Content]] = defaultdict(list)
        for file in self.lost:
            versions[file.path] += file.entry.ported
        return {
            file.group
            for file in self.lost
            if file.is_added and self._look(file.path) and not self._holds(file.path, versions[file.path])
        }

    def _find_in_place(self, restorable: bool) -> bool:
        count = len(self.found)
        for file in self.lost:
            path, ported = file.recorded_at, file.entry.ported
            if restorable and not file.is_added and not file.backups:
                continue
            is_doubtful = file.is_added and file.group in self._overwritten
            if self._holds(path, ported) and (not is_doubtful or self._is_untouched(path, ported)):
                self._place(file, path)
        self.lost = [file for file in self.lost if not file.found_at]
        return len(self.found) > count

    def _find_moved(self) -> bool:
        """The very file is preferred to a copy of it, and one is found at a time unless there is no doubt."""
        count = len(self.found)
        for untouched in (True, False):
            for file in self.lost:
                if path := self._moved_to(file, untouched):
                    self._place(file, path)
                    if not file.is_added:
                        break
            if len(self.found) > count:
                self.lost = [file for file in self.lost if not file.found_at]
                return True
        return False

    def _moved_to(self, file: PortedFile, untouched: bool) -> Path | None:
        original, ported = file.entry.original, file.entry.ported
        if original and not file.backups:
            return None
        # Content alone proves too little where an added file equals its source, or the original is back.
        if not untouched and (original is None or self._holds(file.recorded_at, [original])):
            return None
        paths = [path for version in ported for path in self._files_near(file, version.size)]
        paths += [path for path, content in self._undone.items() if content]
        for path in sorted(paths, key=lambda path: path.name != file.path.name):
            if (not untouched or self._is_untouched(path, ported)) and self._holds(path, ported):
                return path
        return None

    def _files_near(self, file: PortedFile, size: int) -> Iterator[Path]:
        """The whole ported folder may be huge, so it is searched only before something is changed."""
        folders = list(self.scopes)
        if not self._quick and not file.is_added and self.covers(file):
            folders.append(file.state.root)
        for folder in folders:
            yield from self._search(folder).get(size, ())

    def _place(self, file: PortedFile, path: Path) -> None:
        file.found_at, self._undone[path] = path, file.entry.original
        self.found.append(file)

    def _look(self, path: Path) -> Content | None:
        if path in self._undone:
            return self._undone[path]
        return _status(path) if self._real(path.parent) == path.parent else None

    def _is_untouched(self, path: Path, versions: Iterable[Content]) -> bool:
        seen = self._look(path)
        stamps = {(version.size, version.modified_ns) for version in versions if version.modified_ns}
        return seen is not None and (seen.size, seen.modified_ns) in stamps

    def _holds(self, path: Path, versions: Sequence[Content]) -> bool:
        seen = self._look(path)
        if seen is None or all(version.size != seen.size for version in versions):
            return False
        if self._quick and self._is_untouched(path, versions):
            return True
        if self._quick and not seen.sha256 and not self._is_in_scope(path):
            return True
        return (seen.sha256 or self._digest(path)) in {version.sha256 for version in versions}


def scope_of(given: Path) -> Path:
    """An index stands for its whole folder."""
    path = real(given)
    return library_folder(path) if is_index_name(path.name) else path


def readable_states(scopes: Sequence[Path]) -> list[StateFolder]:
    states = []
    for root in ported_roots(scopes):
        with contextlib.suppress(BadValue, OSError):
            states.append(StateFolder(root))
    return states


def chip_named_by(path: Path) -> str | None:
    match = CHIP_IN_TEXT.search(path.name) or CHIP_IN_TEXT.fullmatch(path.parent.name)
    return match[1] if match else None


def files_in(scope: Path) -> Iterator[Path]:
    if not os.path.isdir(scope):
        yield scope
    for folder, subfolders, names in os.walk(scope):
        subfolders[:] = sorted(name for name in subfolders if name != STATE_FOLDER)
        yield from (Path(folder, name) for name in sorted(names))


def _files_by_size(scope: Path) -> dict[int, list[Path]]:
    found = defaultdict(list)
    for path in files_in(scope):
        if status := _status(path):
            found[status.size].append(path)
    return found


def _status(path: Path) -> Content | None:
    """A regular file's size and date, with no digest yet."""
    try:
        status = path.lstat()
    except OSError:
        return None
    return Content("", status.st_size, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else None


def _unversioned(path: Path) -> tuple[Path, str]:
    return path.parent, path.name.partition(".so.")[0]
