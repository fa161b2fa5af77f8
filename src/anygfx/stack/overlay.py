"""A port into another folder, which leaves every input as it is."""

from __future__ import annotations

import contextlib
import filecmp
import functools
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from anygfx.binary.region import Region
from anygfx.errors import BadValue
from anygfx.stack import env_script, wheels
from anygfx.stack.check import Report
from anygfx.stack.disk import created, real, require_room
from anygfx.stack.parts import Change, Step
from anygfx.stack.port import Job, Outcome
from anygfx.stack.rocblas import TensileLibrary

_STAGED_SUFFIX = ".anygfx-part"


def write_overlay(report: Report, jobs: list[Job], output: Path, step: Step) -> Outcome:
    output = real(output)
    outcome, files = Outcome(), _Places(output, jobs)
    links: dict[Path, Path] = {}
    folders = [job for job in jobs if job.changes and _is_folder(job)]
    for job in jobs:
        if job in folders:
            for change in job.changes:
                files.add(env_script.place(job, change.path, output), change)
            links |= dict(_links(job, output))
        elif job.inventory.shape != "folder" and not _is_folder(job):
            files.add_single(job)
    if folders:
        env_script.refuse_unusable(output)
        script = env_script.text(report, folders, output).encode(errors="surrogateescape")
        files.add(output / env_script.NAME, Change.holding(output / env_script.NAME, script))
        outcome.problems += env_script.why_ignored(report, folders)
        outcome.notes += [] if outcome.problems else env_script.usage(folders, output)
    for link in links:
        files.refuse_input(link)
    require_room(output, sum(change.size for change in files.changes.values()))
    _write(files.changes, links, step)
    outcome.written += files.changes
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
                is_given = change.like == real(given) and not _loaded_by_chip_name(change)
                self.add(self._output / (given.name if is_given else change.path.name), change)

    def refuse_input(self, place: Path) -> None:
        resolved = real(place.parent) / place.name
        if not resolved.is_relative_to(self._output):
            raise BadValue(f"{place} would be written outside {self._output}, through a symbolic link")
        for each in self._inventories:
            is_given = resolved in (real(each.given), real(each.given.parent) / each.given.name)
            # An output folder inside an input folder is left out of the walk; any other overlap is not.
            inside = each.shape == "folder" and resolved.is_relative_to(each.root)
            if is_given or (inside and each.root.is_relative_to(self._output)):
                raise BadValue(f"-o {self._output} would write over the input {each.given}; use --in-place")


def _loaded_by_chip_name(change: Change) -> bool:
    return change.path.suffix == ".kpack" and change.path != change.like


def _is_folder(job: Job) -> bool:
    """An index stands for its whole folder."""
    return job.inventory.shape == "folder" or (
        job.inventory.shape == "file"
        and any(isinstance(each, TensileLibrary) for each in job.inventory.parts)
    )


def _links(job: Job, output: Path) -> Iterator[tuple[Path, Path]]:
    """What the changed files need beside them: their other names, and the rest of rocBLAS's folder."""
    changed = {change.path for change in job.changes}
    for link in job.inventory.links:
        if real(link) in changed:
            place = env_script.place(job, link, output)
            yield place, Path(os.path.relpath(env_script.place(job, real(link), output), place.parent))
    for each in job.ported:
        for path in each.part.files if isinstance(each.part, TensileLibrary) else ():
            if path not in changed:
                yield env_script.place(job, path, output), path


def repacked(job: Job) -> Change:
    wheel = real(job.inventory.given)
    size = wheel.stat().st_size + sum(change.size for change in job.changes) // 4
    return Change(wheel, wheel, size, functools.partial(_repack, job))


def _repack(job: Job, file: BinaryIO, step: Step) -> None:
    with tempfile.TemporaryDirectory(prefix="anygfx-") as folder:
        require_room(Path(folder), sum(change.size for change in job.changes))
        changed = {}
        for number, change in enumerate(job.changes):
            step(change.label)
            changed[change.path.relative_to(job.inventory.root).as_posix()] = path = Path(folder, str(number))
            with open(path, "wb") as member:
                change.write(member, step)
        wheels.repack(job.inventory.given, changed, file)


def _write(changes: dict[Path, Change], links: dict[Path, Path], step: Step) -> None:
    """Everything is written under other names first, so a full disk leaves no half of a port."""
    staged = {place: place.with_name(f".{place.name}{_STAGED_SUFFIX}") for place in changes}
    try:
        for place, change in changes.items():
            step(change.label)
            place.parent.mkdir(parents=True, exist_ok=True)
            with created(staged[place], change.like) as file:
                change.write(file, step)
        script = [place for place in changes if place.name == env_script.NAME]
        for place in (each for each in changes if each not in script):
            _move_unless_same(staged[place], place)
        for place, target in links.items():
            _link(place, target)
        for place in script:
            _move_unless_same(staged[place], place)
    finally:
        for path in staged.values():
            with contextlib.suppress(OSError):
                path.unlink()


def _move_unless_same(staged: Path, place: Path) -> None:
    if place.is_symlink() or not place.is_file() or not filecmp.cmp(staged, place, shallow=False):
        os.replace(staged, place)


def _link(place: Path, target: Path) -> None:
    if place.is_symlink() and place.readlink() == target:
        return
    place.parent.mkdir(parents=True, exist_ok=True)
    staged = place.with_name(f".{place.name}{_STAGED_SUFFIX}")
    staged.unlink(missing_ok=True)
    try:
        staged.symlink_to(target)
    except OSError:  # Windows allows links only to some users, and some file systems to none
        shutil.copy(place.parent / target, staged)
    os.replace(staged, place)
