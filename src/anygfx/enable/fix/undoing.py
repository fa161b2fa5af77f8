"""Undoes all that `fix` did for a program."""

from __future__ import annotations

import glob
import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from anygfx._support import files
from anygfx._support.wording import command_line
from anygfx.enable.fix import copies, record
from anygfx.enable.fix.carrying_out import files_in
from anygfx.enable.fix.machine import Machine
from anygfx.enable.fix.program import find_program, identity_of, locate
from anygfx.enable.fix.services import service_of
from anygfx.enable.knowledge.hip_runtime import matching
from anygfx.enable.port import undoing
from anygfx.enable.port.port import Outcome
from anygfx.enable.port.state_folder import STATE_FOLDER


@dataclass
class Undone(Outcome):
    commands: list[str] = field(default_factory=list)
    """What is left for the user to run."""


def undo(name: str, machine: Machine) -> Undone:
    undone = Undone()
    folders = record.folders_naming(Path(os.path.abspath(name)))
    if folders and not os.path.exists(name):  # the program is gone, but not the libraries that it shared
        for folder in folders:
            _undo_recorded(folder, undone)
        return undone
    path = locate(name, machine)
    folders = list(dict.fromkeys([record.folder_for(identity_of(path)), *record.folders_naming(path)]))
    recorded = [folder for folder in folders if folder.exists()]
    for folder in recorded:
        _undo_recorded(folder, undone)
    if not recorded:
        _explain_other_ports(name, machine, undone)
    service = service_of(path, machine)
    if service and not undone.problems and (undone.written or service.own_lines):
        undone.commands += service.undoing_commands()
    return undone


def _undo_recorded(folder: Path, undone: Undone) -> None:
    with record.held(folder):
        done = record.load(folder)
        outcome = undoing.undo([path for name in done.in_place for path in _now(Path(name))])
        undone.written += outcome.written
        undone.problems += outcome.problems
        undone.notes += outcome.notes
        if (folder / copies.FOLDER).exists():
            done.copies = {}
            record.save(folder, done)
            undone.written += files_in(folder / copies.FOLDER)
            shutil.rmtree(folder / copies.FOLDER)
        files.sweep(folder)
        if not outcome.problems:
            (folder / record.NAME).unlink(missing_ok=True)


def _now(path: Path) -> list[Path]:
    """An upgrade changes the numbers at the end of a library's name, and the port is found by the new one."""
    if path.exists():
        return [path]
    stem, is_library, _ = path.name.partition(".so.")
    return list(filter(Path.exists, matching(path.parent, f"{glob.escape(stem)}.so.*"))) if is_library else []


def _explain_other_ports(name: str, machine: Machine, undone: Undone) -> None:
    """This user has no record, as after `sudo anygfx fix` or `anygfx port`."""
    program = find_program(name, machine)
    paths = [*program.files, *filter(None, program.tensile_folders.values())]
    above = {folder for path in paths for folder in (path, *path.parents)}
    for folder in sorted(folder for folder in above if os.path.isdir(folder / STATE_FOLDER)):
        if os.access(folder, os.W_OK):
            command = command_line("anygfx", "port", folder, "--undo")
            undone.notes.append(
                f"{folder} holds a port that `fix` didn't make for this program. To undo it: {command}"
            )
        else:
            undone.problems.append(f"{folder} holds a port, and this user may not change it.")
            undone.commands = [machine.fix_as_root(program.path, "--undo")]
