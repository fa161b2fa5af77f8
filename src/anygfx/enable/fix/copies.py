"""The ported copies of the system's files, in a folder of the user's, and the launcher that uses them."""

from __future__ import annotations

import hashlib
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from anygfx._support.errors import BadValue
from anygfx._support.wording import command_line
from anygfx._version import __version__
from anygfx.enable.fix.changes import Item, jobs_of
from anygfx.enable.fix.program import Program
from anygfx.enable.port import env_script
from anygfx.enable.port.check import Report, gpu_options
from anygfx.enable.port.inventory import Inventory
from anygfx.enable.port.overlay import write_overlay
from anygfx.enable.port.parts import Step
from anygfx.enable.port.rocblas import TensileLibrary

FOLDER = "copies"

_LAUNCHER, _LIBRARIES, _PROGRAMS, _TENSILE = "start", "lib", "bin", "rocblas/library"
_LAUNCHER_TEXT = """\
#!/bin/sh
# Written by anygfx fix; format 1. It starts a command with ported copies of the system's GPU libraries.
unchanged() {{
  [ "$(stat -Lc '%s %Y' "$1" 2>/dev/null)" = "$2" ] && return
  printf '%s\\n' "anygfx: $1 has changed since it was ported. Run this again:" {again} >&2
  exit 1
}}
{lines}
exec "$@"
"""


@dataclass(frozen=True)
class Copies:
    folder: Path
    program: Program
    reports: Sequence[Report]
    items: Sequence[Item]
    rocblas_to_build_for: Path | None
    """The library that gets GEMM kernels of anygfx's own."""

    @property
    def launcher(self) -> Path:
        return self.folder / _LAUNCHER

    @property
    def command(self) -> str:
        """What the launcher is to start."""
        executable = self.program.executable
        is_copied = executable and any(item.part.path == executable for item in self.items)
        return str(self.folder / _PROGRAMS / self.program.path.name) if is_copied else self.program.command

    @property
    def stamp(self) -> dict[str, str]:
        gpus = " ".join(str(report.gpu) for report in self.reports)
        launcher = hashlib.sha256(os.fsencode(self._launcher_text())).hexdigest()
        return self._stamps() | {"release": __version__, "gpus": gpus, "launcher": launcher}

    def write(self, staging: Path, step: Step) -> None:
        """Fills `staging`, which then takes the folder's place."""
        staging.mkdir()
        for item in self.items:
            self._write_item(item, staging, step)
        if self.rocblas_to_build_for:
            step("GEMM kernels")
            _build_gemm_kernels(self.rocblas_to_build_for, self.reports, (staging / _TENSILE).parent)

    def write_launcher(self, staging: Path) -> None:
        """This comes after any port in place, since the launcher holds the dates of files."""
        (staging / _LAUNCHER).write_bytes(os.fsencode(self._launcher_text()))
        (staging / _LAUNCHER).chmod(0o755)

    def _stamps(self) -> dict[str, str]:
        """Each source's size and time, in the form of `stat -c '%s %Y'`."""
        sources = [self.rocblas_to_build_for] if self.rocblas_to_build_for else []
        for item in self.items:
            # A Tensile folder's indexes stand for its hundreds of files.
            is_folder = isinstance(item.part, TensileLibrary)
            sources.append(item.changes[-1].like or item.part.path if is_folder else item.part.path)
        return {str(path): f"{path.stat().st_size} {int(path.stat().st_mtime)}" for path in sources}

    def _write_item(self, item: Item, staging: Path, step: Step) -> None:
        part, (job,) = item.part, jobs_of([item])
        if isinstance(part, TensileLibrary):
            inventory = Inventory(part.path, "folder", part.path, [part])
            write_overlay(self.reports, [job._replace(inventory=inventory)], staging / _TENSILE, step)
            (staging / _TENSILE / env_script.NAME).unlink()
            return
        is_program = part.path == self.program.executable
        folder = staging / (_PROGRAMS if is_program else _LIBRARIES)
        inventory = Inventory(part.path, "file", part.path.parent, [part])
        write_overlay(self.reports, [job._replace(inventory=inventory)], folder, step)
        names = {self.program.path.name} if is_program else self.program.files[part.path].names
        for name in names - {part.path.name}:
            (folder / name).symlink_to(part.path.name)

    def _launcher_text(self) -> str:
        again = shlex.quote(command_line("anygfx", "fix", self.program.path, *gpu_options(self.reports)))
        checks = [command_line("unchanged", *pair) for pair in self._stamps().items()]
        return _LAUNCHER_TEXT.format(again=again, lines="\n".join([*checks, *self._exports()]))

    def _exports(self) -> Iterator[str]:
        hosts = {item.part.path: item.part.host for item in self.items if item.part.host}
        neighbours = [folder for path, host in hosts.items() for folder in env_script.neighbours(path, host)]
        libraries = [self.folder / _LIBRARIES, *neighbours] if hosts else []
        # A copy of rocBLAS would look for its kernels beside itself.
        tensile = next(
            (folder for path, folder in self.program.tensile_folders.items() if path in hosts), None
        )
        if self.rocblas_to_build_for or len(hosts) < len(self.items):
            tensile = self.folder / _TENSILE
        return env_script.exports(libraries, (), tensile)


def _build_gemm_kernels(rocblas: Path, reports: Sequence[Report], output: Path) -> None:
    """By the command, since the compiler and the virtual GPU lie in a layer above this one."""
    chips = ";".join(dict.fromkeys(report.gpu.processor for report in reports))
    words = ["tensile", "create", "--architecture", chips, "--rocblas", str(rocblas), str(output)]
    done = subprocess.run(
        [sys.executable, "-m", "anygfx", *words], capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2].removeprefix("anygfx: ")
        raise BadValue(f"the GEMM kernels couldn't be built, so nothing was changed: {reason}")
