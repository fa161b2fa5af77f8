"""What differs between rocBLAS's releases, and finding out which one a library is for."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from anygfx.errors import BadValue
from anygfx.stack.hip_runtime import runtime_for
from anygfx.targets import Target


class Release(NamedTuple):
    """By the number of the ROCm release that it belongs to."""

    major: int
    minor: int

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"

    @property
    def passes_everything(self) -> bool:
        """Whether a kernel gets offsets and a stagger even when it has no use for them."""
        return self < (6, 1)

    @property
    def has_task_predicates(self) -> bool:
        return self >= (6, 1)

    @property
    def packs_int8(self) -> bool:
        return self < (6, 0)


OLDEST, NEWEST = Release(5, 5), Release(7, 0)


def _of_library(major: int, minor: int) -> Release:
    """From rocBLAS's own version, or its soname, which stayed at 0 until 5.5."""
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
    match = re.fullmatch(r"(?:rocm-?)?(\d{1,2})(?:\.(\d{1,2}))?(?:\.\d+)*", text.strip().lower())
    number = (int(match[1]), int(match[2] or 0)) if match else (0, 0)
    if 2 <= number[0] <= 4:
        return _of_library(*number)
    if number < OLDEST or number[0] > NEWEST.major or (number[0] == 6 and not (match and match[2])):
        raise BadValue(
            f"--rocblas-version is {text!r}; expected a ROCm release, {OLDEST} to {NEWEST.major}, such as 6.4"
        )
    return Release(*number)


def release_of(path: Path) -> Release:
    """From librocblas itself, or a folder that holds it."""
    versions = [
        (int(match[1]), int(match[2]))
        for library in _libraries(path)
        if (match := re.search(r"\.so\.(\d+)\.(\d+)", library.resolve().name))
    ]
    if not versions:
        raise BadValue(f"--rocblas {path}: found no librocblas.so.X.Y there; give --rocblas-version instead")
    return _of_library(*max(versions))


def name_asked_for(path: Path, target: Target) -> str:
    """The chip whose files this rocBLAS opens on the target. Debian has patched some to take a relative's."""
    runtime = runtime_for(next(_libraries(path)), None)
    return (runtime and runtime.fallback(target)) or target.name


def _libraries(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield from [path] * path.exists()
    for folder in (".", "lib", "lib64", "lib/*-linux-gnu", "usr/lib64", "usr/lib/*-linux-gnu"):
        yield from path.glob(f"{folder}/librocblas.so*")


def release_around(logic: Path) -> tuple[Release, Path] | None:
    """From the CMakeLists.txt of the rocBLAS source tree that holds the logic files."""
    for folder in logic.resolve().parents:
        file = folder / "CMakeLists.txt"
        text = file.read_text(errors="replace") if file.is_file() else ""
        match = re.search(r'set\s*\(\s*VERSION_STRING\s+"(\d+)\.(\d+)', text)
        if match and re.search(r"project\s*\(\s*rocblas\b", text, re.IGNORECASE):
            return _of_library(int(match[1]), int(match[2])), file
    return None
