"""Undoing ports in place. A backup goes only when its bytes are seen back in place, or the user says so."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from anygfx._support.files import real, sync_folder
from anygfx._support.wording import command_line, counted, reason_of, sized
from anygfx.enable.port import manifest
from anygfx.enable.port.disk import digest, require_changeable
from anygfx.enable.port.history import History, PortedFile, files_in, scope_of
from anygfx.enable.port.port import Outcome
from anygfx.enable.port.state_folder import STATE_FOLDER, StateFolder, held, ported_roots


def undo(paths: Sequence[Path], discard: bool = False) -> Outcome:
    """With `discard`, the backups that can't be put back are deleted."""
    outcome = Outcome()
    with _opened(paths) as history:
        places = {file.path for file in history.found if history.covers(file)}
        for folder in {path.parent for path in places}:
            require_changeable(folder)
        stuck: set[Path] = set()
        for file in (file for file in history.found if file.path in places):
            if file.path in stuck or not _restore(file, outcome):
                stuck.add(file.path)
                if discard:
                    file.state.forget(file.entry)
        outcome.written = [path for path in dict.fromkeys(outcome.written) if path not in stuck]
        for file in filter(history.covers, history.lost):
            _settle(file, outcome, discard)
        for state in history.states:
            _drop_unlisted_that_are_back(state)
            state.remove_empty_folders()
            if state.manifest.is_from_spare:
                outcome.notes.append(
                    f"{state.path / manifest.NAME} was missing or damaged; its spare was used."
                )
        if discard:
            outcome.notes += _discard(history, unlisted=True)
        outcome.problems += unlisted_backups(history)
        outcome.notes += kept_backups(history)
    return outcome


def discard_backups(paths: Sequence[Path]) -> Outcome:
    """Deletes the backups of files that have been replaced or removed. Those of ported files stay."""
    with _opened(paths) as history:
        return Outcome(notes=[*_discard(history, unlisted=False), *unlisted_backups(history)])


def kept_backups(history: History) -> Iterator[str]:
    if backups := _superseded_backups(history):
        folders = ", ".join(sorted({str(backup.parent) for backup in backups}))
        command = command_line("anygfx", "port", *history.scopes, "--discard-backups")
        yield f"{folders} keeps {_amount(backups)} of files since replaced or removed. To delete: {command}"


def unlisted_backups(history: History) -> Iterator[str]:
    for state in history.states:
        if backups := state.unlisted_backups():
            command = command_line("anygfx", "port", state.root, "--undo", "--discard-backups")
            yield (
                f"{state.path} keeps {_amount(backups)} whose manifest is lost, so files may stay ported. "
                f"A backup's name ends with its file's: copy each back by hand, or delete them: {command}"
            )


@contextlib.contextmanager
def _opened(paths: Sequence[Path]) -> Iterator[History]:
    """Every state folder is locked and read before anything changes."""
    for path in paths:
        os.stat(path)
    scopes = list(map(scope_of, paths))
    with contextlib.ExitStack() as stack:
        states = []
        for root in ported_roots(scopes):
            if _is_someone_elses(root, scopes):
                continue
            stack.enter_context(held(root))
            require_changeable(root / STATE_FOLDER)
            states.append(StateFolder(root))
        yield History(scopes, states)
        for state in states:
            if state.is_changed or state.manifest.is_from_spare:
                state.save()


def _is_someone_elses(root: Path, scopes: list[Path]) -> bool:
    """A port of other files, in a higher folder that this user may not change, is no obstacle."""
    if os.access(root / STATE_FOLDER, os.W_OK) or any(map(root.is_relative_to, scopes)):
        return False
    history = History(scopes, [StateFolder(root)], quick=True)
    return not any(map(history.covers, (*history.found, *history.lost)))


def _restore(file: PortedFile, outcome: Outcome) -> bool:
    path, original = file.path, file.entry.original
    try:
        if original is None:
            path.unlink()
            if file.state.name_of(file.recorded_at.parent) in file.state.manifest.folders:
                with contextlib.suppress(OSError):  # the folder may have moved too
                    path.parent.rmdir()
        elif backup := next((name for name in file.backups if digest(name) == original.sha256), None):
            os.replace(backup, path)
            sync_folder(path.parent)
        else:
            outcome.problems.append(f"The backup of {path} is missing or damaged, so the ported file stays.")
            return False
    except OSError as error:
        kept = f" Its original is {file.backups[0]}." if file.backups else ""
        outcome.problems.append(f"{path} stays ported: {reason_of(error)}.{kept}")
        return False
    file.state.forget(file.entry)
    outcome.written.append(path)
    if original and path != file.recorded_at:
        outcome.notes.append(f"{file.recorded_at} had become {path}, and was restored there.")
    return True


def _settle(file: PortedFile, outcome: Outcome, discard: bool) -> None:
    """Deals with a ported file that is nowhere to be found."""
    path, entry = file.path, file.entry
    left = f"{path} was replaced or removed after the port, and is left so."
    if file.is_back():
        file.state.forget(entry)
    elif not real(path.parent).is_relative_to(file.state.root) and not discard:
        outcome.problems.append(f"{path} now lies behind a symbolic link, and was left alone.")
    elif not file.backups:
        if os.path.lexists(path) and path not in outcome.written and not entry.superseded:
            outcome.notes.append(left)
        file.state.forget(entry)
    elif not entry.superseded and not discard:
        entry.superseded = True
        outcome.problems.append(f"{left} Its old original is {file.backups[0]}.")


def _drop_unlisted_that_are_back(state: StateFolder) -> None:
    """The name doesn't tell the folder, so every file of that name must have the backup's bytes."""
    backups = state.unlisted_backups()
    files = [path for path in files_in(state.root) if not path.is_symlink()] if backups else []
    for backup in backups:
        name = backup.name.split("-", 2)[-1]
        if {digest(path) for path in files if path.name == name} == {digest(backup) or ""}:
            backup.unlink()


def _whole_states(history: History) -> list[StateFolder]:
    return [state for state in history.states if any(map(state.root.is_relative_to, history.scopes))]


def _superseded(history: History) -> list[PortedFile]:
    return [file for file in history.lost if history.covers(file) and file.backups]


def _superseded_backups(history: History) -> list[Path]:
    backups = [backup for file in _superseded(history) for backup in file.backups]
    return backups + [backup for state in _whole_states(history) for backup in state.set_aside_backups()]


def _discard(history: History, unlisted: bool) -> Iterator[str]:
    backups = _superseded_backups(history)
    if unlisted:
        backups += [backup for state in _whole_states(history) for backup in state.unlisted_backups()]
    if backups:
        amount, files = _amount(backups), _superseded(history)
        for backup in backups:
            backup.unlink()
        # An entry that no port has seen lost yet stays, since it tells the next port which GPUs lost code.
        for file in files:
            if unlisted or file.entry.superseded:
                file.state.forget(file.entry)
        yield f"Deleted {amount}."


def _amount(backups: Iterable[Path]) -> str:
    sizes = [backup.lstat().st_size for backup in backups]
    return f"{counted(len(sizes), 'backup')} ({sized(sum(sizes))})"
