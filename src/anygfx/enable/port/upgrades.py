"""What an upgrade has done to earlier ports: which added files are out of date, and which GPUs lost code."""

from __future__ import annotations

import contextlib
import glob
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from anygfx._support.errors import BadValue
from anygfx.enable.port.disk import changed_ns, digest
from anygfx.enable.port.history import History, PortedFile, chip_named_by
from anygfx.enable.port.recognition import recognise
from anygfx.enable.port.rocblas import is_index_name
from anygfx.targets.ids import CHIP_IN_TEXT, TargetId, chip_order

_ELF_HEADER_BYTES = 64  # a port changes nothing else in a code object, unless it is forced


class Upgrade:
    def __init__(self, history: History) -> None:
        self._history = history
        self.stale = _stale(history)
        """The added files that no longer match their sources, or that are part of an incomplete set."""
        self.replaced = [file for file in history.lost if history.covers(file) and not file.entry.superseded]
        self.pushed_aside = [
            file
            for file in history.found
            if not file.is_added and file.path != file.recorded_at and history.covers(file)
            if os.path.isfile(file.recorded_at) and not os.path.islink(file.recorded_at)
        ]

    @property
    def overtaken(self) -> list[PortedFile]:
        """The files among those that the user named which no longer serve the GPUs that they did."""
        return [*filter(self._history.covers, self.stale), *self.replaced, *self.pushed_aside]

    def lapsed_gpus(self) -> list[str]:
        overtaken = self.overtaken
        gpus = {gpu for file in overtaken for gpu in file.entry.gpus}
        # Format 1 doesn't name the GPUs, so what is left of the port must tell.
        states = {file.state for file in overtaken if file.entry.is_of_format_1}
        for file in (*self._history.found, *self._history.lost):
            if file.state in states and file.entry.is_of_format_1 and self._history.covers(file):
                gpus |= gpus_shown_by(file)
        return sorted((gpu for gpu in gpus if TargetId.parse(gpu).has_row), key=chip_order)


def gpus_shown_by(file: PortedFile) -> set[str]:
    """What a ported file has gained, for an entry of format 1."""
    if file.is_added:
        return set(filter(None, [chip_named_by(file.path)]))
    with contextlib.suppress(BadValue, OSError):
        if file.found_at and file.backups:
            return _chips_in(file.found_at) - _chips_in(file.backups[0])
    return set()


def _chips_in(path: Path) -> set[str]:
    return {code.target.processor for unit in recognise(path).units() for code in unit}


def _stale(history: History) -> list[PortedFile]:
    added = [file for file in history.found if file.is_added]
    groups = {file.group for file in history.lost if file.is_added and not os.path.lexists(file.path)}
    groups |= {file.group for file in added if not any(_is_source(path, file) for path in _sources(file))}
    while True:
        # One port's files may be the sources of another's.
        stale = [file for file in added if file.group in groups]
        paths = {file.path for file in stale}
        more = {file.group for file in added if paths and paths.intersection(_sources(file))}
        if more <= groups:
            return stale
        groups |= more


def _sources(file: PortedFile) -> Iterator[Path]:
    """The source may have moved along with the file, or have stayed behind."""
    if source := file.entry.source:
        recorded = file.state.root / source.path
        yield Path(os.path.normpath(file.path.parent / os.path.relpath(recorded, file.recorded_at.parent)))
        if file.path != file.recorded_at:
            yield recorded
        if source.sha256 is None and CHIP_IN_TEXT.fullmatch(file.path.parent.name):
            yield from file.path.parent.parent.glob(f"gfx*/{glob.escape(recorded.name)}")


def _is_source(path: Path, file: PortedFile) -> bool:
    source = file.entry.source
    try:
        if source is None or path == file.path or not path.is_file():
            return False
        if source.sha256:
            return changed_ns(path) == source.changed_ns or digest(path) == source.sha256
        # Format 1 has no digest of the source, so a source that is younger must hold the same code.
        if is_index_name(path.name) or changed_ns(path) < changed_ns(file.path):
            return True
        return _code_digests(file.path) <= _code_digests(path)
    except (BadValue, OSError):
        return False


def _code_digests(path: Path) -> set[bytes]:
    codes = (data for unit in recognise(path).units() for code in unit for data in code.objects())
    return {hashlib.sha256(code.part(_ELF_HEADER_BYTES).read()).digest() for code in codes}
