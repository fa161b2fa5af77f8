"""Tuned choices, kept for each kind of GPU and each problem.

Each is a small JSON file that lands by one rename, so processes need no lock, and folders merge by copying.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import warnings
from pathlib import Path
from typing import NamedTuple

from anygfx.errors import AnygfxWarning
from anygfx.runtime.backend import Chip

FORMAT_VERSION = 1
GPU_NAME = re.compile(r"\w+-\d+cu-wave\d+")
_LONGEST_ENTRY = 1 << 16


class Entry(NamedTuple):
    choice: str
    method: str  # "timed" on a real GPU, or "counted" on a virtual one
    cost: float  # seconds, or wave-instructions


_unsaved: dict[Path, Entry] = {}  # what a folder refused, for the rest of this process


def folder() -> Path:
    if chosen := os.environ.get("ANYGFX_TUNING_DIR"):
        return Path(chosen).expanduser().absolute()
    try:
        import platformdirs
    except ImportError:  # a bare checkout, on a machine where nothing can be installed
        return Path.home() / ".local" / "share" / "anygfx" / "tuning"
    return platformdirs.user_data_path("anygfx", appauthor=False) / "tuning"


def gpu_name(chip: Chip) -> str:
    return f"{chip.target or f'sm_{chip.compute_capability}'}-{chip.compute_units}cu-wave{chip.wave_size}"


def _path(store: Path, gpu: str, problem: str) -> Path:
    return store / gpu / f"{hashlib.sha256(problem.encode()).hexdigest()[:32]}.v{FORMAT_VERSION}.json"


def load(chip: Chip, problem: str) -> Entry | None:
    return _read(_path(folder(), gpu_name(chip), problem), problem)


def _read(path: Path, problem: str) -> Entry | None:
    if path in _unsaved:
        return _unsaved[path]
    try:
        with path.open("rb") as file:
            fields = json.loads(file.read(_LONGEST_ENTRY))
        entry = Entry(fields["choice"], fields["method"], float(fields["cost"]))
        if (
            fields["problem"] == problem
            and isinstance(entry.choice, str)
            and entry.method in ("timed", "counted")
        ):
            return entry
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        _warn(f"cannot read the tuned choice in {path}: {error.strerror}")
        return None
    except (ValueError, TypeError, KeyError, RecursionError):
        pass
    aside = path.with_name(f"{path.name}.damaged-{os.urandom(4).hex()}")
    try:
        path.rename(aside)
        _warn(f"a tuned choice is damaged, and has been set aside as {aside}")
    except OSError:
        _warn(f"the tuned choice in {path} is damaged, and is not used")
    return None


def save(chip: Chip, problem: str, entry: Entry) -> None:
    save_in(folder(), gpu_name(chip), problem, entry)


def save_in(store: Path, gpu: str, problem: str, entry: Entry) -> None:
    """A counted choice never replaces a timed one."""
    path = _path(store, gpu, problem)
    old = _read(path, problem)
    if old and (old.method, entry.method) == ("timed", "counted"):
        return
    partial = path.with_name(f"{os.urandom(8).hex()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        fields = {"format_version": FORMAT_VERSION, "problem": problem, **entry._asdict()}
        partial.write_text(json.dumps(fields, indent=2) + "\n")
        partial.replace(path)
    except OSError as error:
        with contextlib.suppress(OSError):
            partial.unlink()
        _unsaved[path] = entry
        _warn(f"cannot write to {store} ({error.strerror}), so choices won't last. Set ANYGFX_TUNING_DIR.")


def _warn(message: str) -> None:
    warnings.warn(message, AnygfxWarning, stacklevel=1)
