"""The ported copies of the system's files, in a folder of the user's, and the launcher that uses them."""

from __future__ import annotations

import os
import shlex
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from anygfx._support.errors import BadValue
from anygfx._support.wording import command_line
from anygfx.enable.fix import record
from anygfx.enable.fix.changes import Item, jobs_of
from anygfx.enable.fix.program import Program
from anygfx.enable.knowledge.hip_runtime import search_folders
from anygfx.enable.port import env_script
from anygfx.enable.port.check import Report
from anygfx.enable.port.inventory import Inventory
from anygfx.enable.port.kernel_folders import TENSILE_VARIABLE
from anygfx.enable.port.overlay import write_overlay
from anygfx.enable.port.parts import Step
from anygfx.enable.port.rocblas import TensileLibrary
from anygfx.targets.ids import TargetId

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
    gpus: Sequence[TargetId]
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
        return record.copies_stamp(self._sources, self.gpus, self._launcher_text())

    def write(self, staging: Path, report: Report, step: Step) -> None:
        """Fills `staging`, which then takes the folder's place."""
        staging.mkdir()
        for item in self.items:
            self._write_item(item, staging, report, step)
        if self.rocblas_to_build_for:
            step("GEMM kernels")
            _build_gemm_kernels(self.rocblas_to_build_for, self.gpus, (staging / _TENSILE).parent)

    def write_launcher(self, staging: Path) -> None:
        """This comes after any port in place, since the launcher holds the dates of files."""
        (staging / _LAUNCHER).write_bytes(os.fsencode(self._launcher_text()))
        (staging / _LAUNCHER).chmod(0o755)

    @property
    def _sources(self) -> list[Path]:
        """A Tensile folder's indexes stand for its hundreds of files."""
        sources = [self.rocblas_to_build_for] if self.rocblas_to_build_for else []
        for item in self.items:
            is_folder = isinstance(item.part, TensileLibrary)
            sources.append(item.changes[-1].like or item.part.path if is_folder else item.part.path)
        return sources

    def _write_item(self, item: Item, staging: Path, report: Report, step: Step) -> None:
        part, (job,) = item.part, jobs_of([item])
        if isinstance(part, TensileLibrary):
            inventory = Inventory(part.path, "folder", part.path, [part])
            write_overlay(report, [job._replace(inventory=inventory)], staging / _TENSILE, step)
            (staging / _TENSILE / env_script.NAME).unlink()
            return
        is_program = part.path == self.program.executable
        folder = staging / (_PROGRAMS if is_program else _LIBRARIES)
        inventory = Inventory(part.path, "file", part.path.parent, [part])
        write_overlay(report, [job._replace(inventory=inventory)], folder, step)
        names = {self.program.path.name} if is_program else self.program.files[part.path].names
        for name in names - {part.path.name}:
            (folder / name).symlink_to(part.path.name)

    def _launcher_text(self) -> str:
        gpus = [word for gpu in self.gpus for word in ("--gpu", gpu)]
        again = shlex.quote(command_line("anygfx", "fix", self.program.path, *gpus))
        checks = [command_line("unchanged", *pair) for pair in record.stamps(self._sources).items()]
        return _LAUNCHER_TEXT.format(again=again, lines="\n".join([*checks, *self._exports()]))

    def _exports(self) -> Iterator[str]:
        hosts = {item.part.path: item.part.host for item in self.items if item.part.host}
        if hosts:
            # A copy's $ORIGIN is this folder, where its neighbours are not.
            neighbours = [
                folder
                for path, host in hosts.items()
                if any("ORIGIN" in entry for entry in host.search_path)
                for folder in search_folders(path, host)
            ]
            folders = shlex.quote(":".join(map(str, dict.fromkeys([self.folder / _LIBRARIES, *neighbours]))))
            yield f'export LD_LIBRARY_PATH={folders}"${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"'
        # A copy of rocBLAS would look for its kernels beside itself.
        tensile = next(
            (folder for path, folder in self.program.tensile_folders.items() if path in hosts), None
        )
        if self.rocblas_to_build_for or len(hosts) < len(self.items):
            tensile = self.folder / _TENSILE
        if tensile:
            yield f"export {TENSILE_VARIABLE}={shlex.quote(str(tensile))}"


def _build_gemm_kernels(rocblas: Path, gpus: Sequence[TargetId], output: Path) -> None:
    """By the command, since the compiler and the virtual GPU lie in a layer above this one."""
    chips = ";".join(dict.fromkeys(gpu.processor for gpu in gpus))
    words = ["tensile", "create", "--architecture", chips, "--rocblas", str(rocblas), str(output)]
    done = subprocess.run(
        [sys.executable, "-m", "anygfx", *words], capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2].removeprefix("anygfx: ")
        raise BadValue(f"the GEMM kernels couldn't be built, so nothing was changed: {reason}")
