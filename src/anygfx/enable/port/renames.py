"""A series of renames that is taken back if one of them fails."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from anygfx._support.files import naming, sync_folder


class Rename(NamedTuple):
    staged: Path | None
    """None removes the file."""
    place: Path
    aside: Path
    """A free name on the same file system, under which the file that was there waits until the end."""


def rename_all(stages: Sequence[Sequence[Rename]]) -> None:
    """Each stage reaches the disk before the next begins."""
    reversals: list[Callable[[], object]] = []
    try:
        for stage in stages:
            for rename in stage:
                with naming(rename.place):
                    _rename(rename, reversals)
            for folder in {rename.place.parent for rename in stage}:
                sync_folder(folder)
    except OSError:
        # If one can't be reversed, the earlier ones must stay, since they hold its backup and its record.
        with contextlib.suppress(OSError):
            for reverse in reversed(reversals):
                reverse()
        raise


def _rename(rename: Rename, reversals: list[Callable[[], object]]) -> None:
    staged, place, aside = rename
    for folder in reversed(place.parents):
        if not folder.exists():
            folder.mkdir()
            reversals.append(folder.rmdir)
    was_there = os.path.lexists(place)
    if staged is None:
        os.replace(place, aside)
    else:
        with contextlib.suppress(OSError):  # with no hard links, this rename can't be reversed
            if was_there:
                os.link(place, aside)
        os.replace(staged, place)
    reversals.append(functools.partial(os.replace, aside, place) if was_there else place.unlink)
