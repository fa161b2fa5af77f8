"""`anygfx tensile create`, which takes TensileCreateLibrary's command line."""

from __future__ import annotations

import os
import re
import shlex
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any

import typer

from anygfx._support.errors import BadValue
from anygfx._support.files import require_writable
from anygfx.cli.output import FINDING, Json, print_json, progress, say
from anygfx.enable.tensile import contents, releases
from anygfx.enable.tensile.library import (
    MANIFEST,
    Form,
    Library,
    chip_of,
    install,
    manifest_of,
    missing_from_manifest,
)
from anygfx.enable.tensile.logic import Header, logic_files, read_header
from anygfx.enable.tensile.problem_types import all_problem_types
from anygfx.targets import TARGETS, Target, lookup

SETTINGS = {
    "ignore_unknown_options": True
}  # those of the original that mean nothing here are sorted out below

# The original's other flags, and whether each takes a value.
_NO_EFFECT = {
    "the bundled clang builds the kernels": dict.fromkeys(
        ("cxx-compiler", "cmake-cxx-compiler", "c-compiler", "assembler", "offload-bundler"), True
    ),
    "anygfx generates no source files": {
        **dict.fromkeys(
            ("no-merge-files", "short-file-names", "library-print-debug", "keep-build-tmp"), False
        ),
        **dict.fromkeys(("num-merged-files", "global-parameters", "version"), True),
    },
    "": {  # anygfx does as these say in any case
        **dict.fromkeys(("merge-files", "no-short-file-names", "no-library-print-debug"), False),
        **dict.fromkeys(("no-enumerate", "ignore-asm-cap-cache"), False),
    },
}
_REFUSED = (
    *("embed-library", "embed-library-key", "package-library", "generate-sources-and-exit"),
    *("build-client", "client-config", "write-master-solution-index"),
)
_CODE_OBJECT_VERSIONS = {"default": 4, "v4": 4, "4": 4, "v5": 5, "5": 5}


def command(
    words: Annotated[
        list[str],
        typer.Argument(metavar="[LOGIC] OUT [HIP]", help="Without LOGIC, every GEMM that rocBLAS has."),
    ],
    architecture: Annotated[
        str, typer.Option("--architecture", "--gpu", metavar="G", help="One or more, between _ or ;")
    ] = "all",
    rocblas: Annotated[
        Path | None, typer.Option(metavar="PATH", help="The librocblas that will load it.")
    ] = None,
    rocblas_version: Annotated[
        str | None, typer.Option(metavar="V", help="Or its version, as rocm-7.2 or rocblas-5.2.0.")
    ] = None,
    complete: Annotated[
        bool, typer.Option("--complete", help="Add the problem types that LOGIC lacks.")
    ] = False,
    lazy: Annotated[
        bool, typer.Option("--lazy-library-loading", help="A file for each problem type.")
    ] = False,
    separate: Annotated[
        bool, typer.Option("--separate-architectures", help="A master file for each GPU.")
    ] = False,
    code_object_version: Annotated[str, typer.Option(metavar="V4|V5", help="By default V4.")] = "default",
    library_format: Annotated[str, typer.Option(metavar="msgpack", help="The only one.")] = "msgpack",
    jobs: Annotated[
        int, typer.Option("--jobs", "-j", metavar="N", help="Compilers at once. By default, one a core.")
    ] = -1,
    verbose: Annotated[
        int, typer.Option("--verbose", "-v", metavar="N", help="2 lists what became of each solution.")
    ] = 1,
    manifest_only: Annotated[
        bool, typer.Option("--generate-manifest-and-exit", help="Only list the files.")
    ] = False,
    verify_manifest: Annotated[
        bool, typer.Option("--verify-manifest", help="Only check that its files exist.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Build a Tensile library of anygfx's kernels, which stock rocBLAS loads."""
    paths, notes = _paths(words)
    logic, folder = (None, *paths)[-2], paths[-1] / "library"
    if verify_manifest:
        missing = missing_from_manifest(folder)
        _report(
            {"missing": missing},
            [f"missing: {name}" for name in missing] or ["Every file is there."],
            as_json,
        )
        raise typer.Exit(FINDING if missing else 0)
    if library_format != "msgpack":
        raise BadValue(f"--library-format is {library_format!r}; anygfx writes only msgpack")
    if code_object_version.lower() not in _CODE_OBJECT_VERSIONS:
        raise BadValue(f"--code-object-version is {code_object_version!r}; expected default, V4 or V5")

    require_writable(folder)
    release = _release(rocblas, rocblas_version, logic, notes)
    headers = None if logic is None else [read_header(path) for path in logic_files(logic)]
    targets = _targets(architecture, headers)
    labels = _labels(rocblas, targets, notes)
    form = (
        Form.LAZY
        if lazy or complete or logic is None
        else Form.SEPARATE
        if separate or len(targets) > 1
        else Form.SINGLE
    )
    notes += ["each GPU gets its own master file, as with --separate-architectures"] * (
        form is Form.SEPARATE and not separate
    )
    libraries = [
        Library(
            target,
            _contents(target, release, headers, complete),
            release,
            form,
            _CODE_OBJECT_VERSIONS[code_object_version.lower()],
            label,
        )
        for label, target in labels.items()
    ]
    for note in notes:
        say(note)

    indexes = {name: content for library in libraries for name, content in library.index_files().items()}
    names = [*(name for library in libraries for name in library.code_files()), *indexes]
    files = {} if manifest_only else _code(libraries, jobs) | indexes
    outranking = [] if manifest_only else list(Form)[: list(Form).index(form)]
    stale = [each.value.format(label) for each in outranking for label in labels]
    for path in install(folder, files | {MANIFEST: manifest_of(folder, names)}, stale):
        notes.append(f"an older master file would have hidden the new one, and is now {path.name}")
        say(notes[-1])

    fields = {
        "folder": str(folder),
        "rocblas": str(release),
        "notes": notes,
        "files": names,
        "built": not manifest_only,
    }
    lines = [line for library in libraries for line in _summary(library, verbose)] if verbose else []
    ending = (
        f"Wrote {folder / MANIFEST}"
        if manifest_only
        else (
            f"Wrote {len(names)} files for ROCm {release}. Every kernel passed on the virtual GPU.\n"
            f"To use them: export ROCBLAS_TENSILE_LIBPATH={shlex.quote(str(folder.absolute()))}"
        )
    )
    _report(fields | {"targets": [_fields(library) for library in libraries]}, [*lines, ending], as_json)


def _report(fields: dict[str, Any], lines: list[str], as_json: bool) -> None:
    if as_json:
        print_json(fields)
    else:
        print("\n".join(lines))


def _paths(words: list[str]) -> tuple[list[Path], list[str]]:
    paths, notes, rest = [], [], words[::-1]
    while rest:
        word = rest.pop()
        flag, equals, _ = word.removeprefix("--").partition("=")
        if not word.startswith("-"):
            paths.append(word)
        elif flag in _REFUSED:
            raise BadValue(f"anygfx can't honour --{flag}: it writes only the library's files")
        elif (why := next((why for why, flags in _NO_EFFECT.items() if flag in flags), None)) is None:
            raise BadValue(f"no such option: {word}")
        else:
            del rest[len(rest) - (_NO_EFFECT[why][flag] and not equals) :]
            notes += [f"--{flag} has no effect: {why}"] * bool(why)
    if paths[-1:] in (["HSA"], ["OCL"]) and len(paths) > 1:
        raise BadValue(f"the runtime is {paths[-1]}; anygfx writes only for HIP")
    paths = paths[:-1] if paths[-1:] == ["HIP"] else paths
    if not 1 <= len(paths) <= 2:
        raise BadValue(f"expected [LOGIC] OUT [HIP], but there are {len(paths)} paths")
    return [Path(path) for path in paths], notes


def _release(
    path: Path | None, version: str | None, logic: Path | None, notes: list[str]
) -> releases.Release:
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


def _contents(
    target: Target, release: releases.Release, headers: list[Header] | None, complete: bool
) -> contents.Contents:
    if headers is None:
        return contents.from_defaults(chip_of(target), all_problem_types(release))
    found = contents.from_logic(chip_of(target), target, release, headers)
    if not found.tables:
        first = found.decisions[0]
        raise BadValue(f"none of the logic files can be used. Of {first.file.name}: {first.why}")
    lacking = (kind for kind in all_problem_types(release) if complete and kind not in found.tables)
    found.tables |= contents.from_defaults(chip_of(target), lacking).tables
    return found


def _code(libraries: list[Library], jobs: int) -> dict[str, bytes]:
    pool = ThreadPoolExecutor(jobs if jobs > 0 else os.cpu_count() if jobs else 1)
    try:
        with progress(sum(len(library.kernels) for library in libraries)) as step:
            return {name: code for library in libraries for name, code in library.built_code(pool, step)}
    finally:
        pool.shutdown(cancel_futures=True)


def _summary(library: Library, verbose: int) -> Iterator[str]:
    found = library.contents
    total = len(list(all_problem_types(library.release)))
    covered = f"{len(found.tables)} of rocBLAS's {total} problem types"
    yield f"{library.target}: {len(library.kernels)} kernels, for {covered}"
    for kind, donor in found.borrowed.items():
        yield f"  {kind}: no logic for {library.target}, so its sizes and tiles are borrowed from {donor}"
    if verbose > 1:
        yield from (f"  {each.file.name}: {each.action} {each.what}: {each.why}" for each in found.decisions)
        return
    whole = [each for each in found.decisions if each.what == contents.WHOLE_FILE]
    parts = Counter(
        (each.file.name, each.action, "" if each.action == "kept" else each.why)
        for each in found.decisions
        if each.what != contents.WHOLE_FILE
    )
    for (name, action, why), count in parts.items():
        yield f"  {name}: {action} {count} solution{'s' * (count > 1)}{': ' * bool(why)}{why}"
    if whole:
        first = whole[0]
        yield f"  dropped {len(whole)} file{'s' * (len(whole) > 1)}, such as {first.file.name}: {first.why}"


def _fields(library: Library) -> dict[str, Any]:
    found = library.contents
    return {
        "target": library.target.name,
        "kernels": len(library.kernels),
        "problem_types": [
            {"name": str(kind), "sizes": len(table.rows), "borrowed_from": found.borrowed.get(kind)}
            for kind, table in found.tables.items()
        ],
        "decisions": [each._asdict() | {"file": str(each.file)} for each in found.decisions],
    }
