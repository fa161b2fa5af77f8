"""What a file's neighbours mean for its verdict: which of several builds a program loads, and whose code."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace

from anygfx.enable.port.evidence import only_for_data_centres
from anygfx.enable.port.parts import KpackFile, KpackUser, Opaque, RuntimeFile
from anygfx.enable.port.rocblas import TensileLibrary
from anygfx.enable.port.verdicts import FileVerdict, Verdict
from anygfx.targets.ids import CHIP_IN_TEXT, TargetId

# Packages such as bitsandbytes hold one build for each ROCm release, and load one of them.
_ROCM_RELEASE_IN_NAME = re.compile(r"(?<=[_-]rocm)\d+(?=\.)")


def in_context(files: Sequence[FileVerdict], gpu: TargetId) -> tuple[list[FileVerdict], bool]:
    """The verdicts on one path's files, and whether the build for some ROCm release is of no use."""
    files = _by_group(files, _name_without_chip, lambda siblings: _one_for_the_gpu(siblings, gpu))
    by_path = {file.part.path: file for file in files}
    files = [_through_archives(file, map(by_path.get, file.part.archives)) for file in files]
    files = _without_extras(files, gpu)
    chosen = _by_group(files, _name_without_release, _usable_releases)
    return chosen, chosen != files


def _by_group(
    files: Sequence[FileVerdict],
    key: Callable[[FileVerdict], Hashable],
    decide: Callable[[list[FileVerdict]], list[FileVerdict]],
) -> list[FileVerdict]:
    groups = defaultdict(list)
    for file in files:
        if not file.damaged and not file.optional:
            groups[key(file)].append(file)
    decided = {old: new for group in groups.values() for old, new in zip(group, decide(group), strict=True)}
    return [decided.get(file, file) for file in files]


def _name_without_chip(file: FileVerdict) -> Hashable:
    path = file.part.path
    folder = path.parent.parent if CHIP_IN_TEXT.fullmatch(path.parent.name) else path.parent
    return folder, CHIP_IN_TEXT.sub("*", path.name)


def _name_without_release(file: FileVerdict) -> Hashable:
    return file.part.path.parent, _ROCM_RELEASE_IN_NAME.sub("*", file.part.path.name)


def _one_for_the_gpu(siblings: list[FileVerdict], gpu: TargetId) -> list[FileVerdict]:
    """Of files that differ only by the chip in their own or their folders' names, a program loads one."""

    def cost(file: FileVerdict) -> tuple[int, bool, bool]:
        return file.verdict.rank, file.crosses_families, any(between.per_kernel for between in file.relations)

    def decided(file: FileVerdict) -> FileVerdict:
        if file.verdict is Verdict.NATIVE:
            return _unless_hollow(file, siblings)
        if file is best or (file.donor and file.donor == best.donor):
            return file
        return file.set_aside(f"not needed: {best.part.path.name} is the one for {gpu.processor}")

    best = min(siblings, key=cost)
    return list(map(decided, siblings))


def _unless_hollow(file: FileVerdict, siblings: list[FileVerdict]) -> FileVerdict:
    """The kpack loader takes the archive that names the GPU's modes, and then looks no further."""
    for other in siblings:
        if isinstance(file.part, KpackFile) and isinstance(other.part, KpackFile):
            is_hidden = other.verdict is Verdict.NATIVE and len(other.path) < len(file.path)
            if is_hidden and other.part.archive.units.keys() - file.part.archive.units.keys():
                reason = f"it is preferred to {other.part.path.name} and lacks some of its code: move it away"
                return replace(file.saying(reason), verdict=Verdict.PARTIAL)
    return file


def _through_archives(file: FileVerdict, found: Iterable[FileVerdict | None]) -> FileVerdict:
    if not isinstance(file.part, KpackUser) or file.optional or file.damaged:
        return file
    missing = f"its code is in {', '.join(file.part.search_paths)}, and no such file is there"
    archives = list(filter(None, found))
    file = replace(file, targets=frozenset(target for archive in archives for target in archive.targets))
    if not (used := [archive for archive in archives if not archive.optional]):
        return file.refused(missing)
    worst = max(used, key=lambda archive: archive.verdict.rank)
    origins = sum((archive.origins for archive in used), Counter[str]())
    return replace(file, verdict=worst.verdict, reasons=(f"its code is in {worst.path}",), origins=origins)


def _without_extras(files: list[FileVerdict], gpu: TargetId) -> list[FileVerdict]:
    """Beside code that the GPU can use, a build for other hardware is one that the program won't load."""
    with_code = [file for file in files if file.targets]
    is_usable = any(file.verdict is not Verdict.UNSUPPORTED for file in with_code if not file.optional)
    runtimes = [file for file in files if isinstance(file.part, RuntimeFile)]
    has_native_runtime = any(file.verdict is Verdict.NATIVE for file in runtimes)

    def decided(file: FileVerdict) -> FileVerdict:
        if isinstance(file.part, Opaque) and file.part.maker and with_code:
            return replace(file, optional=True)
        if isinstance(file.part, RuntimeFile) and has_native_runtime:
            return replace(file, optional=file.verdict is not Verdict.NATIVE)
        is_stored_code = file.part.host is None and not isinstance(file.part, TensileLibrary)
        may_be_extra = is_usable and is_stored_code and not file.optional and not file.damaged
        if may_be_extra and only_for_data_centres(map(TargetId.parse, file.targets), gpu):
            return file.set_aside("built only for data-centre chips, and programs load it on those alone")
        return file

    return list(map(decided, files))


def _usable_releases(builds: list[FileVerdict]) -> list[FileVerdict]:
    usable = " or ".join(file.part.path.name for file in builds if file.verdict is not Verdict.UNSUPPORTED)
    advice = f"use the ROCm release that loads {usable} instead"
    return [
        file.set_aside(advice) if usable and file.verdict is Verdict.UNSUPPORTED else file for file in builds
    ]
