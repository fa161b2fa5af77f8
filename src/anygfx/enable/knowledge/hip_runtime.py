"""The HIP runtime that a file will run under, which has a say in the verdict."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from anygfx._support.errors import BadValue
from anygfx._support.files import real
from anygfx.binary.host import HostFile
from anygfx.binary.host_elf import HostElf
from anygfx.binary.region import Region
from anygfx.targets import TARGETS, Target, ecosystem

_HIP = re.compile(r"libamdhip64(?:-[0-9a-f]+)?\.so((?:\.\d+)*)|amdhip64(?:_(\d+))?\.dll", re.I)
_RUNTIME = re.compile(r"(lib)?(amdhip64|hsa-runtime64|amd_comgr|amdocl64|hiprtc).*\.(so[.\d]*|dll)", re.I)
_MULTIARCH = re.compile(r"\w+-linux-gnu\w*")
_DEBIAN_WITH_FALLBACK = (5, 7)
_WINDOWS_UNNUMBERED = (5,)
_FOLDERS_UP = 4

Glob = Callable[[Path, str], list[Path]]


@dataclass(frozen=True)
class HipRuntime:
    version: tuple[int, ...]
    """Only the major number, where all that is known is what a library links to."""
    path: Path | None = None

    def __str__(self) -> str:
        version = ".".join(map(str, self.version[:2]))
        return f"Debian's HIP {version}" if self._is_patched else f"HIP {version}"

    @property
    def loads_generic_code(self) -> bool:
        return ecosystem.hip_loads_generic_code(self.version)

    def objection(self, target: Target) -> str | None:
        if reason := ecosystem.hip_objection(self.version[0], target):
            return reason
        known = _chips_named_in(self.path) if self.path else frozenset()
        if known and target.name not in known:
            return f"{self} doesn't know {target}; it needs a newer ROCm"
        return None

    def fallback(self, target: Target) -> str | None:
        """The chip whose code this runtime runs on the target, when there is none for the target itself."""
        return ecosystem.debian_fallback(target) if self._is_patched else None

    @property
    def _is_patched(self) -> bool:
        in_debian_layout = self.path is not None and _MULTIARCH.fullmatch(self.path.parent.name)
        return bool(in_debian_layout) and self.version[:2] == _DEBIAN_WITH_FALLBACK


def is_runtime_file(name: str) -> bool:
    return _RUNTIME.fullmatch(name) is not None


def is_hip_file(name: str) -> bool:
    return _HIP.fullmatch(name) is not None


def matching(folder: Path, pattern: str) -> list[Path]:
    with contextlib.suppress(OSError):
        return list(folder.glob(pattern))
    return []


def runtime_for(path: Path, host: HostFile | None, glob: Glob = matching) -> HipRuntime | None:
    """Looks where the loader would: beside the file, on its search path and in its installation.

    For many files pass a `glob` that remembers, or their folder is listed once for each.
    """
    own = [runtime for runtime in _runtimes_in(path.parent, glob) if runtime.path == real(path)]
    if own:
        return own[0]
    linked = next(filter(None, map(_version_in, host.needed)), None) if host else None
    for folder in _likely_folders(path, host, bool(linked), glob):
        for runtime in _runtimes_in(folder, glob):
            if not linked or runtime.version[0] == linked[0]:
                return runtime
    return HipRuntime(linked[:1]) if linked else None


def _runtimes_in(folder: Path, glob: Glob) -> list[HipRuntime]:
    found = {}
    for path in glob(folder, "*amdhip64*"):
        if is_hip_file(path.name) and os.path.isfile(path):
            resolved = real(path)
            if version := _version_in(resolved.name) or _version_in_soname(resolved):
                found[resolved] = HipRuntime(version, resolved)
    return sorted(found.values(), key=lambda runtime: runtime.version, reverse=True)


def search_folders(path: Path, host: HostFile) -> list[Path]:
    origin = str(path.parent)
    texts = (re.sub(r"\$ORIGIN|\$\{ORIGIN\}", lambda _: origin, text) for text in host.search_path)
    return [real(Path(text)) for text in texts if Path(text).is_absolute()]


def _likely_folders(path: Path, host: HostFile | None, links_to_hip: bool, glob: Glob) -> Iterator[Path]:
    yield path.parent
    if host and links_to_hip:
        yield from search_folders(path, host)
    for folder in path.parents[1:_FOLDERS_UP]:
        yield folder
        if links_to_hip:
            yield from (folder / "lib", folder / "lib64", folder / "bin", *glob(folder, "lib/*-linux-gnu*"))


def _version_in(name: str) -> tuple[int, ...] | None:
    match = _HIP.fullmatch(name)
    if match is None:
        return None
    if match[1] is None:
        return (int(match[2]),) if match[2] else _WINDOWS_UNNUMBERED
    return tuple(map(int, match[1].split(".")[1:])) or None


def _version_in_soname(path: Path) -> tuple[int, ...] | None:
    with contextlib.suppress(BadValue, OSError):
        return _version_in(HostElf(Region.of(path)).soname or "")
    return None


def _chips_named_in(path: Path) -> frozenset[str]:
    try:
        return _read_chip_names(path, path.stat().st_mtime_ns)
    except (BadValue, OSError):
        return frozenset()


@functools.cache
def _read_chip_names(path: Path, _modified: int) -> frozenset[str]:
    """HIP has a table of the chips that it can drive, with their names."""
    data = Region.of(path)
    names = {data[at : at + 8].partition(b"\0")[0].partition(b":")[0] for at in data.find_all(b"gfx")}
    return frozenset(name for name in TARGETS if name.encode() in names)
