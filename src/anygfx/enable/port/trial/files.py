"""The ported files in a trial: how a run is made to use them, and whether it did."""

from __future__ import annotations

import itertools
import os
import shlex
import shutil
import zipfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from anygfx._support.files import real
from anygfx.binary.elf import Elf
from anygfx.binary.host import HostFile
from anygfx.enable.port import env_script
from anygfx.enable.port.check import Report
from anygfx.enable.port.disk import require_room
from anygfx.enable.port.parts import Change
from anygfx.enable.port.port import Job
from anygfx.enable.port.recognition import recognise
from anygfx.enable.port.rocblas import TensileLibrary
from anygfx.enable.port.verdicts import FileVerdict
from anygfx.prove.driver.trace import Trace

_LIBRARY_PATH = "LD_LIBRARY_PATH"


class Invocation(NamedTuple):
    command: list[str]
    environment: dict[str, str]

    def setting(self, variable: str, value: str) -> Invocation:
        return Invocation(self.command, self.environment | {variable: value})

    def searching(self, variable: str, folders: Sequence[object]) -> Invocation:
        """With these folders first on a search path."""
        entries = filter(None, [*map(str, folders), self.environment.get(variable)])
        return self.setting(variable, ":".join(entries)) if folders else self


class PortedFile(NamedTuple):
    path: Path
    source: Path
    """What the run on the donor loads in its place. After a port in place, that may be the same path."""
    verdict: FileVerdict

    @property
    def is_tensiles(self) -> bool:
        return isinstance(self.verdict.part, TensileLibrary)


@dataclass
class Port:
    """One GPU's share of a port, new or earlier."""

    invocation: Invocation
    gpu: str
    donor: str
    files: list[PortedFile]
    notes: list[str]
    _kernels: dict[Path, _Kernels] = field(default_factory=dict)

    def loaded(self, trace: Trace) -> list[PortedFile]:
        return [file for file in self.files if file.path in trace.files or file.path in trace.other_files]

    def has_sources_in(self, trace: Trace) -> bool:
        return any(file.source in trace.files or file.source in trace.other_files for file in self.files)

    def bypassed(self, trace: Trace) -> list[PortedFile]:
        """Those whose originals were loaded instead."""
        seen = trace.files or trace.other_files
        files = [file for file in self.files if not file.is_tensiles]
        return [file for file in files if file.source in seen and file.path not in seen]

    def was_exercised(self, trace: Trace) -> bool:
        """Whether a kernel of a ported file ran."""
        symbols = {launch.shape.symbol for launch in trace.launches}
        files = sorted(self.loaded(trace), key=lambda file: file.path.stat().st_size)
        return any(self._kernels_of(file).has_any(symbols) for file in files)

    def binding(self, trace: Trace, symbols: set[str]) -> set[str]:
        """The kernels that the host must launch as on the donor. rocBLAS keeps the real GPU's name."""
        files = [
            file for file in self.loaded(trace) if not (file.is_tensiles or file.verdict.part.is_rocblas)
        ]
        files = [file for file in files if file.verdict.any_donor == self.donor]
        return {symbol for symbol in symbols for file in files if self._kernels_of(file).has_any({symbol})}

    def _kernels_of(self, file: PortedFile) -> _Kernels:
        return self._kernels.setdefault(
            file.path, _Kernels(_symbols_in(file.path, (self.gpu, file.verdict.any_donor)))
        )


class _Kernels:
    """A file's kernels, read only as far as the questions take, since it may hold a gigabyte of them."""

    def __init__(self, units: Iterator[set[str]]) -> None:
        self._units = units
        self._seen: set[str] = set()

    def has_any(self, symbols: set[str]) -> bool:
        while self._seen.isdisjoint(symbols):
            if (more := next(self._units, None)) is None:
                return False
            self._seen |= more
        return True


def _symbols_in(path: Path, chips: Collection[str | None]) -> Iterator[set[str]]:
    for codes in recognise(path).units():
        code = next((code for code in codes if code.target.processor in chips), None)
        for data in code.objects() if code else ():
            yield {symbol.name.removesuffix(".kd") for symbol in Elf(data).symbols()}


def unpacked(wheel: Path, folder: Path) -> Path:
    """A wheel is tried from a folder on PYTHONPATH, so that nothing is installed."""
    with zipfile.ZipFile(wheel) as archive:
        require_room(folder.parent, sum(member.file_size for member in archive.infolist()))
        archive.extractall(folder)
    return folder


class Written:
    """Where the files of a port now lie."""

    def __init__(
        self,
        jobs: list[Job],
        output: Path | None,
        written: Sequence[Path],
        wheels: dict[Path, Path],
        scratch: Path,
    ) -> None:
        """`wheels` has the folder into which each original wheel was unpacked."""
        self._jobs, self._output, self._written = jobs, output and real(output), set(written)
        self._scratch, self._original_wheels, self._wheels = scratch, wheels, dict(wheels)
        self._single_files = {file for job in jobs if job.inventory.shape == "file" for file in job.ported}
        for number, job in enumerate(jobs):
            given = job.inventory.given
            if given in wheels and job.changes:
                wheel = output / given.name if output else given
                self._wheels[given] = unpacked(wheel, scratch / f"ported-{number}")

    def port_for(self, report: Report, donor: str, original: Invocation) -> Port:
        files = [file for job in self._jobs for file in self._files(job, report)]
        invocation = original.searching("PYTHONPATH", list(self._wheels.values()))
        if self._output and (script := self._output / env_script.NAME) in self._written:
            invocation = _sourcing(script, invocation)
        notes = []
        for file in files:
            host = file.verdict.part.host
            if host and file.path != file.source and file.verdict in self._single_files:
                invocation = self._with_library(file, host, invocation)
                if not host.is_program:
                    name = host.soname or file.path.name
                    notes.append(
                        f"The ported {name} came first on {_LIBRARY_PATH}, as it must for your program."
                    )
        copies = {
            file.source: file.path for file in files if file.source != file.path and not file.is_tensiles
        }
        command = _with_copies(original, copies)
        return Port(Invocation(command, invocation.environment), report.gpu.processor, donor, files, notes)

    def _files(self, job: Job, report: Report) -> Iterator[PortedFile]:
        def names_gpu(path: Path) -> bool:
            return report.gpu.processor in path.name + path.parent.name

        for verdict in (verdict for verdict in job.files if verdict in report.needed):
            part = verdict.part
            sources = set(part.files) if isinstance(part, TensileLibrary) else {part.path}
            if verdict in job.ported:
                for change in job.changes:
                    if change.like in sources and (change.path == change.like or names_gpu(change.path)):
                        source = self._within(self._original_wheels, job, change.like)
                        yield PortedFile(self._place(job, change), source, verdict)
            elif verdict.any_donor:  # it runs the donor's code as it is
                for path in sorted(path for path in sources if path == part.path or names_gpu(path)):
                    source = self._within(self._original_wheels, job, path)
                    yield PortedFile(self._within(self._wheels, job, path), source, verdict)

    def _place(self, job: Job, change: Change) -> Path:
        if self._output is None or job.inventory.given in self._wheels:
            return self._within(self._wheels, job, change.path)
        place = env_script.place(job, change.path, self._output)
        return place if place in self._written else self._output / job.inventory.given.name

    @staticmethod
    def _within(wheels: dict[Path, Path], job: Job, path: Path) -> Path:
        folder = wheels.get(job.inventory.given)
        return folder / path.relative_to(job.inventory.root) if folder else real(path)

    def _with_library(self, file: PortedFile, host: HostFile, invocation: Invocation) -> Invocation:
        """A single file comes with no env.sh. The loader asks for a library by its soname."""
        folders = []
        if not host.is_program:
            link = self._scratch / "libraries" / Path(host.soname or file.path.name).name
            link.parent.mkdir(exist_ok=True)
            if not link.is_symlink():
                link.symlink_to(file.path)
            folders.append(link.parent)
        neighbours = env_script.neighbours(file.source, host)
        entries = [*folders, invocation.environment.get(_LIBRARY_PATH), *filter(Path.is_dir, neighbours)]
        joined = ":".join(map(str, filter(None, entries)))
        return invocation.setting(_LIBRARY_PATH, joined) if joined else invocation


def _sourcing(script: Path, invocation: Invocation) -> Invocation:
    """The script is read and not run, since a trial executes nothing but the user's command."""
    words = shlex.split(os.fsdecode(script.read_bytes()), comments=True)
    for word, assignment in itertools.pairwise(words):
        name, _, value = assignment.partition("=")
        if word == "export" and value.endswith(rest := f"${{{name}:+:${name}}}"):
            invocation = invocation.searching(name, [value.removesuffix(rest)])
        elif word == "export":
            invocation = invocation.setting(name, value)
    return invocation


def _with_copies(original: Invocation, copies: dict[Path, Path]) -> list[str]:
    """The command, with the copy in place of each word or `--option=value` that names a ported file."""

    def replaced(word: str) -> str:
        option, equals, value = word.partition("=")
        if copy := copies.get(real(Path(word))):
            return str(copy)
        return f"{option}={copies[real(Path(value))]}" if equals and real(Path(value)) in copies else word

    program, *arguments = original.command
    found = shutil.which(program, path=original.environment.get("PATH")) or program
    return [str(copies.get(real(Path(found)), program)), *map(replaced, arguments)]
