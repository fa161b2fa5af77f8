"""rocBLAS's folder of Tensile kernels, in each of the layouts that its releases have used.

- One `TensileLibrary.dat` for all chips, beside each chip's code files.
- An index for each chip, whole or as `TensileLibrary_lazy_<chip>.dat` with shards.
- Either of those in a subfolder for each chip, which rocBLAS looks for first.
"""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Container, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

from anygfx._support.errors import BadBinary
from anygfx._support.files import real
from anygfx.binary import tensile_index
from anygfx.binary.bundle import is_bundle, read_bundle, write_bundle
from anygfx.binary.region import Region
from anygfx.enable.knowledge.hip_runtime import matching
from anygfx.enable.port.parts import Change, Names, Part, Proofs, Step, TargetCode, renamed
from anygfx.enable.port.proof import Proof, labelled
from anygfx.targets.ids import CHIP_IN_TEXT, TargetId

TENSILE_VARIABLE = "ROCBLAS_TENSILE_LIBPATH"
# The releases on which ported kernels have computed right results: those of ROCm 5.5, 6.4 and 7.2.
PROVED_VERSIONS = ((2, 47), (4, 4), (5, 2))

_INDEX = re.compile(r"TensileLibrary.*\.(dat|dat\.zlib|yaml)")
_CODE = re.compile(r"(TensileLibrary|Kernels\.so-).*\.(co|hsaco)")
_MASTER = re.compile(r"TensileLibrary(_lazy)?(_gfx[0-9a-f]+)?\.(dat|dat\.zlib|yaml)")
# From the library's folder, in rocBLAS's order: its own build tree first, and an installation last.
_PLACES = ("../../Tensile/library", "library", "../rocblas/library", "rocblas/library")


def is_index_name(name: str) -> bool:
    return _INDEX.fullmatch(name) is not None


def is_member_name(name: str) -> bool:
    return is_index_name(name) or _CODE.fullmatch(name) is not None


def library_folder(member: Path) -> Path:
    return member.parent.parent if CHIP_IN_TEXT.fullmatch(member.parent.name) else member.parent


def tensile_folder_of(library: Path, environment: Mapping[str, str] = os.environ) -> Path | None:
    """The folder from which a rocBLAS library loads its GEMM kernels. None if it would find none."""
    if named := environment.get(TENSILE_VARIABLE):
        places = [Path(named)]
    else:
        folders = dict.fromkeys((library.parent, real(library).parent))
        places = [place for folder in folders for place in _places_near(folder, library)]
    return next((real(place) for place in places if _has_index(place)), None)


def _places_near(folder: Path, library: Path) -> list[Path]:
    # Debian keeps a folder for each release, and each library holds the name of its own.
    releases = matching(folder, "rocblas/*/library")
    if len(releases) > 1:
        releases = [place for place in releases if _names(library, place.relative_to(folder))]
    return [*releases, *(folder / place for place in _PLACES)]


def _names(library: Path, place: Path) -> bool:
    return next(Region.of(library).find_all(os.fsencode(place.as_posix())), None) is not None


def _has_index(folder: Path) -> bool:
    names = (path.name for pattern in ("Tensile*", "gfx*/Tensile*") for path in matching(folder, pattern))
    return any(map(is_index_name, names))


class TensileLibrary(Part):
    kind = "Tensile library"
    unit_count = 1

    def __init__(self, path: Path, without: Container[Path] = ()) -> None:
        super().__init__(path)
        self.files = _members(path)
        for name in sorted(os.listdir(path)):
            if CHIP_IN_TEXT.fullmatch(name) and (path / name).is_dir():
                self.files += _members(path / name)
        self.files = [member for member in self.files if member not in without]
        if any(path.suffix == ".yaml" for path in self.files):
            self.cannot_rewrite = "its index is YAML, and anygfx ports only MessagePack indexes"

    @property
    def version(self) -> tuple[int, int] | None:
        """rocBLAS's own version, from Debian's folder or from the name of the library beside it."""
        names = [f".so.{self.path.parent.name}"]
        # Debian's ROCm 7 names the folder for the soname, a level further from the library.
        names += [file.name for folder in self.path.parents[1:3] for file in folder.glob("librocblas.so.*")]
        match = next(filter(None, (re.search(r"\.so\.(\d+)\.(\d+)", name) for name in names)), None)
        return (int(match[1]), int(match[2])) if match else None

    def units(self) -> Iterator[list[TargetCode]]:
        labels = {label for path in self.files if _is_code(path) and (label := _label(path))}
        with_modes = {label.processor for label in labels if label.modes}
        labels = {label for label in labels if label.modes or label.processor not in with_modes}
        usable = [label for label in sorted(labels, key=str) if self._master(label)]
        yield [TargetCode(label, functools.partial(self._objects, label)) for label in usable]

    def changes(self, proofs: Proofs, names: Names) -> list[Change]:
        changes = {change.path: change for proof in proofs[0] for change in self._changes(proof)}
        # The index comes last, so that rocBLAS never finds half a port.
        return sorted(changes.values(), key=lambda change: _MASTER.fullmatch(change.path.name) is not None)

    def _files_for(self, label: TargetId) -> list[Path]:
        """The files that rocBLAS may open on such a GPU."""

        def suits(name: str) -> bool:
            named = _label_in(name)
            return named is None or (named.processor == label.processor and not named.clashes(label))

        candidates = [path for path in self.files if suits(path.name)]
        own = [path for path in candidates if path.parent != self.path and suits(path.parent.name)]
        return own or [path for path in candidates if path.parent == self.path]

    def _master(self, label: TargetId) -> Path | None:
        masters = [path for path in self._files_for(label) if _MASTER.fullmatch(path.name)]
        return max(masters, key=lambda path: len(path.name), default=None)  # the most specific

    def _code_files(self, label: TargetId) -> list[Path]:
        return [path for path in self._files_for(label) if _is_code(path) and _label(path)]

    def _objects(self, label: TargetId) -> Iterator[Region]:
        self._check_index(label)
        for path in self._code_files(label):
            try:
                code = labelled(_code_in(path, label), label)
            except BadBinary as error:
                raise BadBinary(f"{path.name}: {error}") from error
            yield code.data

    def _check_index(self, label: TargetId) -> None:
        master = self._master(label)
        if master and master.suffix != ".yaml":
            present = {path.name.partition(".")[0] for path in self._files_for(label) if not _is_code(path)}
            if missing := sorted(tensile_index.shards_named(master, label.processor) - present):
                raise BadBinary(f"{master.name} names {len(missing)} missing files, such as {missing[0]}.dat")

    def _changes(self, proof: Proof) -> Iterator[Change]:
        donor, master = proof.relation.donor, self._master(proof.relation.donor)

        def change(path: Path, write: functools.partial[None]) -> Change:
            in_subfolder = path.parent != self.path
            folder = self.path / renamed(path.parent.name, proof) if in_subfolder else self.path
            name = renamed(path.name, proof)
            if _label(path) is None:
                # An index for all chips stays as it is. rocBLAS prefers one that is named for the GPU.
                name = name.replace(".", f"_{proof.relation.gpu.processor}.", 1)
            return Change(folder / name, path, path.stat().st_size, write)

        for position, path in enumerate(self._code_files(donor)):
            yield change(path, functools.partial(_write_code, path, proof, position))
        for path in self._files_for(donor):
            if not _is_code(path) and (path == master or _label(path)):
                yield change(path, functools.partial(_write_index, path, proof))


def _members(folder: Path) -> list[Path]:
    return [folder / name for name in sorted(os.listdir(folder)) if is_member_name(name)]


def _is_code(path: Path) -> bool:
    return path.suffix in (".co", ".hsaco")


def _label_in(name: str) -> TargetId | None:
    match = CHIP_IN_TEXT.search(name)
    return TargetId.parse(match[0]) if match else None


def _label(path: Path) -> TargetId | None:
    folder = path.parent.name
    return _label_in(path.name) or (_label_in(folder) if CHIP_IN_TEXT.fullmatch(folder) else None)


def _code_in(path: Path, label: TargetId) -> Region:
    data = Region.of(path)
    if not is_bundle(data[:24]):
        return data
    for entry in read_bundle(data).entries():
        if entry.target and entry.target.processor == label.processor and not entry.target.clashes(label):
            return entry.code
    raise BadBinary(f"it is named for {label} and has no code for it")


def _write_code(path: Path, proof: Proof, position: int, file: BinaryIO, _: Step) -> None:
    data, donor = Region.of(path), proof.relation.donor
    code = proof.ported(_code_in(path, donor), position)
    if not is_bundle(data[:24]):
        code.copy_to(file)
        return
    bundle = read_bundle(data)
    entries = bundle.entries()
    device = next(entry for entry in entries if entry.target and entry.target.processor == donor.processor)
    hosts = [entry for entry in entries if entry.is_host]
    write_bundle(file, [*hosts, device.relabelled(proof.relation.ported_id, code)], bundle.packing)


def _write_index(path: Path, proof: Proof, file: BinaryIO, _: Step) -> None:
    rename = functools.partial(renamed, proof=proof)
    tensile_index.write_for_another_chip(path, proof.relation.donor.processor, rename, file)
