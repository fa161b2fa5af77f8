"""A port into another folder, which leaves every input as it is."""

from __future__ import annotations

import filecmp
import functools
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from anygfx._support.errors import BadValue
from anygfx._support.files import created, naming, real, scratch_folder
from anygfx.binary.region import Region
from anygfx.enable.port import env_script, wheels
from anygfx.enable.port.attributes import is_privileged
from anygfx.enable.port.check import Report
from anygfx.enable.port.disk import require_room
from anygfx.enable.port.parts import Change, Step
from anygfx.enable.port.port import Job, Outcome
from anygfx.enable.port.rocblas import TensileLibrary
from anygfx.enable.port.verdicts import Verdict


def write_overlay(reports: Sequence[Report], jobs: list[Job], output: Path, step: Step) -> Outcome:
    output = real(output)
    outcome, files = Outcome(), _Places(output, jobs)
    links: dict[Path, Path] = {}
    folders = [job for job in jobs if job.changes and _is_folder(job)]
    for job in jobs:
        if job in folders:
            for change in job.changes:
                files.add(env_script.place(job, change.path, output), change)
            links |= dict(_links(job, output))
        elif not _is_folder(job):
            files.add_single(job)
    if folders:
        env_script.refuse_unusable(output, "choose another -o")
        singles = [job for job in jobs if job.inventory.shape == "file" and job not in folders]
        links |= {link: name for link, name in _sonames(singles, output) if link not in files.changes}
        script = env_script.text([*folders, *singles], output).encode(errors="surrogateescape")
        files.add(output / env_script.NAME, Change.holding(output / env_script.NAME, script))
        outcome.problems += env_script.why_ignored(reports, folders)
        outcome.notes += [] if outcome.problems else env_script.usage(folders, output)
    for link in links:
        files.refuse_input(link)
    require_room(output, sum(change.size for change in files.changes.values()))
    _write(output, files.changes, links, step)
    outcome.written += files.changes
    for place, change in files.changes.items():
        if change.like and is_privileged(change.like):
            outcome.notes.append(f"The copy {place} has no set-id bits or capabilities, unlike its original.")
    return outcome


class _Places:
    """Where each file goes, with the checks that keep inputs safe."""

    def __init__(self, output: Path, jobs: list[Job]) -> None:
        self._output, self._inventories = output, [job.inventory for job in jobs]
        self.changes: dict[Path, Change] = {}

    def add(self, place: Path, change: Change) -> None:
        self.refuse_input(place)
        if place in self.changes:
            raise BadValue(f"two inputs would both be written to {place}: port them to different folders")
        self.changes[place] = change

    def add_single(self, job: Job) -> None:
        given = job.inventory.given
        copy = Change(given, given, given.stat().st_size, lambda file, _: Region.of(given).copy_to(file))
        if job.inventory.shape == "wheel" and job.changes:
            self.add(self._output / given.name, repacked(job))
        elif not job.changes:
            self.add(self._output / given.name, copy)
        else:
            for change in job.changes:
                is_given = change.like == real(given) and not _loaded_by_chip_name(change, job)
                self.add(self._output / (given.name if is_given else change.path.name), change)
            if _also_serves_as_it_is(job):
                self.add(self._output / given.name, copy)

    def refuse_input(self, place: Path) -> None:
        resolved = real(place.parent) / place.name
        if not resolved.is_relative_to(self._output):
            raise BadValue(f"{place} would be written outside {self._output}, through a symbolic link")
        for inventory in self._inventories:
            given = inventory.given
            is_given = resolved in (real(given), real(given.parent) / given.name)
            # An output folder inside an input folder is left out of the walk; any other overlap is not.
            inside = inventory.shape == "folder" and resolved.is_relative_to(inventory.root)
            if is_given or (inside and inventory.root.is_relative_to(self._output)):
                raise BadValue(f"-o {self._output} would write over the input {given}; use --in-place")


def _loaded_by_chip_name(change: Change, job: Job) -> bool:
    return change.path != change.like and (change.path.suffix == ".kpack" or len(job.gpus) > 1)


def _also_serves_as_it_is(job: Job) -> bool:
    """Whether one GPU needs the given file itself, while the others get new files beside it."""
    given = real(job.inventory.given)
    is_native = any(file.part.path == given and file.verdict is Verdict.NATIVE for file in job.files)
    return is_native and {(change.like, change.path == given) for change in job.changes} == {(given, False)}


def _is_folder(job: Job) -> bool:
    """An index stands for its whole folder."""
    shape, parts = job.inventory.shape, job.inventory.parts
    return shape == "folder" or (shape == "file" and any(isinstance(part, TensileLibrary) for part in parts))


def _links(job: Job, output: Path) -> Iterator[tuple[Path, Path]]:
    """What the changed files need beside them: their other names, and the rest of rocBLAS's folder."""
    changed = {change.path for change in job.changes}
    for link in job.inventory.links:
        if real(link) in changed:
            place = env_script.place(job, link, output)
            yield place, Path(os.path.relpath(env_script.place(job, real(link), output), place.parent))
    for file in job.ported:
        for path in file.part.files if isinstance(file.part, TensileLibrary) else ():
            if path not in changed:
                yield env_script.place(job, path, output), path


def _sonames(singles: list[Job], output: Path) -> Iterator[tuple[Path, Path]]:
    """A library's copy has the name that the user gave, and the loader asks for it by its soname."""
    for job in singles:
        for file in job.ported:
            if file.part.host and file.part.host.soname and file.part.path == real(job.inventory.given):
                yield output / Path(file.part.host.soname).name, Path(job.inventory.given.name)


def repacked(job: Job) -> Change:
    wheel = real(job.inventory.given)
    size = wheel.stat().st_size + sum(change.size for change in job.changes) // 4
    return Change(wheel, wheel, size, functools.partial(_repack, job))


def _repack(job: Job, file: BinaryIO, step: Step) -> None:
    with scratch_folder() as folder:
        require_room(folder, sum(change.size for change in job.changes))
        changed = {}
        for number, change in enumerate(job.changes):
            step(change.label)
            changed[change.path.relative_to(job.inventory.root).as_posix()] = path = folder / str(number)
            with naming(folder.parent), open(path, "wb") as member:
                change.write(member, step)
        wheels.repack(job.inventory.given, changed, file)


def _write(output: Path, changes: dict[Path, Change], links: dict[Path, Path], step: Step) -> None:
    """Everything is written under other names first, so a full disk leaves no half of a port."""
    if not changes:
        return
    output.mkdir(parents=True, exist_ok=True)
    with scratch_folder(output) as staging:
        staged = {place: staging / str(number) for number, place in enumerate([*changes, *links])}
        for place, change in changes.items():
            step(change.label)
            with naming(place), created(staged[place], change.like) as file:
                change.write(file, step)
        # The script goes last, since it is what puts the rest to use.
        for place in sorted(staged, key=lambda place: place.name == env_script.NAME):
            with naming(place):
                place.parent.mkdir(parents=True, exist_ok=True)
                if place in links:
                    _link(staged[place], place, links[place])
                elif not _is_same(staged[place], place):
                    os.replace(staged[place], place)


def _is_same(staged: Path, place: Path) -> bool:
    return not place.is_symlink() and place.is_file() and filecmp.cmp(staged, place, shallow=False)


def _link(staged: Path, place: Path, target: Path) -> None:
    if place.is_symlink() and place.readlink() == target:
        return
    try:
        staged.symlink_to(target)
    except OSError:  # Windows allows links only to some users, and some file systems to none
        shutil.copy(place.parent / target, staged)
    os.replace(staged, place)
