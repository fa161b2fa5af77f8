"""Finds the libraries that a program loads, as the dynamic loader would, without running anything."""

from __future__ import annotations

import contextlib
import glob
import itertools
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from anygfx._support.files import real
from anygfx.binary.host import HostFile
from anygfx.binary.region import Region
from anygfx.enable.fix import plugins
from anygfx.enable.fix.machine import Machine
from anygfx.enable.knowledge.hip_runtime import is_runtime_file, matching
from anygfx.enable.port.disk import text_of
from anygfx.enable.port.recognition import host_at
from anygfx.enable.port.rocblas import TENSILE_VARIABLE

_ROCM_LIBRARY = re.compile(r"(lib)?(amdhip64|hsa-runtime|hip[a-z]|roc[a-z]|MIOpen|rccl)", re.I)
_LIBRARY_FOLDERS = ("lib/*-linux-gnu*", "lib64", "lib")
_FOLDERS_UP = 4  # from usr/libexec/rocm/NAME to usr
_ELF_MACHINE = slice(18, 20)


@dataclass
class Loaded:
    path: Path
    """With links followed."""
    host: HostFile
    names: set[str] = field(default_factory=set)
    """Those by which it was searched for."""
    is_pinned: bool = False
    """Whether it is found in a way that LD_LIBRARY_PATH doesn't come before."""


class Missing(NamedTuple):
    name: str
    user: Path
    is_required: bool
    """Otherwise only a part that the program may never load needs it."""


class _Request(NamedTuple):
    path: Path
    rpath: tuple[Path, ...]
    """That of the files through which it was loaded."""
    is_required: bool


def is_rocm_library(name: str) -> bool:
    return _ROCM_LIBRARY.match(name) is not None


class Loader:
    def __init__(self, machine: Machine, home: Path) -> None:
        """`home` is the program's folder."""
        self.files: dict[Path, Loaded] = {}
        self.missing: list[Missing] = []
        self.machine, self._home = machine, home
        self._root = _unpacked_system(home, machine) or machine.root
        self._library_path = machine.folders_in("LD_LIBRARY_PATH")
        self._windows_path = [home, *machine.folders_in("PATH")]
        self._last_folders = list(dict.fromkeys(_last_folders(machine, home)))
        self._bundled: dict[str, Path] = {}
        self._followed: set[tuple[Path, bool]] = set()

    def load(self, path: Path, is_required: bool = True) -> None:
        """A file that is opened by its path: the program itself, or a part that it may load."""
        if file := self._open(path, is_pinned=not is_required, by_name=False):
            self._follow(_Request(path, (), is_required), file)

    def load_bundled(self, paths: Iterable[Path]) -> None:
        """Files that a program may open by their paths, and which then serve each other by name."""
        paths = list(paths)
        self._bundled |= {path.name: path for path in paths}
        for path in paths:
            self.load(path, is_required=False)

    def load_named(self, name: str, user: Path) -> None:
        """As dlopen does, for a script."""
        if "/" in name:
            self.load_bundled(path for path in (user.parent / name, Path(name).absolute()) if path.is_file())
            return
        for folder, is_pinned in self._search_order(name, (), ()):
            if file := self._open(folder / name, is_pinned):
                self._follow(_Request(folder / name, (), is_required=True), file)
                return
        if is_rocm_library(name):
            self.missing.append(Missing(name, user, is_required=False))

    def _open(self, path: Path, is_pinned: bool, by_name: bool = True) -> Loaded | None:
        resolved = real(path)
        if resolved not in self.files:
            if (host := host_at(resolved)) is None:
                return None
            self.files[resolved] = Loaded(resolved, host)
        file = self.files[resolved]
        file.is_pinned |= is_pinned or file.host.is_windows
        file.names.update([path.name] if by_name else [])
        return file

    def _follow(self, first: _Request, file: Loaded) -> None:
        pending = deque([(first, file)])
        while pending:
            request, file = pending.popleft()
            if {(file.path, True), (file.path, request.is_required)}.isdisjoint(self._followed):
                self._followed.add((file.path, request.is_required))
                pending += self._wanted_by(request, file)

    def _wanted_by(self, request: _Request, file: Loaded) -> Iterator[tuple[_Request, Loaded]]:
        host = file.host
        # A program's $ORIGIN has its links followed, and a library's has not.
        origin = file.path.parent if host.is_program else request.path.parent
        own = tuple(_expanded(host.search_path, origin, self._root))
        passed_on = (*own, *request.rpath) if host.search_path_wins else request.rpath
        rpath, runpath = ((), own) if own and not host.search_path_wins else (passed_on, ())
        for name in host.needed:
            if found := self._search(name, file, origin, rpath, runpath):
                yield _Request(found[0], passed_on, request.is_required), found[1]
            elif not host.is_windows or is_rocm_library(name):  # Windows's own DLLs have no files here
                self.missing.append(Missing(name, file.path, request.is_required))
        if is_runtime_file(file.path.name):
            return
        strings = plugins.Strings(file.path, host)
        for name in strings.library_names():
            if name not in host.needed and (found := self._search(name, file, origin, rpath, runpath, True)):
                yield _Request(found[0], passed_on, is_required=False), found[1]
        for path in plugins.ggml_backends(strings, origin, self._home, self._root):
            if backend := self._open(path, is_pinned=True, by_name=False):
                yield _Request(path, passed_on, request.is_required), backend

    def _search(
        self,
        name: str,
        user: Loaded,
        origin: Path,
        rpath: Sequence[Path],
        runpath: Sequence[Path],
        is_plugin: bool = False,
    ) -> tuple[Path, Loaded] | None:
        beside = [(origin, True), (self._home, True)]
        if "/" in name:
            places = [(folder, True) for folder in (origin, self._home, Path.cwd())]
        elif user.host.is_windows:
            places = [(folder, True) for folder in (origin, *self.machine.own_path, *self._windows_path)]
            places += self._search_order(name, (), ())
        else:
            # A program often puts its own folder before the name of a plugin.
            places = [*(beside if is_plugin else ()), *self._search_order(name, rpath, runpath)]
        for folder, is_pinned in places:
            path = folder / name
            if _same_processor(path, user) and (file := self._open(path, is_pinned)):
                return path, file
        return None

    def _search_order(
        self, name: str, rpath: Sequence[Path], runpath: Sequence[Path]
    ) -> Iterator[tuple[Path, bool]]:
        """Each folder, and whether what is found there is pinned."""
        yield from ((folder, True) for folder in (*rpath, *self.machine.own_path))
        yield from ((folder, False) for folder in (*self._library_path, *runpath))
        if name in self._bundled:
            yield self._bundled[name].parent, True
        yield from ((folder, False) for folder in self._last_folders)


def _same_processor(path: Path, user: Loaded) -> bool:
    """The loader passes over a library for another kind of CPU."""
    if not os.path.isfile(path):
        return False
    with contextlib.suppress(OSError):
        return user.host.is_windows or Region.of(path)[_ELF_MACHINE] == user.host.data[_ELF_MACHINE]
    return False


def _expanded(search_path: Iterable[str], origin: Path, root: Path) -> Iterator[Path]:
    for entry in search_path:
        in_root = [str(root / entry.lstrip("/"))] if entry.startswith("/") else []
        for text in dict.fromkeys([*in_root, entry]):
            parts = re.split(r"\$(?:ORIGIN\b|\{ORIGIN\})", text)
            pattern = glob.escape(str(origin)).join(map(glob.escape, parts))
            patterns = (re.sub(r"\$(?:LIB\b|\{LIB\})", folder, pattern) for folder in _LIBRARY_FOLDERS)
            for with_lib in dict.fromkeys(patterns):
                yield from (Path(found).absolute() for found in sorted(glob.glob(with_lib)))


def _unpacked_system(home: Path, machine: Machine) -> Path | None:
    """A tree with a loader of its own. Its programs are started on that loader, and on its libraries."""
    for above in (home, *home.parents):
        if any(matching(folder, "ld-linux*.so*") for folder in library_folders([above / "usr"])):
            return None if above in (machine.root, *machine.root.parents) else above
    return None


def library_folders(prefixes: Iterable[Path]) -> list[Path]:
    return [folder for prefix in prefixes for name in _LIBRARY_FOLDERS for folder in matching(prefix, name)]


def _last_folders(machine: Machine, home: Path) -> Iterator[Path]:
    """The system's folders, and the places from which a launcher or a module is likely to supply the rest."""
    rocm = library_folders(machine.folders_in("ROCM_PATH", "ROCM_HOME", "HIP_PATH"))
    # AMD's Tensile folder lies two below the libraries, and Debian's three.
    rocm += [above for folder in machine.folders_in(TENSILE_VARIABLE) for above in folder.parents[1:3]]
    unpacked = (_unpacked_system(folder, machine) for folder in (home, *rocm))
    for root in dict.fromkeys([*filter(None, unpacked), machine.root]):
        yield from _configured(root / "etc/ld.so.conf", root, set())
        folders = library_folders([root, root / "usr"])
        yield from folders
        # Unpacking runs no update-alternatives, which would link these into the folder above.
        yield from (subfolder for folder in folders for subfolder in sorted(matching(folder, "*blas*/")))
    yield from library_folders(itertools.islice((home, *home.parents), _FOLDERS_UP))
    yield from (*rocm, *library_folders([machine.root / "opt/rocm"]))


def _configured(file: Path, root: Path, seen: set[Path]) -> Iterator[Path]:
    """The folders in ld.so.conf, from which ldconfig makes the loader's cache."""
    if file in seen:
        return
    seen.add(file)
    for line in text_of(file, "surrogateescape").splitlines():
        text = line.partition("#")[0].strip()
        if text.startswith("/"):
            yield root / text.lstrip("/")
        elif text.split()[:1] == ["include"]:
            for pattern in text.split()[1:]:
                base = root if pattern.startswith("/") else file.parent
                for included in sorted(matching(base, pattern.lstrip("/"))):
                    yield from _configured(real(included), root, seen)
