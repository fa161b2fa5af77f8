"""What a library or a program opens while it runs, as far as its strings tell."""

from __future__ import annotations

import contextlib
import glob
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from anygfx._support.errors import BadValue
from anygfx.binary.host import HostFile
from anygfx.binary.region import Region
from anygfx.enable.knowledge.hip_runtime import matching

_LIBRARY_NAME = re.compile(r"[\w./+-]*[\w+-]\.(so(\.\d+)*|dll)", re.ASCII)
_QUOTED = re.compile(r"""["']([^"'\n]+)["']""")
_OPENING = {"dlopen", "dlmopen", "LoadLibraryA", "LoadLibraryW", "LoadLibraryExA", "LoadLibraryExW"}
_LONGEST_STRING, _MOST_STRINGS = 512, 10_000
_GGML_BACKENDS = ("libggml-*.so", "ggml-*.dll")


class Strings:
    """The constants of a file that can open libraries. Any other file has none."""

    def __init__(self, path: Path, host: HostFile) -> None:
        self.path = path
        self._sections: list[Region] = []
        with contextlib.suppress(BadValue):  # the check names a damaged file that matters
            self._sections = list(host.constants()) if host.imports & _OPENING else []

    def holding(self, text: bytes) -> Iterator[str]:
        for data in self._sections:
            for offset in itertools.islice(data.find_all(text), _MOST_STRINGS):
                before = data[max(offset - _LONGEST_STRING, 0) : offset].rpartition(b"\0")[2]
                yield os.fsdecode(before + data[offset : offset + _LONGEST_STRING].partition(b"\0")[0])

    def library_names(self) -> list[str]:
        return list(
            dict.fromkeys(filter(_LIBRARY_NAME.fullmatch, [*self.holding(b".so"), *self.holding(b".dll")]))
        )


def libraries_in_script(text: str) -> list[str]:
    """Those that a script names in quotes, as it does for ctypes."""
    return list(dict.fromkeys(filter(_LIBRARY_NAME.fullmatch, _QUOTED.findall(text))))


def ggml_backends(strings: Strings, origin: Path, home: Path, root: Path) -> list[Path]:
    """ggml opens all that it finds in a folder built into it, the program's folder and the current one."""
    if not (re.match(r"(lib)?ggml\.", strings.path.name) or any(strings.holding(b"GGML_BACKEND_PATH"))):
        return []
    # The compiler may keep only the start of the built-in folder's name among the strings.
    starts = [glob.escape(text.lstrip("/")) for text in strings.holding(b"/ggml") if text.startswith("/")]
    built_in = [folder for start in starts for folder in matching(root, f"{start}*")]
    usual = [origin, *matching(origin, "ggml"), *matching(origin, "ggml/*")]
    for folders in ([*built_in, home], usual, [Path.cwd()]):
        if found := [path for folder in dict.fromkeys(folders) for path in _backends_in(folder)]:
            return found
    return []


def _backends_in(folder: Path) -> list[Path]:
    paths = (path for pattern in _GGML_BACKENDS for path in matching(folder, pattern))
    return sorted(path for path in paths if "ggml-base" not in path.name)
