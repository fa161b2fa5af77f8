"""The record that a port in place keeps, from which `--undo` restores the originals."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path, PureWindowsPath

from anygfx.errors import BadValue
from anygfx.files import open_regular, write

VERSION = 1
NAME = "manifest.json"


@dataclass
class Entry:
    original: str | None
    """The SHA-256 of the file that was replaced, or None for a file that was added."""
    backup: str | None
    """The original's name in the state folder."""
    made_from: str | None = None
    """The name of the file that an added one was made from."""
    ported: list[str] = field(default_factory=list)
    """The SHA-256 of each version that a port has put there."""
    sizes: list[int] = field(default_factory=list)
    """Their sizes, and the original's, for a quick look."""


@dataclass
class Manifest:
    files: dict[str, Entry] = field(default_factory=dict)
    """By path, from the folder that holds the state folder."""
    folders: list[str] = field(default_factory=list)
    """Those that the port made."""


def load(state: Path) -> Manifest:
    path = state / NAME
    try:
        with open_regular(path) as file:
            fields = json.load(file)
        if fields["version"] != VERSION:
            raise BadValue(f"{path} has version {fields['version']!r}; it needs another release of anygfx")
        manifest = Manifest({name: Entry(**row) for name, row in fields["files"].items()}, fields["folders"])
        backups = [entry.backup for entry in manifest.files.values() if entry.backup]
        for name in (*manifest.files, *manifest.folders, *backups):
            if PureWindowsPath(name).anchor or ".." in PureWindowsPath(name).parts:
                raise BadValue(f"{path} is damaged: {name!r} lies outside the ported folder")
    except FileNotFoundError:
        return Manifest()
    except BadValue:
        raise
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise BadValue(f"{path} is damaged ({error}); the originals are the other files beside it") from error
    return manifest


def save(state: Path, manifest: Manifest) -> None:
    write(state / NAME, json.dumps({"version": VERSION, **asdict(manifest)}, indent=1).encode())


def is_overtaken(state: Path) -> bool:
    """Whether something else has, by the look of the sizes, replaced a ported file."""
    try:
        files = load(state).files
        paths = {state.parent / name: entry for name, entry in files.items() if entry.original}
        return any(
            not path.exists() or path.stat().st_size not in entry.sizes for path, entry in paths.items()
        )
    except (BadValue, OSError):
        return False
