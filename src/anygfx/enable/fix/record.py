"""What `fix` has done for one program. It is saved before any change, so that `--undo` knows of them all."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path

from anygfx._support import files
from anygfx._support.errors import BadValue
from anygfx.enable.knowledge.hip_runtime import matching

VERSION = 1
NAME = "record.json"
VARIABLE = "ANYGFX_FIX_DIR"

_LONGEST_LABEL = 40
_KERNEL_FIELDS = ("file", "name", "reason", "gpu", "fails")


@dataclass
class Record:
    names: list[str] = field(default_factory=list)
    """The paths by which the program was named."""
    in_place: list[str] = field(default_factory=list)
    """The files and Tensile folders that were ported where they are."""
    blocked_kernels: list[dict[str, str]] = field(default_factory=list)
    """A ported file no longer shows which of its kernels couldn't be ported."""
    copies: dict[str, str] = field(default_factory=dict)
    """What the files beside this record were made from and for, to tell when they are stale."""


def fixes_folder() -> Path:
    folder = files.user_folder(VARIABLE, "data")
    if folder is None:
        raise BadValue(f"there is no home folder in which to record the fix: set {VARIABLE}")
    return files.real(folder if os.environ.get(VARIABLE) else folder / "fixes")


def folder_for(identity: Path) -> Path:
    label = re.sub(r"[^\w.-]", "_", identity.name, flags=re.ASCII).lstrip(".")[:_LONGEST_LABEL]
    return fixes_folder() / f"{label}-{hashlib.sha256(os.fsencode(identity)).hexdigest()[:8]}"


def folders_naming(path: Path) -> list[Path]:
    """For a program that has since been removed, or whose link now leads to another release."""
    quoted = json.dumps(str(path)).encode()
    records = [file for file in sorted(matching(fixes_folder(), f"*/{NAME}")) if quoted in file.read_bytes()]
    return [file.parent for file in records if str(path) in load(file.parent).names]


def load(folder: Path) -> Record:
    path = folder / NAME
    try:
        with files.open_regular(path) as file:
            fields = json.load(file)
        version = fields.pop("version")
        if version != VERSION:
            raise BadValue(f"{path} has version {version!r}; it needs another release of anygfx")
        record = Record(**fields)
        kernels = [kernel[key] for kernel in record.blocked_kernels for key in _KERNEL_FIELDS]
        texts = [*record.names, *record.in_place, *record.copies.values(), *kernels]
        if not all(isinstance(text, str) for text in texts) or isinstance(record.in_place, str):
            raise TypeError("a field has the wrong type")
    except FileNotFoundError:
        return Record()
    except BadValue:
        raise
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise BadValue(
            f"{path} is damaged ({error}). Delete it; `anygfx port FOLDER --undo` works without it"
        ) from error
    return record


def save(folder: Path, record: Record) -> None:
    files.write(folder / NAME, json.dumps({"version": VERSION, **asdict(record)}, indent=1).encode())


@contextlib.contextmanager
def held(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(files.locked(folder, wait=False))
        except BlockingIOError as error:
            raise BadValue("another anygfx is fixing this program; wait for it to end") from error
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                folder.rmdir()  # which succeeds only if nothing is left in it
