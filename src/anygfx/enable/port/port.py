"""Decides whether a port may go ahead, which files it takes, and what the user must be told."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from anygfx._support.wording import counted
from anygfx.enable.port.check import Report
from anygfx.enable.port.inventory import Inventory
from anygfx.enable.port.packages import HOW_TO_PORT
from anygfx.enable.port.parts import Bundles, Change, CodeObjectFile, KpackFile, Part, Proofs
from anygfx.enable.port.proof import Proof
from anygfx.enable.port.rocblas import PROVED_VERSIONS, TensileLibrary
from anygfx.enable.port.verdicts import Agreement, FileVerdict, Verdict
from anygfx.targets.ids import TargetId, chips
from anygfx.targets.machine import OVERRIDE

_HIP_WITH_CACHE_BUG = 6


class Job(NamedTuple):
    """What to change in one of the paths that the user named."""

    inventory: Inventory
    files: list[FileVerdict]
    """One for each part and GPU."""
    ported: list[FileVerdict]
    changes: list[Change]
    gpus: tuple[TargetId, ...]


@dataclass
class Outcome:
    written: list[Path] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """Why the program won't simply run now."""
    notes: list[str] = field(default_factory=list)


def refusals(report: Report, force: bool) -> Iterator[str]:
    """A program with half its libraries ported fails later and more obscurely, so it is all or nothing."""
    for inventory in report.inventories:
        if inventory.shape == "package":
            yield f"{inventory.given}: {HOW_TO_PORT}"
    for file in report.files:
        if file.damaged:
            yield f"{file.path} can't be read"
        elif file not in report.needed:
            continue
        elif file.verdict is Verdict.UNSUPPORTED:
            yield f"{file.path} can't be ported to {report.gpu}"
        elif file.agreement is Agreement.DISAGREES and not force:
            yield f"{file.path} could compute wrongly with no error; --force ports it all the same"
        elif file.verdict is Verdict.PARTIAL and not force:
            yield f"{file.path} has kernels that can't be ported; --force ports the others"
        elif file.crosses_families and not force:
            yield f"{file.path} has code only of another family ({file.donor}); --force takes it all the same"


def conflicts(reports: Sequence[Report]) -> Iterator[str]:
    """The files that could serve any one of the GPUs, but not all of them."""
    for files in zip(*(report.files for report in reports), strict=True):
        part = files[0].part
        if not isinstance(part, CodeObjectFile):
            continue
        labels: dict[TargetId, AbstractSet[str]] = {}  # what the file must hold for each GPU that loads it
        for report, file in zip(reports, files, strict=True):
            if file not in report.needed:
                continue
            if file.verdict is Verdict.NATIVE:
                labels[report.gpu] = file.targets
            elif file.proofs and part.is_replaced_by(proof := file.proofs[0][0]):
                labels[report.gpu] = {str(proof.relation.ported_id)}
        if len(set().union(*labels.values())) > 1:
            yield (
                f"{files[0].path} is a bare code object, which serves one chip, and no chip is in its "
                f"name: port it once for each of {chips(labels)}, into different folders"
            )


def jobs_for(*reports: Report, device_only: bool = False) -> list[Job]:
    """Takes one report on each GPU, all of the same inventories. A file gets one change for all the GPUs."""
    jobs, gpus = [], tuple(report.gpu for report in reports)
    for position, inventory in enumerate(reports[0].inventories):
        pairs = [(report, file) for report in reports for file in report.by_inventory[position]]
        names: dict[Part, dict[str, str]] = defaultdict(dict)
        ported = []
        for report, file in pairs:
            alias = None if device_only else file.alias
            if (file.proofs or alias) and file in report.needed:
                ported.append(file)
                names[file.part] |= {report.gpu.processor: alias} if alias else {}
        proofs = _merged(ported)
        changes = {
            change.path: change
            for part in names
            for change in part.changes(proofs.get(part, {}), names[part])
        }
        files = [file for _, file in pairs]
        jobs.append(Job(inventory, files, ported, list(changes.values()), gpus))
    return jobs


def _merged(files: list[FileVerdict]) -> dict[Part, Proofs]:
    """Two names of one chip, such as gfx90c and gfx90c:xnack-, may ask for the same code."""
    merged: dict[Part, dict[int, list[Proof]]] = {}
    for file in files:
        for index, proofs in file.proofs.items():
            unit = merged.setdefault(file.part, {}).setdefault(index, [])
            present = {proof.relation.ported_id for proof in unit}
            unit += [proof for proof in proofs if proof.relation.ported_id not in present]
    return dict(merged)


def count_writing_steps(jobs: list[Job], with_script: bool) -> int:
    """Besides the changes, a wheel is packed and a file that needs none is copied."""
    whole = [job for job in jobs if job.inventory.shape == "wheel" or not job.changes]
    script = 1 if with_script and any(job.inventory.shape == "folder" and job.changes for job in jobs) else 0
    return sum(change.steps + 1 for job in jobs for change in job.changes) + len(whole) + script


def shortfalls(report: Report, device_only: bool = False) -> Iterator[str]:
    """What stays broken after a port."""
    for file in report.needed:
        if wrong := sum(kernel.runs_wrongly for kernel in file.blocked):
            yield f"In {file.path}, {counted(wrong, 'kernel')} would run wrongly, and will stop with a trap."
        if misfits := sum(not kernel.runs_wrongly for kernel in file.blocked):
            yield f"In {file.path}, {counted(misfits, 'kernel')} will be refused in large workgroups."
        if file.agreement is Agreement.DISAGREES or (device_only and file.alias):
            yield f"In {file.path}, host and device code disagree on the chip, so results may be wrong."
        elif file.verdict is Verdict.PARTIAL and not file.blocked:
            yield f"{file.path} is not wholly ported."
    if report.has_unusable_build:
        yield f"The builds for some ROCm releases have no code for {report.gpu}, and can't be given any."


def cautions(report: Report, jobs: list[Job]) -> Iterator[str]:
    gpu = report.gpu.processor
    ported = [file for job in jobs for file in job.ported if file in report.needed]
    for file in ported:
        part = file.part
        if part.host and part.host.is_windows:
            this = "had one" if part.host.is_signed else "had none"
            yield f"A ported DLL loses its signature, so Windows may distrust it. {file.path} {this}."
        if file.crosses_families:
            yield f"{file.path} has {file.donor} code, of another family: check the program's results."
        if isinstance(part, CodeObjectFile) and str(file.donor) not in part.path.name:
            yield f"A bare code object serves one chip, so the ported {file.path} won't load on {file.donor}."
        if isinstance(part, TensileLibrary) and part.version not in PROVED_VERSIONS:
            version = "{}.{}".format(*part.version) if part.version else "of unknown version"
            yield f"This rocBLAS ({version}) is unproved: only ROCm 5.5, 6.4 and 7.2 have been run."
    if folder := report.unserved_gemm_folder:
        yield f"rocBLAS will abort at its first GEMM, as {folder} has nothing for {report.gpu}: name it too."
    for kind, why in (
        (TensileLibrary, "rocBLAS, but for its latest releases, loads one GPU's index for the whole process"),
        (KpackFile, "HIP loads one kpack archive for all the GPUs in a process"),
    ):
        if donor := next((file.donor for file in ported if isinstance(file.part, kind)), None):
            yield (
                f"{why}: a {gpu} and another kind of GPU, such as a {donor}, can't share one process. "
                "Give each its own, with HIP_VISIBLE_DEVICES."
            )
    packed = [file for file in ported if isinstance(file.part, Bundles) and file.part.is_compressed]
    if any(file.runtime is None or file.runtime.version[0] == _HIP_WITH_CACHE_BUG for file in packed):
        yield "Debian's ROCm 6.4 confuses compressed bundles in its cache: there, set AMD_COMGR_CACHE=0."
    for name in sorted(name for name in os.environ if name.startswith(OVERRIDE) and ported):
        yield f"{name} is set. The port needs no override: unset it."
