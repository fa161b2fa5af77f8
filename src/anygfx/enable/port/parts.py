"""The kinds of file that hold GPU code. Each lists its code, and can write itself with a target added."""

from __future__ import annotations

import fnmatch
import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, NamedTuple

from anygfx._support.errors import BadBinary
from anygfx._support.files import real
from anygfx.binary.bundle import Bundle, BundleWriter, Entry, write_bundle, write_in_a_row
from anygfx.binary.device_code import DeviceCode
from anygfx.binary.host import HostFile, Renaming
from anygfx.binary.kpack import Kpack
from anygfx.binary.region import Region
from anygfx.enable.port import naming
from anygfx.enable.port.proof import Proof
from anygfx.enable.port.shim import alias_for, shim_for
from anygfx.targets.ids import CHIP_IN_TEXT, TargetId

Step = Callable[[str], None]
Proofs = Mapping[int, Sequence[Proof]]
"""The donors' code to add to each unit, by the unit's position. It may be for several GPUs."""
Names = Mapping[str, str]
"""The name by which a file's host code is to know each GPU."""

_ROCBLAS = re.compile(r"(lib)?rocblas[-.](?!bench|test)")


class TargetCode(NamedTuple):
    """One target's code for a unit. The runtime picks one in each unit."""

    target: TargetId
    objects: Callable[[], Iterable[Region]]


@dataclass(frozen=True)
class Change:
    """A file that a port adds or replaces."""

    path: Path
    like: Path | None
    """The file that it is made from, whose permissions it gets."""
    size: int
    """An estimate, for the check of disk space."""
    write: Callable[[BinaryIO, Step], None]
    steps: int = 0

    @classmethod
    def holding(cls, path: Path, content: bytes, like: Path | None = None) -> Change:
        return cls(path, like, len(content), lambda file, _: Region.of(content).copy_to(file))

    @property
    def label(self) -> str:
        """For the display of progress, in which hundreds of Tensile files are one item."""
        return "Tensile's files" if self.path.name.startswith(("Tensile", "Kernels.so")) else self.path.name


class Part:
    """Something that gets a verdict."""

    kind = "file"
    host: HostFile | None = None
    cannot_rewrite: str | None = None
    unit_count = 0
    dormant = False
    archives: Sequence[Path] = ()
    """The kpack archives that its code was moved to."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def units(self) -> Iterator[list[TargetCode]]:
        """The pieces of code that are loaded one by one, such as a library's translation units."""
        return iter(())

    @property
    def listed_as(self) -> str:
        """Its path, as the patterns for optional parts expect it."""
        return self.path.as_posix()

    @cached_property
    def asks_for_name(self) -> bool:
        return self.host is not None and naming.asks_for_name(self.host)

    @property
    def is_rocblas(self) -> bool:
        return any(_ROCBLAS.match(name) for name in (self.path.name, self.host and self.host.soname) if name)

    @property
    def needs_origins_name(self) -> bool:
        """Whether its host code must know a GPU as the chip that its kernels were built for."""
        return self.asks_for_name and not self.is_rocblas

    def changes(self, proofs: Proofs, names: Names) -> list[Change]:
        """This serves a file whose host code alone changes."""
        size = self.path.stat().st_size
        return [Change(self.path, self.path, size, lambda file, _: self._rewrite(file, None, names))]

    def _rewrite(self, file: BinaryIO, write: BundleWriter | None, names: Names) -> None:
        assert self.host is not None
        renaming = None
        if names:
            kept = [alias for alias in self.host.aliases if alias.gpu not in names]
            added = [alias_for(gpu, name) for gpu, name in names.items() if name != gpu]
            renaming = Renaming(sorted(kept + added), shim_for(self.host.shim_target))
        self.host.rewrite(file, write, renaming)


class Opaque(Part):
    """A file with no AMD code that anygfx can list. With no `why`, it has no GPU code at all."""

    def __init__(self, path: Path, why: str | None = None, *, damaged: bool = False, maker: str = "") -> None:
        super().__init__(path)
        self.why, self.damaged, self.maker = why, damaged, maker


class RuntimeFile(Part):
    """HIP, or a library beneath it. Their built-in kernels serve every chip that they know."""

    kind = "runtime"


class NameAsker(Part):
    """A library or program with no GPU code, which asks for the chip's name and may pass it on."""

    def __init__(self, path: Path, host: HostFile) -> None:
        super().__init__(path)
        self.kind = "program" if host.is_program else "library"


class NamedOnly(Part):
    """An optional part that its users choose by the chip's name, so the names tell all."""

    kind = "optional data"

    def __init__(self, path: Path, names: Iterable[str]) -> None:
        super().__init__(path)
        self.names = set(names)

    @property
    def listed_as(self) -> str:
        return f"{self.path.as_posix()}/"


class Embedded(Part):
    kind = "embedded code"
    unit_count = 1
    cannot_rewrite = "its code lies among other data, where anygfx can't add a target"

    def __init__(self, path: Path, codes: list[TargetCode]) -> None:
        super().__init__(path)
        self._codes = codes

    def units(self) -> Iterator[list[TargetCode]]:
        yield self._codes


class CodeObjectFile(Part):
    kind = "code object"
    unit_count = 1

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._code = DeviceCode(Region.of(path))

    def units(self) -> Iterator[list[TargetCode]]:
        yield [code_for(self._code.target, self._code.data)]

    def changes(self, proofs: Proofs, names: Names) -> list[Change]:
        return [self._change(proof) for proof in proofs[0]]

    def is_replaced_by(self, proof: Proof) -> bool:
        """Whether the port takes this file's place, since its name doesn't say which chip it is for."""
        return renamed(self.path.name, proof) == self.path.name

    def _change(self, proof: Proof) -> Change:
        path, data = self.path.with_name(renamed(self.path.name, proof)), self._code.data
        return Change(path, self.path, len(data), lambda file, _: proof.ported(data).copy_to(file))


class Bundles(Part):
    """A file of bundles, or a library or program with a section of them."""

    def __init__(self, path: Path, bundles: list[Bundle], host: HostFile | None = None) -> None:
        super().__init__(path)
        self._bundles, self.host = bundles, host
        self.kind = "bundle" if host is None else "program" if host.is_program else "library"
        self.unit_count = len(bundles)
        self.is_compressed = any(bundle.packing for bundle in bundles)

    def units(self) -> Iterator[list[TargetCode]]:
        return map(codes_in, self._bundles)

    def changes(self, proofs: Proofs, names: Names) -> list[Change]:
        if not proofs:
            return super().changes(proofs, names)

        def write(file: BinaryIO, step: Step) -> None:
            def write_one(file: BinaryIO, index: int, bundle: Bundle) -> None:
                step(self.path.name)
                if index in proofs:
                    write_bundle(file, _with_ports(bundle.entries(), proofs[index]), bundle.packing)
                else:
                    bundle.stored.copy_to(file)

            if self.host:
                self._rewrite(file, write_one, names)
            else:
                write_in_a_row(file, self._bundles, write_one)

        added = sum(_growth(self._bundles[index]) * len(unit) for index, unit in proofs.items())
        return [Change(self.path, self.path, self.path.stat().st_size + added, write, len(self._bundles))]


class KpackFile(Part):
    kind = "kpack archive"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.archive = Kpack(Region.of(path))
        self.unit_count = len(self.archive.units)

    def units(self) -> Iterator[list[TargetCode]]:
        for unit, targets in self.archive.units.items():
            yield [self._code(unit, target) for target in targets]

    def _code(self, unit: str, target: str) -> TargetCode:
        return TargetCode(TargetId.parse(target), lambda: [self.archive.code(unit, target)])

    def changes(self, proofs: Proofs, names: Names) -> list[Change]:
        paths: dict[str, Path] = {}
        archives: dict[Path, dict[int, list[Proof]]] = {}
        for index, unit in proofs.items():
            for proof in unit:
                own = self.path.with_name(renamed(self.path.name, proof))
                path = paths.setdefault(proof.relation.gpu.processor, own)
                archives.setdefault(path, {}).setdefault(index, []).append(proof)
        return [self._change(path, served) for path, served in archives.items()]

    def _change(self, path: Path, proofs: Proofs) -> Change:
        some = next(iter(proofs.values()))[0]
        extended = path == self.path  # otherwise the loader finds the new archive by the GPU's name

        def codes(step: Step) -> Iterator[tuple[str, str, Region]]:
            for index, (unit, targets) in enumerate(self.archive.units.items()):
                step(path.name)
                added = {str(proof.relation.ported_id): proof for proof in proofs.get(index, ())}
                for target in targets:
                    if extended and target not in added:
                        yield unit, target, self.archive.code(unit, target)
                for label, proof in added.items():
                    donor = next(name for name in targets if TargetId.parse(name) == proof.relation.donor)
                    yield unit, label, proof.ported(self.archive.code(unit, donor))

        def write(file: BinaryIO, step: Step) -> None:
            self.archive.write_like(file, codes(step), None if extended else some.relation.gpu.processor)

        gpus = {proof.relation.gpu for unit in proofs.values() for proof in unit}
        copies = 1 + len(gpus) if extended else 1
        return Change(path, self.path, copies * self.path.stat().st_size, write, self.unit_count)


class KpackUser(Part):
    """A library whose code was moved out to kpack archives."""

    kind = "library"

    def __init__(self, path: Path, host: HostFile, search_paths: list[str]) -> None:
        super().__init__(path)
        self.host, self.search_paths = host, search_paths
        self.archives = sorted(
            {archive for text in search_paths for archive in _archives_at(path.parent / text)}
        )


def _archives_at(pattern: Path) -> list[Path]:
    if not os.path.isdir(pattern.parent):
        return []
    name = glob.escape(pattern.name).replace("@GFXARCH@", "?*")
    return [path for path in real(pattern.parent).iterdir() if fnmatch.fnmatchcase(path.name, name)]


def code_for(target: TargetId, code: Region) -> TargetCode:
    return TargetCode(target, lambda: [code])


def codes_in(bundle: Bundle) -> list[TargetCode]:
    """An entry for some other kind of device goes by its whole id."""
    devices = [entry for entry in bundle.entries() if not entry.is_host]
    if bare := next((entry.id for entry in devices if TargetId(entry.id).has_row), None):
        raise BadBinary(f"the bundle is damaged: its entry {bare} doesn't say what kind of code it is")
    return [code_for(entry.target or TargetId(entry.id), entry.code) for entry in devices]


def renamed(name: str, proof: Proof) -> str:
    """A file's name with the GPU in the donor's place."""
    donor, label = proof.relation.donor.processor, proof.relation.ported_id
    return CHIP_IN_TEXT.sub(lambda match: label.processor + match[2] if match[1] == donor else match[0], name)


def _with_ports(entries: list[Entry], proofs: Sequence[Proof]) -> list[Entry]:
    added = []
    for proof in proofs:
        donor = next(entry for entry in entries if entry.target == proof.relation.donor)
        added.append(donor.relabelled(proof.relation.ported_id, proof.ported(donor.code)))
    # Code for the GPU is there already only if the user asked for this donor in its place.
    replaced = {
        entry.target
        for entry in entries
        for gpu in {proof.relation.gpu for proof in proofs}
        if entry.target and entry.target.processor == gpu.processor and not entry.target.clashes(gpu)
    }
    return [entry for entry in entries if entry.target not in replaced] + added


def _growth(bundle: Bundle) -> int:
    if bundle.packing:
        return len(bundle.stored) // 2
    return max(len(entry.code) for entry in bundle.entries()) + 4096
