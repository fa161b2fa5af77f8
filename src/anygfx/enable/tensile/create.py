"""Plans the libraries that a request asks for, and builds and installs them."""

import os
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from anygfx._support.errors import BadValue
from anygfx.enable.tensile import contents, releases
from anygfx.enable.tensile.contents import Contents
from anygfx.enable.tensile.library import MANIFEST, Form, Library, chip_of, install
from anygfx.enable.tensile.logic import Header, logic_files, read_header
from anygfx.enable.tensile.problem_types import all_problem_types
from anygfx.enable.tensile.releases import Release
from anygfx.targets import TARGETS, Target, lookup


class Request(NamedTuple):
    logic: Path | None
    architecture: str
    rocblas: Path | None
    rocblas_version: str | None
    complete: bool
    lazy: bool
    separate: bool
    code_object_version: int


def plan_libraries(request: Request, notes: list[str]) -> list[Library]:
    """Plans one library for each GPU, and adds to `notes` what it chose unasked."""
    release = _release(request, notes)
    headers = None if request.logic is None else [read_header(path) for path in logic_files(request.logic)]
    labels = _labels(request.rocblas, _targets(request.architecture, headers), notes)
    form = Form.SEPARATE if request.separate or len(labels) > 1 else Form.SINGLE
    if request.lazy or request.complete or headers is None:
        form = Form.LAZY
    if form is Form.SEPARATE and not request.separate:
        notes.append("each GPU gets its own master file, as with --separate-architectures")
    version = request.code_object_version
    return [
        Library(target, _contents(target, release, headers, request.complete), release, form, version, label)
        for label, target in labels.items()
    ]


def manifest(folder: Path, libraries: list[Library]) -> dict[str, bytes]:
    return {MANIFEST: os.fsencode("".join(f"{folder.absolute() / name}\n" for name in file_names(libraries)))}


def write_libraries(
    folder: Path, libraries: list[Library], jobs: int, step: Callable[[str], None]
) -> list[Path]:
    """Returns the older master files that were moved aside, because rocBLAS would have found them first."""
    pool = ThreadPoolExecutor(jobs if jobs > 0 else os.cpu_count() if jobs else 1)
    try:
        files = {name: code for library in libraries for name, code in library.built_code(pool, step)}
    finally:
        pool.shutdown(cancel_futures=True)
    files |= {name: index for library in libraries for name, index in library.index_files.items()}
    files |= manifest(folder, libraries)
    earlier_forms = list(Form)[: list(Form).index(libraries[0].form)]
    return install(
        folder, files, [form.value.format(library.label) for form in earlier_forms for library in libraries]
    )


def file_names(libraries: list[Library]) -> list[str]:
    code = [name for library in libraries for name in library.code_files()]
    return code + [name for library in libraries for name in library.index_files]


def _release(request: Request, notes: list[str]) -> Release:
    path, version, logic = request.rocblas, request.rocblas_version, request.logic
    if path is not None and version is not None:
        raise BadValue("give --rocblas or --rocblas-version, not both")
    if path is not None:
        return releases.release_of(path)
    if version is not None:
        release, doubt = releases.release_named(version), releases.ambiguity_of(version)
        notes += [f"warning: {doubt}"] if doubt else []
        return release
    if logic and (found := releases.release_around(logic)):
        notes.append(f"writing for ROCm {found[0]}'s rocBLAS, going by {found[1]}")
        return found[0]
    notes.append("writing for ROCm 6.1 and later; --rocblas or --rocblas-version picks another")
    return releases.NEWEST


def _targets(architecture: str, headers: list[Header] | None) -> list[Target]:
    if architecture != "all":
        return list(dict.fromkeys(lookup(name) for name in re.split(r"[_;,]", architecture.strip("_;,"))))
    named = {header.architecture for header in headers or ()}
    if not (targets := [target for name, target in TARGETS.items() if name in named]):
        raise BadValue("no GPU is named: give --architecture, such as gfx1031")
    return targets


def _labels(rocblas: Path | None, targets: list[Target], notes: list[str]) -> dict[str, Target]:
    labels: dict[str, Target] = {}
    for target in targets:
        label = releases.name_asked_for(rocblas, target) if rocblas else target.name
        if label in labels:
            raise BadValue(
                f"this rocBLAS opens {label}'s files on both {labels[label]} and {target}; "
                f"build for {label} alone, which serves both"
            )
        if label != target.name:
            notes.append(f"this rocBLAS opens {label}'s files on {target}, so ours are named for {label}")
        labels[label] = target
    return labels


def _contents(target: Target, release: Release, headers: list[Header] | None, complete: bool) -> Contents:
    chip = chip_of(target)
    found = Contents() if headers is None else contents.from_logic(chip, target, release, headers)
    if headers and not found.tables:
        first = found.decisions[0]
        raise BadValue(f"none of the logic files can be used. Of {first.file.name}: {first.why}")
    for kind in all_problem_types(release):
        if (complete or headers is None) and kind not in found.tables:
            found.tables[kind] = contents.default_table(chip, kind)
    return found
