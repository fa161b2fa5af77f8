"""`env.sh`, which points a program at a port in another folder, and the cases in which it can't."""

from __future__ import annotations

import itertools
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from anygfx._support.errors import BadValue
from anygfx._support.wording import command_line
from anygfx.binary.host import HostFile
from anygfx.binary.region import Region
from anygfx.enable.knowledge.hip_runtime import search_folders
from anygfx.enable.port.check import Report, worst_of
from anygfx.enable.port.port import Job
from anygfx.enable.port.recognition import host_at
from anygfx.enable.port.rocblas import TENSILE_VARIABLE, TensileLibrary
from anygfx.enable.port.verdicts import FileVerdict

NAME = "env.sh"

_FIRST_LINE = "# Written by anygfx port; format 1."
_WHOLE_SHELL = "affects every ROCm program that is started from this shell"
_SPECIAL_TO_THE_LOADER = re.compile(r"[:;]|\$\{?(ORIGIN|LIB|PLATFORM)\b")
_MOST_NEIGHBOURS = 200


def place(job: Job, path: Path, output: Path) -> Path:
    """Where a file's port goes in the output folder."""
    roots = (job.inventory.root, *(file.part.path for file in job.ported), path.parent)
    return output / path.relative_to(next(root for root in roots if root in path.parents or root == path))


def refuse_unusable(output: Path, remedy: str) -> None:
    if os.name != "nt" and (special := _SPECIAL_TO_THE_LOADER.search(str(output))):
        raise BadValue(f"LD_LIBRARY_PATH can't hold a path with {special[0]!r} in it: {remedy}")
    script = output / NAME
    if script.exists() and not Region.of(script)[:64].startswith(_FIRST_LINE.partition(";")[0].encode()):
        raise BadValue(f"{script} exists and wasn't written by anygfx: move it, or {remedy}")


def text(jobs: list[Job], output: Path) -> str:
    libraries: list[Path] = []
    programs: list[Path] = []
    originals: list[Path] = []
    for job, file in _ported(jobs):
        if host := file.part.host:
            (programs if host.is_program else libraries).append(place(job, file.part.path, output).parent)
            originals += filter(Path.is_dir, neighbours(file.part.path, host))
    warning = f"anygfx: this port to {', '.join(map(str, jobs[0].gpus))} {_WHOLE_SHELL}."
    lines = [_FIRST_LINE, f"# Source it, and then start the program. It {_WHOLE_SHELL}."]
    lines += exports(libraries + originals, programs, _tensile_folder(jobs, output))
    return "\n".join([*lines, f"echo {shlex.quote(warning)} >&2", ""])


def neighbours(original: Path, host: HostFile) -> list[Path]:
    """The folders that a copy no longer searches, since its $ORIGIN is the output folder."""
    return search_folders(original, host) if any("ORIGIN" in entry for entry in host.search_path) else []


def exports(libraries: Sequence[Path], programs: Sequence[Path], tensile: Path | None) -> Iterator[str]:
    """The shell's lines that put these folders first."""
    for variable, folders in (("LD_LIBRARY_PATH", libraries), ("PATH", programs)):
        if folders:
            joined = shlex.quote(":".join(map(str, dict.fromkeys(folders))))
            yield f'export {variable}={joined}"${{{variable}:+:${variable}}}"'
    if tensile:
        yield f"export {TENSILE_VARIABLE}={shlex.quote(str(tensile))}"


def usage(jobs: list[Job], output: Path) -> Iterator[str]:
    yield f"Run `{command_line('.', output / NAME)}` and start the program. That {_WHOLE_SHELL}."
    for job, file in _ported(jobs):
        if file.part.host and file.part.host.is_program:
            yield f"Start the ported program, {place(job, file.part.path, output)}, not the original."


def why_ignored(reports: Sequence[Report], jobs: list[Job]) -> list[str]:
    report = worst_of(reports)
    reasons = list(dict.fromkeys(_reasons(report, jobs)))
    if not reasons:
        return []
    lines = [f"{NAME} will be ignored: {reason}." for reason in reasons]
    return [*lines, f"Port in place instead: {report.port_command(in_place=True, among=reports)}"]


def _reasons(report: Report, jobs: list[Job]) -> Iterator[str]:
    program = report.program
    if program and program.loads_own_copy:
        yield f"{program.name} loads its own copies of the libraries"
        return
    if sum(isinstance(file.part, TensileLibrary) for _, file in _ported(jobs)) > 1:
        yield f"{TENSILE_VARIABLE} can name only one of these Tensile folders"
    for job, file in _ported(jobs):
        host, path = file.part.host, file.part.path
        if isinstance(file.part, TensileLibrary) or (host and host.is_program and not host.is_windows):
            continue
        if host and host.is_windows:
            yield "Windows looks for a DLL in the program's own folder first"
        elif host is None or _is_plugin(report, job, path, host):
            yield f"{file.path} is loaded by its path"
        elif user := _pinned_by(job, path, host):
            yield f"{job.inventory.shown(user)} has an RPATH, which the loader tries before LD_LIBRARY_PATH"


def _is_plugin(report: Report, job: Job, path: Path, host: HostFile) -> bool:
    if any((folder / "__init__.py").exists() for folder in path.parents[:2]) or ".cpython-" in path.name:
        return True
    pattern = report.program and report.program.plugin
    linked = any(host.soname in other.needed for other in job.inventory.hosts.values())
    return bool(pattern and re.search(pattern, path.name) and not linked)


def _pinned_by(job: Job, library: Path, host: HostFile) -> Path | None:
    ported = {file.part.path for file in job.ported}
    programs = itertools.islice(job.inventory.root.parent.glob("bin/*"), _MOST_NEIGHBOURS)
    hosts = job.inventory.hosts | {path: program for path in programs if (program := host_at(path))}
    # A program's RPATH also serves the libraries that it loads.
    needed_by_any = {name for host in job.inventory.hosts.values() for name in host.needed}
    names = {host.soname, library.name}
    for path, user in hosts.items():
        if user.search_path_wins and (
            names & set(user.needed) or (user.is_program and names & needed_by_any)
        ):
            moves_along = path in ported and all("ORIGIN" in entry for entry in user.search_path)
            if library.parent in search_folders(path, user) and not moves_along:
                return path
    return None


def _tensile_folder(jobs: list[Job], output: Path) -> Path | None:
    for job, file in _ported(jobs):
        if isinstance(file.part, TensileLibrary):
            return place(job, file.part.path, output)
    # A copy of rocBLAS would look for its kernels beside itself.
    if any(file.part.is_rocblas for _, file in _ported(jobs)):
        needed = (file.part for job in jobs for file in job.files if not file.optional)
        return next((part.path for part in needed if isinstance(part, TensileLibrary)), None)
    return None


def _ported(jobs: list[Job]) -> Iterator[tuple[Job, FileVerdict]]:
    """Each ported part once, however many GPUs it gains."""
    for job in jobs:
        for file in {file.part: file for file in job.ported}.values():
            yield job, file
