"""Makes a plan's changes.

The record is saved first, the copies are written under another name, and the port in place stages its own
files. So a failure leaves nothing changed, and a kill leaves only what `--undo` knows of.
"""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path

from anygfx._support import files
from anygfx.enable.fix import copies, record
from anygfx.enable.fix.changes import jobs_of
from anygfx.enable.fix.plan import Plan
from anygfx.enable.fix.record import Record
from anygfx.enable.port import in_place
from anygfx.enable.port.disk import nearest_existing, require_room
from anygfx.enable.port.parts import Step
from anygfx.enable.port.port import Outcome


def count_steps(plan: Plan) -> int:
    wanted = plan.copies_to_write
    items = [*plan.in_place, *(wanted.items if wanted else ())]
    building = 1 if wanted and wanted.rocblas_to_build_for else 0
    return sum(change.steps + 1 for item in items for change in item.changes) + building


def require_possible(plan: Plan) -> None:
    """Fails before the user is asked, if a disk would run out of room."""
    wanted = plan.copies_to_write
    sizes = [(item.job.inventory.root, item.size) for item in plan.in_place]
    sizes += [(plan.folder, item.size) for item in wanted.items] if wanted else []
    disks: dict[int, tuple[Path, int]] = {}
    for folder, size in sizes:
        disk = nearest_existing(folder).stat().st_dev
        disks[disk] = folder, size + disks.get(disk, (folder, 0))[1]
    for folder, size in disks.values():
        require_room(folder, size)


def carry_out(plan: Plan, step: Step) -> Outcome:
    folder, wanted = plan.folder, plan.copies_to_write
    with record.held(folder), files.scratch_folder(folder) as staging:
        before = record.load(folder)
        if wanted:
            wanted.write(staging / "new", step)
        after = _extended(before, plan)
        record.save(folder, after)
        outcome = in_place.write_in_place(jobs_of(plan.in_place), step)
        # `fix` names its own way of undoing.
        outcome.notes = [note for note in outcome.notes if not note.endswith("--undo")]
        if wanted:
            wanted.write_launcher(staging / "new")
        if wanted or plan.drops_copies:
            record.save(folder, dataclasses.replace(after, copies={}))
            if (folder / copies.FOLDER).exists():
                os.rename(folder / copies.FOLDER, staging / "old")
        if wanted:
            os.rename(staging / "new", wanted.folder)
            record.save(folder, dataclasses.replace(after, copies=wanted.stamp))
            outcome.written += files_in(wanted.folder)
    return outcome


def _extended(before: Record, plan: Plan) -> Record:
    jobs = jobs_of(plan.in_place)
    paths = [item.part.path for item in plan.in_place]
    paths += [listing for job in jobs for listing in job.inventory.records if _lists_any(listing, paths)]
    gpus = set(map(str, plan.gpus))
    of_other_gpus = [kernel for kernel in before.blocked_kernels if kernel["gpu"] not in gpus]
    return Record(
        names=list(dict.fromkeys([*before.names, str(plan.program.path)])),
        in_place=list(dict.fromkeys([*before.in_place, *map(str, paths)])),
        blocked_kernels=[*of_other_gpus, *plan.blocked_kernels],
        copies=before.copies,
    )


def _lists_any(listing: Path, paths: list[Path]) -> bool:
    """Whether pip's list of a package's files changes with these."""
    site, content = listing.parent.parent, listing.read_bytes()
    return any(
        os.fsencode(path.relative_to(site).as_posix()) in content for path in paths if site in path.parents
    )


def files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
