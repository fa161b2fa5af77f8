"""Where ROCm's shared libraries may be, by the ecosystem's conventions."""

from __future__ import annotations

import contextlib
import ctypes
import importlib.util
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from anygfx.errors import DeviceError

HIP, HIPRTC, COMGR, ROCBLAS, MIOPEN = "amdhip64", "hiprtc", "amd_comgr", "rocblas", "MIOpen"

_MAJOR_VERSIONS = {HIP: (7, 6, 5), HIPRTC: (7, 6, 5), COMGR: (3, 2), ROCBLAS: (5, 4, 3, 0), MIOPEN: (1,)}
_ROOT_VARIABLES = ("ROCM_PATH", "HIP_PATH", "ROCM_HOME")
_PYTHON_PACKAGES = ("_rocm_sdk_core", "torch")  # wheels that carry a whole ROCm
_SUBFOLDERS = ("lib", "lib64", "bin")


def load(library: str, title: str, needed: Iterable[str]) -> ctypes.CDLL:
    """The first candidate that loads, and has the `needed` functions."""
    refusals = []
    for candidate in candidates(library):
        try:
            loaded = ctypes.CDLL(candidate)
            for name in needed:
                getattr(loaded, name)
            return loaded
        except (OSError, AttributeError) as error:
            if not isinstance(error, FileNotFoundError) and f"{candidate}: cannot open" not in str(error):
                refusals.append(f"{candidate} doesn't load: {error}")
    raise DeviceError("; ".join(refusals) or f"{title} was not found: install it, or set ROCM_PATH")


def candidates(library: str) -> list[str]:
    """Paths and bare names to try, best first.

    One that the process has loaded wins, since two HIP runtimes can't share memory. Then come the user's
    variables, the system's search path, the usual folders and Python's packages.
    """
    chosen = [Path(os.environ[name]) for name in _ROOT_VARIABLES if os.environ.get(name)]
    usual = [Path("/opt/rocm"), *sorted(Path("/opt").glob("rocm-*"), key=_numbers, reverse=True)]
    found = [
        *_loaded(library),
        *_under(chosen, library),
        *_names(library),
        *_under([*usual, *_package_folders()], library),
    ]
    return list(dict.fromkeys(found))


def _names(library: str) -> list[str]:
    """Without its development package, a library has only its versioned name."""
    majors = _MAJOR_VERSIONS[library]
    if os.name == "nt":
        return [*(f"{library}_{major}.dll" for major in majors), f"{library}.dll"]
    return [*(f"lib{library}.so.{major}" for major in majors), f"lib{library}.so"]


def _pattern(library: str) -> re.Pattern[str]:
    return re.compile(rf"lib{library}(-[0-9a-f]+)?\.so[.\d]*|{library}_?\d*\.dll", re.IGNORECASE)


def _loaded(library: str) -> Iterator[str]:
    with contextlib.suppress(OSError), open("/proc/self/maps", errors="replace") as mappings:
        paths = (line[line.index("/") :].rstrip("\n") for line in mappings if library in line and "/" in line)
        yield from (path for path in paths if _pattern(library).fullmatch(Path(path).name))


def _under(roots: list[Path], library: str) -> Iterator[str]:
    for folder in (root / each for root in roots for each in _SUBFOLDERS):
        files = (path for path in folder.glob(f"*{library}*") if _pattern(library).fullmatch(path.name))
        yield from map(str, sorted(files, key=_numbers, reverse=True))


def _package_folders() -> Iterator[Path]:
    for package in _PYTHON_PACKAGES:
        with contextlib.suppress(ValueError):  # imported, but with no spec
            spec = importlib.util.find_spec(package)
            yield from map(Path, spec.submodule_search_locations or () if spec else ())


def _numbers(path: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", path.name)]
