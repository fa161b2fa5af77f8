"""A port that replaces files where they are, and its undoing.

New files are first written inside the state folder, and the originals linked there. Then the manifest is
saved, and only then is anything renamed into place. So wherever the process dies, each file is either
whole and original, or whole and listed in the manifest.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from anygfx.errors import BadValue
from anygfx.files import created, naming, real, sweep, sync_folder
from anygfx.stack import manifest, wheels
from anygfx.stack.disk import digest, require_room
from anygfx.stack.inventory import STATE_FOLDER
from anygfx.stack.manifest import Entry
from anygfx.stack.overlay import repacked
from anygfx.stack.parts import Change, Step
from anygfx.stack.port import Job, Outcome
from anygfx.stack.rocblas import is_index_name, library_folder
from anygfx.stack.text import command_line

_STAGED, _BACKUP, _SUPERSEDED, _LOCK = "new-", "original-", "superseded-", "lock"


def write_in_place(jobs: list[Job], step: Step) -> Outcome:
    outcome = Outcome()
    work = [(job, *_root_and_changes(job)) for job in jobs if job.changes]
    needed = sum(change.size for _, _, changes in work for change in changes)
    for job, root, changes in work:
        for change in changes:
            if not real(change.path).is_relative_to(root) or change.path.is_symlink():
                resolved = real(change.path)
                raise BadValue(f"{resolved} lies outside {job.inventory.given}: name a folder that holds it")
        require_room(root, needed)
    with contextlib.ExitStack() as stack:
        roots = dict.fromkeys(root for _, root, _ in work)
        ports = {root: stack.enter_context(_opened(root)) for root in roots}
        for job, root, changes in work:
            port = ports[root]
            for change in changes:
                step(change.label)
                port.stage(change, step)
            for record in job.inventory.records:
                port.stage_record(record)
        for port in ports.values():
            outcome.written += port.commit()
    if work:
        undo = command_line("anygfx", "port", *(job.inventory.given for job, _, _ in work), "--undo")
        outcome.notes.append(f"The originals are kept. To restore them, as before an upgrade: {undo}")
    return outcome


def undo(paths: Sequence[Path], only_overtaken: bool = False) -> Outcome:
    """With `only_overtaken`, it clears away the ports that an upgrade has broken, and keeps the others."""
    outcome = Outcome()
    for given in paths:
        if not only_overtaken:
            os.stat(given)
        path = library_folder(real(given)) if is_index_name(given.name) else real(given)
        for state in _states_concerning(path):
            if not only_overtaken or manifest.is_overtaken(state):
                with _opened(state.parent) as port:
                    port.undo(path, outcome, forget=only_overtaken)
    return outcome


def _root_and_changes(job: Job) -> tuple[Path, list[Change]]:
    inventory = job.inventory
    if inventory.shape == "wheel":
        return real(inventory.given).parent, [repacked(job)]
    roots = [each.part.path for each in job.ported if inventory.shape == "file" and each.part.path.is_dir()]
    return roots[0] if roots else inventory.root, job.changes


def _states_concerning(path: Path) -> Iterator[Path]:
    """The latest first, since a folder and its subfolder may have been ported one after the other."""
    inside = [Path(folder, STATE_FOLDER) for folder, names, _ in os.walk(path) if STATE_FOLDER in names]
    above = [folder / STATE_FOLDER for folder in path.parents if (folder / STATE_FOLDER).is_dir()]
    states = [*inside, *above]
    return iter(sorted(states, key=lambda state: state.stat().st_mtime_ns, reverse=True))


@contextlib.contextmanager
def _opened(root: Path) -> Iterator[_Port]:
    state = root / STATE_FOLDER
    if state.is_symlink():
        raise BadValue(f"{state} is a symbolic link: remove it")
    state.mkdir(exist_ok=True)
    with open(state / _LOCK, "ab") as lock:
        _take(lock, root)
        port = _Port(root)
        try:
            yield port
        finally:
            port.tidy()
            if [each.name for each in state.iterdir()] == [_LOCK]:
                lock.close()  # Windows can't remove an open file
                shutil.rmtree(state, ignore_errors=True)


def _take(lock: BinaryIO, root: Path) -> None:
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(lock.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError) as error:
        raise BadValue(f"another anygfx is changing {root}; wait for it to end") from error


class _Port:
    def __init__(self, root: Path) -> None:
        self._root, self._state = root, root / STATE_FOLDER
        self._manifest = manifest.load(self._state)
        self._staged: dict[Path, Path] = {}
        self._sources: dict[Path, str | None] = {}

    def stage(self, change: Change, step: Step) -> None:
        staged = self._staged[change.path] = self._state / f"{_STAGED}{uuid.uuid4().hex}"
        self._sources[change.path] = change.like.name if change.like else None
        with naming(change.path), created(staged, change.like) as file:
            change.write(file, step)
        if change.like and hasattr(os, "chown"):
            with contextlib.suppress(PermissionError):
                os.chown(staged, change.like.stat().st_uid, change.like.stat().st_gid)

    def stage_record(self, record: Path) -> None:
        """An installed package's list of files, so that pip removes what the port adds to it."""
        base, old = record.parent.parent, record.read_bytes()
        listed = set(wheels.recorded_names(old))
        folders = {name.rpartition("/")[0] for name in listed} - {""}
        inside = {
            path.relative_to(base).as_posix(): new
            for path, new in self._staged.items()
            if base in path.parents
        }
        changed = {
            name: new
            for name, new in inside.items()
            if name in listed or (not (base / name).exists() and _nearest_folder(base, name) in folders)
        }
        if changed:
            self.stage(Change.holding(record, wheels.updated_record(old, changed), record), lambda _: None)

    def commit(self) -> list[Path]:
        for path, staged in self._staged.items():
            entry = self._entry_for(path)
            entry.ported.append(str(digest(staged)))
            entry.sizes.append(staged.stat().st_size)
            missing = [each for each in reversed(path.parents) if not each.exists()]
            self._manifest.folders += [
                name for name in map(self._name, missing) if name not in self._manifest.folders
            ]
        manifest.save(self._state, self._manifest)
        for path, staged in self._staged.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            os.replace(staged, path)
        for folder in {path.parent for path in self._staged}:
            sync_folder(folder)
        return list(self._staged)

    def undo(self, within: Path, outcome: Outcome, forget: bool) -> None:
        """It goes backwards, so that an index disappears before the files that it names."""
        files = self._manifest.files
        for name, entry in reversed(list(files.items())):
            path = self._root / name
            if not (path.is_relative_to(within) or self._is_added_for(path, entry, within)):
                continue
            if not real(path.parent).is_relative_to(self._root):
                outcome.problems.append(f"{path} now lies behind a symbolic link, and was left alone.")
            elif self._restore(path, entry, outcome, forget):
                del files[name]
        for name in reversed(self._manifest.folders):
            with contextlib.suppress(OSError):
                (self._root / name).rmdir()
        self._manifest.folders = [name for name in self._manifest.folders if (self._root / name).exists()]
        if files:
            manifest.save(self._state, self._manifest)
        else:
            (self._state / manifest.NAME).unlink(missing_ok=True)

    def tidy(self) -> None:
        """Removes what the saved manifest doesn't name, such as the leavings of a killed port."""
        sweep(self._state)
        kept = {entry.backup for entry in manifest.load(self._state).files.values()}
        for path in self._state.iterdir():
            if path.name.startswith((_STAGED, _BACKUP)) and path.name not in kept:
                path.unlink()

    @staticmethod
    def _is_added_for(path: Path, entry: Entry, within: Path) -> bool:
        """A port of one file may have added another beside it."""
        return entry.made_from == within.name and path.parent == within.parent

    def _restore(self, path: Path, entry: Entry, outcome: Outcome, forget: bool) -> bool:
        """Whether the entry is dealt with."""
        now, backup = digest(path), self._state / (entry.backup or "")
        if now == entry.original:
            return True
        if now not in entry.ported:
            left = f"{path} was replaced or removed after the port, and is left so."
            if entry.backup and not forget and backup.exists():
                kept = backup.rename(backup.with_name(backup.name.replace(_BACKUP, _SUPERSEDED, 1)))
                outcome.problems.append(f"{left} Its old original is {kept}; delete that when you like.")
            else:
                outcome.notes.append(left)
            return True
        if entry.backup is None:
            path.unlink()
        elif digest(backup) == entry.original:
            os.replace(backup, path)
        else:
            outcome.problems.append(f"The backup of {path} is missing or damaged, so the ported file stays.")
            return False
        outcome.written.append(path)
        return True

    def _entry_for(self, path: Path) -> Entry:
        name, now = self._name(path), digest(path)
        entry = self._manifest.files.get(name)
        if entry and now in entry.ported:
            return entry
        entry = self._manifest.files[name] = Entry(now, None, self._sources[path])
        if now is not None:
            entry.backup = f"{_BACKUP}{uuid.uuid4().hex[:8]}-{path.name[-100:]}"
            entry.sizes.append(path.stat().st_size)
            _keep(path, self._state / entry.backup)
        return entry

    def _name(self, path: Path) -> str:
        return path.relative_to(self._root).as_posix()


def _nearest_folder(base: Path, name: str) -> str:
    return next(each for each in Path(name).parents if (base / each).exists()).as_posix()


def _keep(original: Path, backup: Path) -> None:
    """A second name costs no space and keeps the owner and the dates. Not every file system has them."""
    try:
        os.link(original, backup)
    except OSError:
        require_room(backup.parent, original.stat().st_size)
        with naming(backup), created(backup) as copy, open(original, "rb") as source:
            shutil.copyfileobj(source, copy)
        shutil.copystat(original, backup)
