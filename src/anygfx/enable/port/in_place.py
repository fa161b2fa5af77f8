"""A port that replaces files where they are.

The new files, the backups and the manifests are all first written under other names. Then they are renamed
into place: the manifests, the backups, and last the files. So wherever the process dies, each file is either
whole and original, or whole and listed in a manifest, with its backup.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import uuid
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from anygfx._support.errors import BadValue
from anygfx._support.files import created, naming, real, scratch_folder
from anygfx._support.wording import command_line, counted
from anygfx.enable.port import manifest, wheels
from anygfx.enable.port.attributes import copy_attributes, is_privileged
from anygfx.enable.port.disk import changed_ns, digest, nearest_existing, require_changeable, require_room
from anygfx.enable.port.history import History, PortedFile, chip_named_by, readable_states
from anygfx.enable.port.manifest import Content, Entry, Source
from anygfx.enable.port.overlay import repacked
from anygfx.enable.port.parts import Change, Step
from anygfx.enable.port.port import Job, Outcome
from anygfx.enable.port.renames import Rename, rename_all
from anygfx.enable.port.state_folder import STATE_FOLDER, StateFolder, held
from anygfx.enable.port.undoing import kept_backups, unlisted_backups
from anygfx.enable.port.upgrades import Upgrade, gpus_shown_by
from anygfx.targets.ids import TargetId, chip_order

_MOST_NAME_BYTES = 100


def write_in_place(jobs: list[Job], step: Step) -> Outcome:
    """Either every job is done, or it raises and nothing has changed."""
    work = [(job, *_root_and_changes(job)) for job in jobs if job.changes or job.inventory.is_overtaken]
    if not work:
        return Outcome()
    needed = sum(change.size for _, _, changes in work for change in changes)
    for job, root, changes in work:
        for change in changes:
            _require_replaceable(change.path, root, job)
        require_room(root, needed)
    given = [job.inventory.given for job, _, _ in work]
    with contextlib.ExitStack() as stack:
        scopes = [scope for job, _, _ in work for scope in job.inventory.scopes]
        port = _Port(stack, [root for _, root, _ in work], scopes, step)
        for job, root, changes in work:
            for change in changes:
                step(change.label)
                port.stage(change, root, _gpus_served(job, change))
        for job, root, _ in work:
            for record in job.inventory.records:
                port.stage_record(record, root)
        outcome = port.commit(served={str(gpu) for job in jobs for gpu in job.gpus}, given=given)
    if outcome.written:
        undo_command = command_line("anygfx", "port", *given, "--undo")
        outcome.notes.append(f"The originals are kept. To restore them, as before an upgrade: {undo_command}")
    return outcome


def _root_and_changes(job: Job) -> tuple[Path, list[Change]]:
    inventory = job.inventory
    if inventory.shape == "wheel":
        return real(inventory.given).parent, [repacked(job)] if job.changes else []
    roots = [file.part.path for file in job.ported if inventory.shape == "file" and file.part.path.is_dir()]
    return roots[0] if roots else inventory.root, job.changes


def _require_replaceable(path: Path, root: Path, job: Job) -> None:
    if not real(path).is_relative_to(root) or path.is_symlink():
        raise BadValue(f"{real(path)} lies outside {job.inventory.given}: name a folder that holds it")
    if path.exists() and not path.is_file():
        raise BadValue(f"{path} is in the way of a ported file: move it")
    folder = nearest_existing(path.parent)
    if folder.stat().st_dev != root.stat().st_dev:
        raise BadValue(f"{folder} is on another file system than {root}: port it by itself")
    require_changeable(folder)


def _gpus_served(job: Job, change: Change) -> set[str]:
    is_wheel, source = job.inventory.shape == "wheel", change.like or change.path
    ported = [file for file in job.ported if is_wheel or source.is_relative_to(file.part.path)]
    gpus = {relation.gpu for file in ported for relation in file.relations} or set(job.gpus)
    named = {gpu for gpu in gpus if change.path != source and gpu.processor == chip_named_by(change.path)}
    return set(map(str, named or gpus))


class _Port:
    def __init__(
        self, stack: contextlib.ExitStack, roots: list[Path], scopes: list[Path], step: Step
    ) -> None:
        self._stack, self._step, self._outcome = stack, step, Outcome()
        self._scratch: dict[Path, Path] = {}
        own = {root: StateFolder(root) for root in roots}
        self._states = {state.root: state for state in readable_states(scopes)} | own
        for root in roots:
            self._hold(root)
        self._history = History(scopes, list(self._states.values()))
        self._upgrade = Upgrade(self._history)
        self._lapsed = self._upgrade.lapsed_gpus()
        self._latest = {file.path: file for file in reversed(self._history.found)}
        self._files: dict[Path, Rename] = {}
        self._backups: list[Rename] = []
        self._replaced: list[PortedFile] = []
        """The entries of added files that this port removes or makes anew."""
        self._originals: dict[Path, tuple[StateFolder, Entry, os.stat_result]] = {}
        self._twins: dict[tuple[int, int, str | None], Path] = {}
        self._settled = [file for file in self._history.lost if self._is_settled(file)]

    def stage(self, change: Change, root: Path, gpus: set[str]) -> None:
        path, state = real(change.path), self._states[root]
        if path in self._files:  # both a folder and something in it were named
            return
        staged = self._temporary(state)
        with naming(path), created(staged) as file:
            change.write(file, self._step)
        like = path if path.exists() else change.like
        if like and (lost := copy_attributes(like, staged)):
            self._outcome.notes.append(f"The ported {path} couldn't keep its {' and '.join(lost)}.")
        sha256 = str(digest(staged))
        if path.exists() and path.stat().st_nlink > 1:
            self._link_to_twin(staged, (path.stat().st_dev, path.stat().st_ino, sha256))
        self._files[path] = Rename(staged, path, self._temporary(state))
        entry = self._entry_for(path, change, state)
        entry.ported.append(Content(sha256, staged.stat().st_size, staged.stat().st_mtime_ns))
        entry.gpus = sorted(gpus.union(entry.gpus), key=chip_order)

    def stage_record(self, record: Path, root: Path) -> None:
        """An installed package's list of files, so that pip removes what the port adds to it."""
        base, old = record.parent.parent, record.read_bytes()
        listed = set(wheels.recorded_names(old))
        folders = {name.rpartition("/")[0] for name in listed} - {""}
        inside = {
            path.relative_to(base).as_posix(): rename.staged
            for path, rename in self._files.items()
            if rename.staged and base in path.parents
        }
        changed = {
            name: new
            for name, new in inside.items()
            if name in listed or (self._is_added(base / name) and _is_in_package(base, name, folders))
        }
        if changed:
            require_changeable(record.parent)
            self.stage(Change.holding(record, wheels.updated_record(old, changed), record), root, set())

    def commit(self, served: set[str], given: list[Path]) -> Outcome:
        outcome = self._outcome
        self._stage_backups()
        stale = [file for file in self._upgrade.stale if self._history.covers(file)]
        for file in stale:
            self._hold(file.state.root)
            require_changeable(file.path.parent)
        # The old files all go before the new ones come, so that rocBLAS never finds a mixture.
        removals = [Rename(None, file.path, self._temporary(file.state)) for file in stale]
        for file in self._upgrade.replaced:
            self._hold(file.state.root)
            file.entry.superseded = not file.is_added
        for file in self._upgrade.pushed_aside:
            self._follow(file)
        rename_all([list(self._staged_manifests()), self._backups, removals, list(self._files.values())])
        outcome.written += self._files
        with contextlib.suppress(OSError):  # the next port or undo does whatever is left of this
            self._forget([*stale, *self._replaced, *self._settled])
        if stale:
            outcome.notes.append(f"Cleared {counted(len(stale), 'file')} of a port that an upgrade broke.")
        outcome.notes += _dropped(self._lapsed, served, self._upgrade, given)
        outcome.notes += kept_backups(self._history)
        outcome.notes += unlisted_backups(self._history)
        return outcome

    def _hold(self, root: Path) -> None:
        if root not in self._scratch:
            self._stack.enter_context(held(root))
            self._states[root].require_current()
            self._scratch[root] = self._stack.enter_context(scratch_folder(root / STATE_FOLDER))

    def _temporary(self, state: StateFolder) -> Path:
        self._hold(state.root)
        return self._scratch[state.root] / uuid.uuid4().hex

    def _is_settled(self, file: PortedFile) -> bool:
        """Whether a lost file's entry has nothing left to keep."""
        return self._history.covers(file) and (not file.backups or file.is_back())

    def _is_added(self, path: Path) -> bool:
        return not path.exists() or (path in self._latest and self._latest[path].is_added)

    def _link_to_twin(self, staged: Path, key: tuple[int, int, str | None]) -> None:
        """The names of one file stay the names of one file."""
        twin = self._twins.setdefault(key, staged)
        if twin != staged:
            with contextlib.suppress(OSError):
                os.link(twin, staged.with_suffix(".link"))
                os.replace(staged.with_suffix(".link"), staged)

    def _entry_for(self, path: Path, change: Change, state: StateFolder) -> Entry:
        """A file that is a port already keeps its entry, wherever that is, and so its true original."""
        earlier, is_from_another = self._latest.get(path), change.like and real(change.like) != path
        if earlier and earlier.is_added and is_from_another:
            self._hold(earlier.state.root)
            self._replaced.append(earlier)
        elif earlier and (earlier.is_added or earlier.backups):
            self._follow(earlier)
            earlier.entry.gpus = earlier.entry.gpus or sorted(gpus_shown_by(earlier))
            earlier.entry.superseded = False
            return earlier.entry
        entry = Entry(state.name_of(path), None)
        state.manifest.files.append(entry)
        if not self._is_added(path):
            status = path.stat()
            entry.original = Content(str(digest(path)), status.st_size, status.st_mtime_ns)
            self._originals[path] = state, entry, status
        elif change.like:
            source = real(change.like.parent) / change.like.name
            entry.source = Source(state.name_of(source), digest(source), changed_ns(source))
        missing = [state.name_of(folder) for folder in reversed(path.parents) if not folder.exists()]
        state.manifest.folders += [name for name in missing if name not in state.manifest.folders]
        return entry

    def _follow(self, file: PortedFile) -> None:
        """Records a renamed file's new name, if its state folder can hold that."""
        self._hold(file.state.root)
        if not file.is_added and file.path.is_relative_to(file.state.root):
            file.entry.path = file.state.name_of(file.path)

    def _stage_backups(self) -> None:
        """A second name costs no space, and keeps the owner, the dates and the hard links."""
        names = Counter((status.st_dev, status.st_ino) for _, _, status in self._originals.values())
        names.update(
            (status.st_dev, status.st_ino) for file in self._settled for status in map(os.stat, file.backups)
        )
        shared = []
        for path, (state, entry, status) in self._originals.items():
            linked = self._temporary(state)
            with contextlib.suppress(OSError):  # not every file system has hard links
                os.link(path, linked)
            staged = [linked] if linked.exists() else []
            # A write through any other name would change a linked backup too.
            is_shared = status.st_nlink > names[status.st_dev, status.st_ino]
            if is_shared or not staged:
                staged.append(self._temporary(state))
                _copy(path, staged[-1])
            for backup in staged:
                entry.backups.append(_backup_name(path, state))
                self._backups.append(Rename(backup, state.path / entry.backups[-1], self._temporary(state)))
            shared += [path] if is_shared else []
        if shared:
            self._outcome.notes.append(
                f"The other hard links of {counted(len(shared), 'file')}, such as {shared[0]}, stay unported."
            )

    def _staged_manifests(self) -> Iterator[Rename]:
        for state in (self._states[root] for root in self._scratch):
            for name in (manifest.SPARE_NAME, manifest.NAME) if state.manifest.files else ():
                staged = self._temporary(state)
                with naming(state.path / name), created(staged) as file:
                    file.write(manifest.encoded(state.manifest))
                yield Rename(staged, state.path / name, self._temporary(state))

    def _forget(self, files: list[PortedFile]) -> None:
        files = [file for file in dict.fromkeys(files) if file.state.root in self._scratch]
        for file in files:
            file.state.forget(file.entry)
        for state in {file.state for file in files}:
            state.remove_empty_folders()
            state.save()


def _dropped(lapsed: list[str], served: set[str], upgrade: Upgrade, given: list[Path]) -> Iterator[str]:
    for gpu in lapsed:
        if not {gpu, TargetId.parse(gpu).processor} & served:
            why = command_line("anygfx", "check", *given, "--gpu", gpu)
            yield f"An upgrade ended the port to {gpu}, and it was not ported again. To see why: {why}"
    if any(file.entry.is_of_format_1 and not file.is_added for file in upgrade.replaced):
        yield "An upgrade replaced files of a port by anygfx 0.1.0, which kept no list of GPUs: check each."


def _is_in_package(base: Path, name: str, folders: set[str]) -> bool:
    """Whether an added file lies in one of a package's folders, or in a new one directly inside it."""
    parent = Path(name).parent
    is_new = not (base / parent).exists() or chip_named_by(parent) is not None
    return parent.as_posix() in folders or (is_new and parent.parent.as_posix() in folders)


def _backup_name(original: Path, state: StateFolder) -> str:
    tail = os.fsencode(original.name)[-_MOST_NAME_BYTES:].decode(errors="ignore")
    name = f"{manifest.BACKUP_PREFIX}{uuid.uuid4().hex[:8]}-{tail}"
    if not is_privileged(original):
        return name
    # Otherwise anyone could run an old set-id program, long after an upgrade has mended it.
    (state.path / manifest.PRIVATE_FOLDER).mkdir(mode=0o700, exist_ok=True)
    return f"{manifest.PRIVATE_FOLDER}/{name}"


def _copy(original: Path, backup: Path) -> None:
    status = original.stat()
    require_room(backup.parent, status.st_size)
    with naming(original), created(backup) as copy, open(original, "rb") as source:
        shutil.copyfileobj(source, copy)
    os.utime(backup, ns=(status.st_atime_ns, status.st_mtime_ns))
    copy_attributes(original, backup)
