"""The changes that a port of the program makes, and whether each is made in place or to a copy."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from anygfx.enable.fix.machine import Machine
from anygfx.enable.fix.program import Program
from anygfx.enable.port import miopen
from anygfx.enable.port.check import Report
from anygfx.enable.port.disk import nearest_existing
from anygfx.enable.port.parts import Change, KpackUser, Part
from anygfx.enable.port.port import Job, jobs_for
from anygfx.enable.port.rocblas import TENSILE_VARIABLE, TensileLibrary


@dataclass(frozen=True, eq=False)
class Item:
    """One library, program or kernel folder that is changed."""

    part: Part
    job: Job
    """That of the part's folder."""
    changes: list[Change]
    mends_batch_norm: bool

    @property
    def size(self) -> int:
        return sum(change.size for change in self.changes)

    @property
    def donors(self) -> set[str]:
        files = [file for file in self.job.ported if file.part is self.part]
        return {file.donor for file in files if file.donor and file.targets}

    @property
    def unwritable_folders(self) -> list[Path]:
        """A file is replaced by renaming, which asks for rights to its folder alone."""
        folders = dict.fromkeys((self.job.inventory.root, *(change.path.parent for change in self.changes)))
        existing = map(nearest_existing, folders)
        return [folder for folder in existing if not os.access(folder, os.W_OK | os.X_OK)]


def items_for(reports: Sequence[Report]) -> list[Item]:
    return [item for job in jobs_for(*reports) for item in _items_of(job, reports)]


def jobs_of(items: Sequence[Item]) -> list[Job]:
    jobs = []
    for job in {id(item.job): item.job for item in items}.values():
        own = [item for item in items if item.job is job]
        ported = [file for file in job.ported if any(file.part is item.part for item in own)]
        jobs.append(job._replace(ported=ported, changes=[change for item in own for change in item.changes]))
    return jobs


def to_copy(items: Sequence[Item], program: Program, machine: Machine) -> list[Item]:
    """The system's files are left as they are, if a launcher can put copies before all of them.

    If even one must be changed where it is, then all are, and the program needs no launcher.
    """
    others = [item for item in items if machine.is_systems(item.part.path) or item.unwritable_folders]
    return others if all(_can_stand_in(item.part, program) for item in others) else []


def _items_of(job: Job, reports: Sequence[Report]) -> Iterator[Item]:
    parts = {part.path: part for part in job.inventory.parts}
    changes: dict[Path, list[Change]] = {path: [] for path in parts}
    for change in job.changes:
        source = change.like or change.path
        changes[next(path for path in (source, *source.parents) if path in parts)].append(change)
    for path, part in parts.items():
        mends = any(miopen.cannot_build_batch_norm(path, report.gpu.row) for report in reports)
        if mends:
            changes[path] = [miopen.mended(path, *changes[path])]
        if changes[path]:
            yield Item(part, job, changes[path], mends)


def _can_stand_in(part: Part, program: Program) -> bool:
    if program.is_ollama or os.name == "nt":
        return False
    if isinstance(part, TensileLibrary):
        return has_one_tensile_folder(program) and part.path in program.tensile_folders.values()
    file = program.files.get(part.path)
    if file is None or file.is_pinned or isinstance(part, KpackUser):
        return False
    if part.path == program.executable:  # a copy wouldn't find what the program opens beside itself
        return not any(
            other.is_pinned and other.path.parent == part.path.parent for other in program.files.values()
        )
    is_rocblas_of_several = part.path in program.tensile_folders and not has_one_tensile_folder(program)
    return "LD_LIBRARY_PATH" not in program.own_variables and not is_rocblas_of_several


def has_one_tensile_folder(program: Program) -> bool:
    """Whether the one variable can say where all of its kernels are."""
    return len(set(program.tensile_folders.values())) == 1 and TENSILE_VARIABLE not in program.own_variables
