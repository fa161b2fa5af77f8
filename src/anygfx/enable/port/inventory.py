"""Walks what the user named, and lists the parts that hold GPU code."""

from __future__ import annotations

import contextlib
import errno
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from anygfx._support.errors import BadValue
from anygfx._support.files import real, scratch_folder
from anygfx._support.wording import command_line, reason_of
from anygfx.binary.host import HostFile
from anygfx.binary.packages import SUFFIXES, starts_as_package
from anygfx.binary.region import Region
from anygfx.enable import knowledge
from anygfx.enable.knowledge.hip_runtime import is_hip_file, is_runtime_file
from anygfx.enable.port import packages, rocblas, wheels
from anygfx.enable.port.history import History, readable_states, scope_of
from anygfx.enable.port.parts import NamedOnly, Opaque, Part, RuntimeFile, Step
from anygfx.enable.port.recognition import SNIFFED_BYTES, is_dormant, may_hold_code, recognise
from anygfx.enable.port.state_folder import STATE_FOLDER
from anygfx.enable.port.upgrades import Upgrade
from anygfx.targets.ids import chips

_CHIP_OR_FAMILY = re.compile(r"gfx\d{2}(?:\d\d|\d[a-cx]|xx|[0-9a-c])")


@dataclass
class Inventory:
    given: Path
    shape: Literal["file", "folder", "wheel", "package"]
    root: Path
    """The real folder that holds the parts: a wheel's or a package's is temporary."""
    parts: list[Part] = field(default_factory=list)
    hosts: dict[Path, HostFile] = field(default_factory=dict)
    """Every library and program, with GPU code or not."""
    links: list[Path] = field(default_factory=list)
    """The symbolic links to other files in the folder."""
    records: list[Path] = field(default_factory=list)
    scopes: list[Path] = field(default_factory=list)
    """The real files and folders that it stands for."""
    is_overtaken: bool = False
    """Whether an upgrade has replaced files of a port in place, or the sources of those that it added."""
    lapsed_gpus: list[str] = field(default_factory=list)
    """The GPUs that those files served."""
    passed_over: int = 0
    notes: list[str] = field(default_factory=list)

    def shown(self, path: Path) -> str:
        """A path as the user would write it."""
        if self.shape == "file" and path == real(self.given):
            return str(self.given)
        if self.shape != "file" and path.is_relative_to(self.root):
            return str(self.given / path.relative_to(self.root))
        return str(path)


@contextlib.contextmanager
def inventories(
    paths: Sequence[Path], skip: Path | None = None, announce: Step = lambda _: None
) -> Iterator[list[Inventory]]:
    """Wheels and packages stay unpacked until the block ends. What can't be read becomes a damaged part."""
    with contextlib.ExitStack() as cleanup:
        distinct = {os.path.realpath(path): path for path in paths}.values()
        yield [_Walk(skip, announce).inventory(path, cleanup) for path in distinct]


def inventory_of(folder: Path, files: Sequence[Path]) -> Inventory:
    """A few chosen files, to stand for their folder."""
    return _Walk(None, lambda _: None).sample(folder, files)


class _Walk:
    def __init__(self, skip: Path | None, announce: Step) -> None:
        self._announce = announce
        self._visited = {real(skip)} if skip else set()
        self._found: dict[Path, Part] = {}
        self._stale: set[Path] = set()

    def inventory(self, given: Path, cleanup: contextlib.ExitStack) -> Inventory:
        resolved = real(given)
        self._inventory = inventory = Inventory(given, "file", resolved.parent)
        try:
            os.stat(given)
            self._recall_ports([given])
            if resolved.is_dir():
                inventory.shape, inventory.root = "folder", resolved
                self._folder(resolved)
            elif not resolved.is_file():
                raise BadValue("not a file or a folder")
            elif (is_wheel := wheels.is_zip(resolved)) or packages.is_package(resolved):
                unpacked = real(cleanup.enter_context(scratch_folder()))
                self._announce(f"unpacking {given.name}")
                (wheels if is_wheel else packages).unpack(resolved, unpacked)
                inventory.shape, inventory.root = "wheel" if is_wheel else "package", unpacked
                self._folder(unpacked)
            elif rocblas.is_index_name(resolved.name):
                self._tensile(resolved)
            elif resolved in self._stale:
                self._found[resolved] = Opaque(resolved, "a port made it from a file that has since changed")
            else:
                self._add(resolved)
        except (BadValue, OSError) as error:
            self._found[given] = _unreadable(given, error)
        inventory.parts = list(self._found.values())
        return inventory

    def sample(self, folder: Path, files: Sequence[Path]) -> Inventory:
        self._inventory = inventory = Inventory(folder, "folder", real(folder))
        with contextlib.suppress(OSError):
            self._recall_ports(files)
        for path in files:
            try:
                self._file(path, rocblas.is_index_name(path.name))
            except (BadValue, OSError) as error:
                self._found[path] = _unreadable(path, error)
        inventory.parts = list(self._found.values())
        return inventory

    def _recall_ports(self, paths: Sequence[Path]) -> None:
        """What a port made from an older release is left out, so that it doesn't pass for native code."""
        inventory = self._inventory
        inventory.scopes = list(dict.fromkeys(map(scope_of, paths)))
        upgrade = Upgrade(History(inventory.scopes, readable_states(inventory.scopes), quick=True))
        self._stale = {file.path for file in upgrade.stale}
        if upgrade.overtaken:
            inventory.is_overtaken, inventory.lapsed_gpus = True, upgrade.lapsed_gpus()
            to_gpus = f" to {chips(inventory.lapsed_gpus)}" if inventory.lapsed_gpus else ""
            undo = command_line("anygfx", "port", inventory.given, "--undo")
            inventory.notes.append(
                f"An upgrade has replaced files of an earlier port{to_gpus}, or that port was cut short. "
                f"A new port in place mends it, and this clears what is left of it: {undo}"
            )

    def _folder(self, root: Path) -> None:
        pending = [root]
        self._visited.add(root)
        while pending:
            folder = pending.pop()
            try:
                entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
            except OSError as error:
                self._found[folder] = _unreadable(folder, error)
                continue
            has_index = any(rocblas.is_index_name(entry.name) for entry in entries)
            subfolders = [found for entry in entries if (found := self._entry(entry, has_index))]
            pending += reversed(subfolders)

    def _entry(self, entry: os.DirEntry[str], beside_index: bool) -> Path | None:
        """Deals with a file, or gives a folder to descend into."""
        path = Path(entry.path)
        try:
            if entry.is_symlink() and not self._follows(path, beside_index):
                return None
            if entry.name == STATE_FOLDER:
                return None
            if entry.is_dir():
                resolved = real(path)
                unseen = resolved not in self._visited
                self._visited.add(resolved)
                return path if unseen else None
            if entry.is_file():
                self._file(path, beside_index)
        except (BadValue, OSError) as error:
            self._found[path] = _unreadable(path, error)
        return None

    def _follows(self, link: Path, beside_index: bool) -> bool:
        inventory = self._inventory
        try:
            resolved = Path(os.path.realpath(link, strict=True))
        except OSError as error:
            resolved = link.parent if error.errno == errno.ELOOP else link
        if real(link.parent).is_relative_to(resolved):
            inventory.notes.append(f"{inventory.shown(link)} is a symbolic link loop; it was not followed.")
            return False
        if resolved.is_relative_to(inventory.root) and not beside_index:
            inventory.links.append(link)
            return False
        return resolved != link

    def _file(self, path: Path, beside_index: bool) -> None:
        text = path.as_posix()
        optional = knowledge.optional_part(text)
        if optional and (folder := optional.folder_in(text)):
            part = self._found.setdefault(Path(folder), NamedOnly(Path(folder), ()))
            assert isinstance(part, NamedOnly)
            part.names.update(_CHIP_OR_FAMILY.findall(text.removeprefix(folder)))
        elif beside_index and rocblas.is_member_name(path.name):
            self._tensile(path)
        elif path.name == "RECORD" and path.parent.suffix == ".dist-info":
            self._inventory.records.append(path)
        elif is_runtime_file(path.name) and not is_hip_file(path.name):
            self._inventory.passed_over += 1
        elif may_hold_code(path.name, start := Region.of(path)[:SNIFFED_BYTES]) or is_hip_file(path.name):
            self._add(path, quietly=True)
            if path in self._found and is_dormant(path.name, start):
                self._found[path].dormant = True
        elif path.name.endswith(SUFFIXES) and starts_as_package(start):
            why = "a package inside a folder isn't opened: name the package itself"
            self._found[path] = Opaque(path, why)
            self._found[path].dormant = True
        else:
            self._inventory.passed_over += 1

    def _tensile(self, member: Path) -> None:
        folder = rocblas.library_folder(member)
        if folder not in self._found:
            self._found[folder] = rocblas.TensileLibrary(folder, without=self._stale_in(folder))

    def _stale_in(self, folder: Path) -> set[Path]:
        resolved = real(folder)
        return {folder / path.relative_to(resolved) for path in self._stale if path.is_relative_to(resolved)}

    def _add(self, path: Path, quietly: bool = False) -> None:
        if path in self._found or path in self._stale:
            return
        try:
            part = RuntimeFile(path) if is_runtime_file(path.name) else recognise(path)
        except (BadValue, OSError) as error:
            part = _unreadable(path, error)
        if part.host:
            self._inventory.hosts[path] = part.host
        if quietly and isinstance(part, Opaque) and part.why is None:
            self._inventory.passed_over += 1
            return
        self._found[path] = part
        for archive in part.archives:
            self._add(archive)


def _unreadable(path: Path, error: Exception) -> Part:
    is_loop = isinstance(error, OSError) and error.errno == errno.ELOOP
    return Opaque(path, "a symbolic link loop" if is_loop else reason_of(error), damaged=True)
