"""MIOpen's batch norm on chips that lack `row_bcast`.

The library holds its kernels' sources, and compiles them at run time. They sum across a wave with
`row_bcast` on every chip but those of a few listed families, and through LDS on those. No variable adds an
option to that compilation, so the remedy is to change the condition in the library's text.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from anygfx._support.files import scratch_folder
from anygfx.binary.region import Region, overwrite
from anygfx.enable.port.parts import Change, Step
from anygfx.targets import Feature, Target

_LIBRARY = re.compile(r"(lib)?MIOpen(-[0-9a-f]+)?\.(so[.\d]*|dll)", re.I)
# Each condition, and one of the same length that holds only on chips with the instruction.
_NARROWER = {b"defined(__AMDGCN__)": b"(__GFX8__+__GFX9__)", b"#ifdef __AMDGCN__": b"#ifdef __GFX9__  "}
# What follows such a condition in the OpenCL sources, and in the HIP ones.
_GUARDED = re.compile(
    rb"(?:\\\r?\n|[^\n])*\n"
    rb"(?:(?:#undef MIOPEN_USE_AMDGCN\s+)?#define MIOPEN_USE_AMDGCN 1|[\w ]*bool use_amdg(?:cn|nc) =[^;]*;)"
)
_LISTED_FAMILY = re.compile(rb"(?:MIO_BN_GFX|architecture::gfx)(\d+)")
_LONGEST_GUARD = 1024


def is_miopen(path: Path) -> bool:
    return _LIBRARY.fullmatch(path.name) is not None


def cannot_build_batch_norm(library: Path, target: Target) -> bool:
    """Whether the file is a MIOpen whose sources use `row_bcast` on a chip that lacks it."""
    if Feature.DPP_ROW_BCAST in target.features or not is_miopen(library):
        return False
    return any(not target.name.startswith(families) for _, _, families in _guards(Region.of(library)))


def batch_norm_notes(libraries: Iterable[Path], target: Target) -> Iterator[str]:
    for library in libraries:
        if cannot_build_batch_norm(library, target):
            yield (
                f"Batch norm training in {library.name} will fail to compile on {target}: its sources use "
                "row_bcast, which the chip lacks. `anygfx fix PROGRAM` mends that."
            )


def mended(library: Path, port: Change | None = None) -> Change:
    """The library, or its port, with every chip that lacks `row_bcast` sent the way of the listed ones."""

    def write(file: BinaryIO, step: Step) -> None:
        if port is None:
            _copy_mended(Region.of(library), file)
            return
        with scratch_folder() as folder:
            with open(folder / library.name, "wb") as ported:
                port.write(ported, step)
            _copy_mended(Region.of(folder / library.name), file)

    return replace(port, write=write) if port else Change(library, library, library.stat().st_size, write)


def _copy_mended(data: Region, file: BinaryIO) -> None:
    data.copy_to(file)
    for offset, narrower, _ in _guards(data):
        overwrite(file, offset, f"{len(narrower)}s", narrower)


def _guards(data: Region) -> Iterator[tuple[int, bytes, tuple[str, ...]]]:
    """Each condition's offset, its replacement, and how the names of the chips that it leaves out begin."""
    for condition, narrower in _NARROWER.items():
        for offset in data.find_all(condition):
            if guarded := _GUARDED.match(data[offset : offset + _LONGEST_GUARD]):
                numbers = _LISTED_FAMILY.findall(guarded[0])
                yield offset, narrower, tuple(f"gfx{number.decode()}" for number in numbers)
