"""Where ROCm's shared libraries may be, by the ecosystem's conventions."""

from __future__ import annotations

import contextlib
import ctypes
import importlib.util
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from anygfx._support.errors import DeviceError

HIP, HIPRTC, COMGR, ROCBLAS, MIOPEN = "amdhip64", "hiprtc", "amd_comgr", "rocblas", "MIOpen"

_MAJOR_VERSIONS = {HIP: (7, 6, 5), HIPRTC: (7, 6, 5), COMGR: (3, 2), ROCBLAS: (5, 4, 3, 0), MIOPEN: (1,)}
_ROOT_VARIABLES = ("ROCM_PATH", "HIP_PATH", "ROCM_HOME")
# AMD's wheels, whose folders' names may go on with a family of chips.
_SDK_PACKAGES = ("_rocm_sdk_core*", "_rocm_sdk_libraries*")
_SUBFOLDERS = ("lib", "lib64", "bin")
_MOST_MODULES, _LONGEST_PATH = 4096, 32768


def load(library: str, title: str, needed: Iterable[str]) -> ctypes.CDLL:
    """The copy that the process has loaded, or else the first candidate that has the `needed` functions."""
    refusals = []
    for candidate in _loaded(library) or candidates(library):
        try:
            with _dependencies_of(Path(candidate)):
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
    variables, and Python's packages, which PyTorch loads whatever is loaded already. The system's come last.
    """
    roots = {name: Path(os.environ[name]) for name in _ROOT_VARIABLES if os.environ.get(name)}
    # On Windows it is AMD's installer that sets HIP_PATH, and not the user.
    installed = [roots.pop("HIP_PATH")] if sys.platform == "win32" and "HIP_PATH" in roots else []
    usual = [Path("/opt/rocm"), *sorted(Path("/opt").glob("rocm-*"), key=_numbers, reverse=True)]
    found = [
        *_loaded(library),
        *_under([*roots.values(), *_package_folders(), *installed], library),
        *_names(library),
        *_under(usual, library),
    ]
    return list(dict.fromkeys(found))


@contextlib.contextmanager
def _dependencies_of(library: Path) -> Iterator[None]:
    """A DLL has no search path, so one from AMD's wheels would get the driver's HIP and not the wheels'."""
    packages = _package_folders()
    with contextlib.ExitStack() as stack:
        if sys.platform == "win32" and library.parent.parent in packages:
            for folder in filter(Path.is_dir, (package / "bin" for package in packages)):
                stack.enter_context(os.add_dll_directory(str(folder)))
        yield


def _names(library: str) -> list[str]:
    """Without its development package, a library has only its versioned name."""
    majors = _MAJOR_VERSIONS[library]
    if sys.platform == "win32":
        return [*(f"{library}_{major}.dll" for major in majors), f"{library}.dll"]
    return [*(f"lib{library}.so.{major}" for major in majors), f"lib{library}.so"]


def _pattern(library: str) -> re.Pattern[str]:
    return re.compile(rf"lib{library}(-[0-9a-f]+)?\.so[.\d]*|{library}_?\d*\.dll", re.IGNORECASE)


def _loaded(library: str) -> list[str]:
    pattern = _pattern(library)
    paths = dict.fromkeys(_loaded_files())
    return [path for path in paths if pattern.fullmatch(os.path.basename(path))]


def _loaded_files() -> Iterator[str]:
    if sys.platform == "win32":
        kernel32, nbytes = ctypes.WinDLL("kernel32"), ctypes.c_uint32()
        modules, path = (ctypes.c_void_p * _MOST_MODULES)(), ctypes.create_unicode_buffer(_LONGEST_PATH)
        this_process = ctypes.c_void_p(-1)
        kernel32.K32EnumProcessModules(this_process, modules, ctypes.sizeof(modules), ctypes.byref(nbytes))
        for module in filter(None, modules):
            if kernel32.GetModuleFileNameW(ctypes.c_void_p(module), path, len(path)):
                yield path.value
    else:
        with contextlib.suppress(OSError), open("/proc/self/maps", errors="replace") as mappings:
            yield from (line[line.index("/") :].rstrip("\n") for line in mappings if "/" in line)


def _under(roots: list[Path], library: str) -> Iterator[str]:
    for folder in (root / subfolder for root in roots for subfolder in _SUBFOLDERS):
        files = (path for path in folder.glob(f"*{library}*") if _pattern(library).fullmatch(path.name))
        yield from map(str, sorted(files, key=_numbers, reverse=True))


def _package_folders() -> list[Path]:
    """The wheels that carry ROCm's libraries. Older builds of PyTorch have their own."""
    sites = [Path(entry).absolute() for entry in sys.path]
    folders = [folder for site in sites for name in _SDK_PACKAGES for folder in sorted(site.glob(name))]
    with contextlib.suppress(ValueError):  # imported, but with no spec
        spec = importlib.util.find_spec("torch")
        folders += map(Path, spec.submodule_search_locations or () if spec else ())
    return folders


def _numbers(path: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", path.name)]
