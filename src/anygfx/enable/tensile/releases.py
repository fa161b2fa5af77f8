"""What differs between rocBLAS's releases, and finding out which one a library is for."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from anygfx._support.errors import BadValue
from anygfx.binary.region import Region
from anygfx.enable.knowledge.hip_runtime import runtime_for
from anygfx.enable.port.recognition import read_host
from anygfx.targets import Target


class Release(NamedTuple):
    """A rocBLAS, named by the number of the ROCm release that it belongs to."""

    major: int
    minor: int

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"

    @property
    def has_old_arguments(self) -> bool:
        """Whether a kernel gets offsets and a stagger even when it has no use for them."""
        return self < (6, 1)

    @property
    def has_task_predicates(self) -> bool:
        return self >= (6, 1)

    @property
    def packs_int8(self) -> bool:
        return self < (6, 0)


OLDEST = Release(5, 5)
NEWEST = Release(7, 0)  # later releases get the same files
_LAST_OF_ROCM_5 = Release(5, 7)
_LAST_ROCBLAS_MAJOR = 5
_VERSION = re.compile(
    r"(?:(?P<of>rocm|rocblas)[-_ ]?)?(?P<major>\d{1,2})(?:\.(?P<minor>\d{1,2}))?(?:\.\d+)*"
    r"(?P<commit>\.[0-9a-f]{7,40}(?:-dirty)?)?",
    re.ASCII,
)
_LIBRARY = re.compile(r"librocblas(-[0-9a-f]+)?\.so[.\d]*|rocblas\.dll", re.I)
_LIBRARY_FOLDERS = (".", "lib", "lib64", "bin", "lib/*-linux-gnu", "usr/lib64", "usr/lib/*-linux-gnu")


def _of_library(major: int, minor: int) -> Release:
    """From rocBLAS's own version, or its soname, which stayed at 0 until ROCm 5.5."""
    if (major, minor) >= (5, 6):
        return Release(10, minor - 6 if major == 5 else 0)  # ROCm went from 7.14 to 10.0
    if (major, minor) >= (5, 3):
        return Release(7, minor + 9)  # rocBLAS 5.5 is in ROCm 7.14
    if major >= 4:
        return Release(major + 2, minor)
    if major == 3:
        return Release(5, 6 + minor)
    if major == 0 or (major, minor) == (2, 47):
        return OLDEST
    raise BadValue(
        f"rocBLAS {major}.{minor} is older than ROCm {OLDEST}'s, the oldest that anygfx writes for"
    )


def release_named(text: str) -> Release:
    """From rocm-X.Y or rocblas-X.Y. A bare number is rocBLAS's own if it is below 5, or if no ROCm has it."""
    project, number, has_minor = _parsed(text)
    if project is None:
        project = "rocblas" if number.major < 5 or _LAST_OF_ROCM_5 < number < (6, 0) else "rocm"
    elif number.major == 4 and not has_minor:
        raise _unknown(text)  # ROCm 6.0 takes other files than 6.1
    if project == "rocblas" and 2 <= number.major <= _LAST_ROCBLAS_MAJOR:
        return _of_library(*number)
    is_released = OLDEST <= number <= _LAST_OF_ROCM_5 or number.major in (6, 7, 10)
    if project == "rocm" and is_released and (has_minor or number.major != 6):
        return number
    raise _unknown(text)


def ambiguity_of(text: str) -> str | None:
    """A warning, if both ROCm and rocBLAS have had the bare number that names a release."""
    project, number, _ = _parsed(text)
    if project or number > _LAST_OF_ROCM_5:
        return None
    start, rocm = f"--rocblas-version {text.strip()} is ambiguous. It is read as", _of_library(*number)
    if number < OLDEST:
        return f"{start} rocBLAS's own number, as in ROCm {rocm}. To say so, write rocblas-{number}"
    return (
        f"{start} ROCm {number}, of 2023, but is also rocBLAS's own number in ROCm {rocm}, "
        f"which this library would crash. Write rocm-{number} or rocblas-{number}"
    )


def _parsed(text: str) -> tuple[str | None, Release, bool]:
    """The project that the text names, its number, and whether that has a minor part."""
    match = _VERSION.fullmatch(text.strip().lower())
    if match is None:
        raise _unknown(text)
    project = match["of"] or ("rocblas" if match["commit"] else None)  # ROCm's number never has a commit
    return project, Release(int(match["major"]), int(match["minor"] or 0)), match["minor"] is not None


def _unknown(text: str) -> BadValue:
    return BadValue(
        f"--rocblas-version is {text!r}; expected a ROCm release from {OLDEST} to 10.x, such as rocm-7.2, "
        "or rocBLAS's own number, such as rocblas-5.2.0"
    )


def release_of(path: Path) -> Release:
    """From librocblas itself, or a folder that holds it."""
    libraries = {library.resolve() for library in _libraries(path)}
    if found := [release for library in libraries if (release := _release_of_file(library))]:
        return max(found)
    what = "can't tell the version of the rocBLAS" if libraries else "found no librocblas"
    raise BadValue(f"--rocblas {path}: {what} there; give --rocblas-version instead")


def _release_of_file(library: Path) -> Release | None:
    """Wheels keep a library under its soname or under no number at all, and a DLL's name never has one."""
    numbers, host = _numbers_in(library.name), None
    if not numbers:
        with contextlib.suppress(BadValue, OSError):
            host = read_host(Region.of(library))
        numbers = _numbers_in(host.soname or "") if host else []
    if len(numbers) > 1:
        return _of_library(*numbers[:2])
    if numbers:
        release = _of_library(numbers[0], 0)
    elif _LIBRARY.fullmatch(library.name) and (runtime := runtime_for(library, host)):
        release = max(Release(runtime.version[0], 0), OLDEST)
    else:
        return None
    return _release_within_rocm_6(library) if release.major == 6 else release


def _release_within_rocm_6(library: Path) -> Release:
    """The library names each field that it reads from a Tensile index, and 6.1 added one."""
    data = Region.of(library)
    has_task, has_hardware = (
        next(data.find_all(field), None) is not None for field in (b"taskPredicate", b"hardwarePredicate")
    )
    return Release(6, 0 if has_hardware and not has_task else 1)


def _numbers_in(name: str) -> list[int]:
    match = re.search(r"\.so((?:\.\d+)+)", name)
    return [int(number) for number in match[1].split(".")[1:]] if match else []


def name_asked_for(path: Path, target: Target) -> str:
    """The chip whose files this rocBLAS opens on the target. Debian has patched some to take a relative's."""
    runtime = runtime_for(next(_libraries(path)), None)
    return (runtime and runtime.fallback(target)) or target.name


def _libraries(path: Path) -> Iterator[Path]:
    if path.is_file():
        yield path
    for folder in _LIBRARY_FOLDERS:
        candidates = sorted(path.glob(f"{folder}/*rocblas*"))
        yield from (file for file in candidates if _LIBRARY.fullmatch(file.name) and file.is_file())


def release_around(logic: Path) -> tuple[Release, Path] | None:
    """From the CMakeLists.txt of the rocBLAS source tree that holds the logic files."""
    for folder in logic.resolve().parents:
        file = folder / "CMakeLists.txt"
        text = file.read_text(errors="replace") if file.is_file() else ""
        match = re.search(r'set\s*\(\s*VERSION_STRING\s+"(\d+)\.(\d+)', text)
        if match and re.search(r"project\s*\(\s*rocblas\b", text, re.IGNORECASE):
            return _of_library(int(match[1]), int(match[2])), file
    return None
