"""Finds a Python environment's packages from its files, without starting its interpreter."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from anygfx._support.files import real
from anygfx.enable.fix.machine import Machine
from anygfx.enable.knowledge.hip_runtime import matching
from anygfx.enable.port.disk import text_of

_INTERPRETER = re.compile(r"(python|pypy)w?[\d.]*t?(\.exe)?", re.I)
_INTERPRETER_PLACES = ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe")
_SITES = (
    *("lib/{python}/site-packages", "lib64/{python}/site-packages", "Lib/site-packages"),
    *("local/lib/{python}/dist-packages", "lib/{python}/dist-packages", "lib/python3/dist-packages"),
)


def is_interpreter(path: Path) -> bool:
    return _INTERPRETER.fullmatch(path.name) is not None


def is_environment(folder: Path) -> bool:
    return os.path.isfile(folder / "pyvenv.cfg") or os.path.isdir(folder / "conda-meta")


def interpreter_of(prefix: Path) -> Path:
    places = [prefix / place for place in _INTERPRETER_PLACES]
    return next(filter(os.path.exists, places), places[0])


def prefix_of(interpreter: Path) -> Path:
    """A virtual environment's interpreter is a link out of it, so the link's own place comes first."""
    resolved = real(interpreter)
    folders = (interpreter.parent, interpreter.parent.parent, resolved.parent, resolved.parent.parent)
    usual = resolved.parent.parent if resolved.parent.name == "bin" else resolved.parent
    return real(next(filter(is_environment, folders), usual))


def package_folders(prefix: Path, interpreter: Path, machine: Machine) -> list[Path]:
    """The folders on its `sys.path`, less the standard library's."""
    settings = _settings(prefix)
    version = re.fullmatch(r"python\d+\.\d+t?", real(interpreter).name)
    python = version[0] if version and not is_environment(prefix) else "python*"
    prefixes = [prefix]
    if not settings or settings.get("include-system-site-packages", "").lower() == "true":
        prefixes += [Path(settings["home"]).parent] if "home" in settings else []
        prefixes += [home / ".local" for home in machine.folders_in("HOME")]
        own = (site.parent.name for site in _sites(prefix, python) if site.name == "site-packages")
        python = next(own, python) if python == "python*" else python
    sites = [site for base in prefixes for site in _sites(base, python)]
    added = [folder for site in sites for folder in _added_by_path_files(site)]
    return list(dict.fromkeys(map(real, filter(os.path.isdir, (*sites, *added)))))


def _sites(prefix: Path, python: str) -> list[Path]:
    return [site for pattern in _SITES for site in sorted(matching(prefix, pattern.format(python=python)))]


def _settings(prefix: Path) -> dict[str, str]:
    pairs = (line.partition("=") for line in _lines(prefix / "pyvenv.cfg"))
    return {name.strip().lower(): value.strip() for name, _, value in pairs}


def _added_by_path_files(site: Path) -> Iterator[Path]:
    for file in sorted(matching(site, "*.pth")):
        yield from (site / line for line in _lines(file) if line and not line.startswith(("#", "import")))


def _lines(file: Path) -> list[str]:
    return [line.strip() for line in text_of(file, "surrogateescape").splitlines()]
