"""The record that a port in place keeps, from which `--undo` restores the originals.

docs/reference.md gives the format. It is stored twice, so that the loss of one copy loses nothing.
"""

from __future__ import annotations

import hashlib
import json
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from anygfx._support.errors import BadValue
from anygfx._support.files import open_regular

VERSION = 2
NAME, SPARE_NAME = "manifest.json", "spare-manifest.json"
BACKUP_PREFIX, PRIVATE_FOLDER = "original-", "private"

_BACKUP_NAME = re.compile(rf"({PRIVATE_FOLDER}/)?{BACKUP_PREFIX}[^/]+")
_DAMAGE = (ValueError, TypeError, KeyError, AttributeError, IndexError, RecursionError)


@dataclass(frozen=True)
class Content:
    sha256: str
    size: int
    modified_ns: int | None = None
    """It survives a rename, and so tells a file from its copies. Format 1 has none."""


@dataclass(frozen=True)
class Source:
    """The file that an added one was made from. Format 1 has only its name."""

    path: str
    sha256: str | None = None
    changed_ns: int | None = None


@dataclass(eq=False)
class Entry:
    path: str
    """From the folder that holds the state folder, as all paths here are."""
    original: Content | None
    """None for a file that was added."""
    backups: list[str] = field(default_factory=list)
    """The original's names in the state folder, the best first."""
    ported: list[Content] = field(default_factory=list)
    """Each version that a port has put there."""
    gpus: list[str] = field(default_factory=list)
    source: Source | None = None
    superseded: bool = False
    """Whether the user has been told that something else has replaced or removed the ported file."""

    @property
    def is_of_format_1(self) -> bool:
        return self.ported[-1].modified_ns is None


@dataclass
class Manifest:
    files: list[Entry] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    """Those that the port made."""
    is_from_spare: bool = False


class _Damaged(BadValue):
    pass


def load(state: Path) -> Manifest:
    """An empty one where there is no copy at all. Raises `BadValue` if no copy can be trusted."""
    damage = None
    for name in (NAME, SPARE_NAME):
        try:
            manifest = _read(state / name)
        except FileNotFoundError:
            continue
        except _Damaged as error:
            damage = damage or error
        else:
            manifest.is_from_spare = name == SPARE_NAME
            return manifest
    if damage:
        raise BadValue(f"{damage}; the originals are the other files beside it")
    return Manifest()


def encoded(manifest: Manifest) -> bytes:
    fields = {"files": [asdict(entry) for entry in manifest.files], "folders": manifest.folders}
    return json.dumps({"version": VERSION, "sha256": _checksum(fields), **fields}, indent=1).encode()


def _checksum(fields: dict[str, Any]) -> str:
    return hashlib.sha256(
        json.dumps([fields["files"], fields["folders"]], sort_keys=True).encode()
    ).hexdigest()


def _read(path: Path) -> Manifest:
    try:
        with open_regular(path) as file:
            fields = json.load(file)
        version = fields["version"]
        if version in (1, VERSION):
            manifest = _of_format_1(fields) if version == 1 else _of_format_2(fields)
            _check_names(manifest)
            return manifest
    except _DAMAGE as error:
        raise _Damaged(f"{path} is damaged ({error})") from error
    raise BadValue(f"{path} has version {version!r}; it needs another release of anygfx")


def _of_format_1(fields: dict[str, Any]) -> Manifest:
    manifest = Manifest(folders=list(fields["folders"]))
    for name, row in fields["files"].items():
        is_added = row["original"] is None
        digests = row["ported"] if is_added else [row["original"], *row["ported"]]
        versions = [
            Content(str(digest), int(size)) for digest, size in zip(digests, row["sizes"], strict=True)
        ]
        if is_added:
            source = row["made_from"] and Source(str(PurePosixPath(name).with_name(row["made_from"])))
            manifest.files.append(Entry(name, None, [], versions, source=source or None))
        else:
            manifest.files.append(Entry(name, versions[0], [row["backup"]], versions[1:]))
    return manifest


def _of_format_2(fields: dict[str, Any]) -> Manifest:
    if fields["sha256"] != _checksum(fields):
        raise ValueError("its checksum is wrong")
    entries = [
        Entry(
            row["path"],
            row["original"] and Content(**row["original"]),
            row["backups"],
            [Content(**version) for version in row["ported"]],
            row["gpus"],
            row["source"] and Source(**row["source"]),
            row["superseded"],
        )
        for row in fields["files"]
    ]
    return Manifest(entries, fields["folders"])


def _check_names(manifest: Manifest) -> None:
    backups = [name for entry in manifest.files for name in entry.backups]
    sources = [entry.source.path for entry in manifest.files if entry.source]
    for name in (*(entry.path for entry in manifest.files), *manifest.folders, *backups, *sources):
        if Path(name).anchor or ".." in Path(name).parts or "\0" in name or not Path(name).name:
            raise ValueError(f"{name!r} lies outside the ported folder")
    for name in backups:
        if not _BACKUP_NAME.fullmatch(name):
            raise ValueError(f"{name!r} is no backup's name")
    if not all(entry.ported for entry in manifest.files):
        raise ValueError("a file has no ported version")
