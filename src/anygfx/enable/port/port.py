"""Decides whether a port may go ahead, which files it takes, and what the user must be told."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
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
from anygfx.enable.port.verdicts import Agreement, Judgement, Verdict
from anygfx.targets.ids import TargetId, chips
from anygfx.targets.machine import OVERRIDE

_HIP_WITH_CACHE_BUG = 6


class Job(NamedTuple):
    """What to change in one of the paths that the user named."""

    inventory: Inventory
    judgements: list[Judgement]
    """One for each part and GPU."""
    ported: list[Judgement]
    changes: list[Change]
    gpus: tuple[TargetId, ...] = ()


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
    for each in report.files:
        if each.damaged:
            yield f"{each.path} can't be read"
        elif each not in report.needed:
            continue
        elif each.verdict is Verdict.UNSUPPORTED:
            yield f"{each.path} can't be ported to {report.gpu}"
        elif each.agreement is Agreement.DISAGREES and not force:
            yield f"{each.path} could compute wrongly with no error; --force ports it all the same"
        elif each.verdict is Verdict.PARTIAL and not force:
            yield f"{each.path} has kernels that can't be ported; --force ports the others"
        elif each.crosses_families and not force:
            yield f"{each.path} has code only of another family ({each.donor}); --force takes it all the same"


def conflicts(reports: Sequence[Report]) -> Iterator[str]:
    """The files that could serve any one of the GPUs, but not all of them."""
    for judgements in zip(*(report.files for report in reports), strict=True):
        part = judgements[0].part
        if not isinstance(part, CodeObjectFile):
            continue
        labels: dict[TargetId, set[str]] = {}  # what the file must hold for each GPU that loads it
        for report, judgement in zip(reports, judgements, strict=True):
            if judgement not in report.needed:
                continue
            if judgement.verdict is Verdict.NATIVE:
                labels[report.gpu] = judgement.targets
            elif judgement.proofs and part.is_replaced_by(proof := judgement.proofs[0][0]):
                labels[report.gpu] = {str(proof.relation.ported_id)}
        if len(set().union(*labels.values())) > 1:
            yield (
                f"{judgements[0].path} is a bare code object, which serves one chip, and no chip is in its "
                f"name: port it once for each of {chips(labels)}, into different folders"
            )


def jobs_for(*reports: Report, device_only: bool = False) -> list[Job]:
    """Takes one report on each GPU, all of the same inventories. A file gets one change for all the GPUs."""
    jobs, gpus = [], tuple(report.gpu for report in reports)
    for position, inventory in enumerate(reports[0].inventories):
        judged = [(report, judgement) for report in reports for judgement in report.judgements[position]]
        names: dict[Part, dict[str, str]] = defaultdict(dict)
        ported = []
        for report, judgement in judged:
            alias = None if device_only else judgement.alias
            if (judgement.proofs or alias) and judgement in report.needed:
                ported.append(judgement)
                names[judgement.part] |= {report.gpu.processor: alias} if alias else {}
        proofs = _merged(ported)
        changes = {
            change.path: change
            for part in names
            for change in part.changes(proofs.get(part, {}), names[part])
        }
        judgements = [judgement for _, judgement in judged]
        jobs.append(Job(inventory, judgements, ported, list(changes.values()), gpus))
    return jobs


def _merged(judgements: list[Judgement]) -> dict[Part, Proofs]:
    """Two names of one chip, such as gfx90c and gfx90c:xnack-, may ask for the same code."""
    merged: dict[Part, dict[int, list[Proof]]] = {}
    for judgement in judgements:
        for index, proofs in judgement.proofs.items():
            unit = merged.setdefault(judgement.part, {}).setdefault(index, [])
            present = {proof.relation.ported_id for proof in unit}
            unit += [proof for proof in proofs if proof.relation.ported_id not in present]
    return dict(merged)


def count_writing_steps(jobs: list[Job], with_script: bool) -> int:
    """Besides the changes, a wheel is packed and a file that needs none is copied."""
    whole = [job for job in jobs if job.inventory.shape == "wheel" or not job.changes]
    script = with_script and any(job.inventory.shape == "folder" and job.changes for job in jobs)
    return sum(change.steps + 1 for job in jobs for change in job.changes) + len(whole) + script


def shortfalls(report: Report, device_only: bool = False) -> Iterator[str]:
    """What stays broken after a port."""
    for each in report.needed:
        if wrong := sum(kernel.runs_wrongly for kernel in each.blocked):
            yield f"In {each.path}, {counted(wrong, 'kernel')} would run wrongly, and will stop with a trap."
        if misfits := sum(not kernel.runs_wrongly for kernel in each.blocked):
            yield f"In {each.path}, {counted(misfits, 'kernel')} will be refused in large workgroups."
        if each.agreement is Agreement.DISAGREES or (device_only and each.alias):
            yield f"In {each.path}, host and device code disagree on the chip, so results may be wrong."
        elif each.verdict is Verdict.PARTIAL and not each.blocked:
            yield f"{each.path} is not wholly ported."
    if folder := report.unserved_gemm_folder:
        yield f"rocBLAS will abort at its first GEMM, as {folder} has nothing for {report.gpu}: name it too."
    if report.has_unusable_build:
        yield f"The builds for some ROCm releases have no code for {report.gpu}, and can't be given any."


def cautions(report: Report, jobs: list[Job]) -> Iterator[str]:
    gpu = report.gpu.processor
    ported = [each for job in jobs for each in job.ported if each in report.needed]
    for each in ported:
        part = each.part
        if part.host and part.host.is_windows:
            this = "had one" if part.host.is_signed else "had none"
            yield f"A ported DLL loses its signature, so Windows may distrust it. {each.path} {this}."
        if each.crosses_families:
            yield f"{each.path} has {each.donor} code, of another family: check the program's results."
        if isinstance(part, CodeObjectFile) and str(each.donor) not in part.path.name:
            yield f"A bare code object serves one chip, so the ported {each.path} won't load on {each.donor}."
        if isinstance(part, TensileLibrary) and part.version not in PROVED_VERSIONS:
            version = "{}.{}".format(*part.version) if part.version else "of unknown version"
            yield f"This rocBLAS ({version}) is unproved: only ROCm 5.5, 6.4 and 7.2 have been run."
    for kind, why in (
        (TensileLibrary, "rocBLAS, but for its latest releases, loads one GPU's index for the whole process"),
        (KpackFile, "HIP loads one kpack archive for all the GPUs in a process"),
    ):
        if donor := next((each.donor for each in ported if isinstance(each.part, kind)), None):
            yield (
                f"{why}: a {gpu} and another kind of GPU, such as a {donor}, can't share one process. "
                "Give each its own, with HIP_VISIBLE_DEVICES."
            )
    packed = [each for each in ported if isinstance(each.part, Bundles) and each.part.is_compressed]
    if any(each.runtime is None or each.runtime.version[0] == _HIP_WITH_CACHE_BUG for each in packed):
        yield "Debian's ROCm 6.4 confuses compressed bundles in its cache: there, set AMD_COMGR_CACHE=0."
    for name in sorted(name for name in os.environ if name.startswith(OVERRIDE) and ported):
        yield f"{name} is set. The port needs no override: unset it."
