"""Tries a port on the user's own command: the original on a virtual donor, the port on a virtual target."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from anygfx._support import files
from anygfx.enable.port.check import Report
from anygfx.enable.port.parts import CodeObjectFile, Step
from anygfx.enable.port.porting import Plan
from anygfx.enable.port.trial.files import Invocation, Port, Written, unpacked
from anygfx.enable.port.trial.input import RepeatedInput
from anygfx.enable.port.trial.verdict import TrialResult, TrialVerdict, unfit_original, verdict_on
from anygfx.prove.driver import Options, Run, run_program
from anygfx.targets import TARGETS, Target
from anygfx.targets.ids import TargetId
from anygfx.targets.machine import OVERRIDE

# These choose among the machine's real GPUs.
_DEVICE_CHOICES = (
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "CUDA_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
)
# With one queue, the kernels of several streams run in the order of their launches.
_QUEUES = "GPU_MAX_HW_QUEUES"
# glibc then clears what malloc returns, so that padding is the same in every run.
_CLEARED_HEAP = "glibc.malloc.perturb=255:glibc.malloc.tcache_count=0"
_PATIENCE_FACTOR, _PATIENCE_SECONDS = 10, 60
_KEPT_TRIALS, _KEPT_SECONDS = 20, 24 * 3600


@dataclass(frozen=True)
class TrialRequest:
    command: list[str]
    timeout: float | None
    output: Path | None
    in_place: bool
    """With neither this nor `output`, the port is made in a temporary folder."""


class LoggedRun(NamedTuple):
    of: Literal["original", "port"]
    command: list[str]
    run: Run
    log: Path
    """The program's output."""


@dataclass
class Trial:
    """For one GPU."""

    report: Report
    donor: str | None
    verdict: TrialVerdict | None = None
    environment: dict[str, str] = field(default_factory=dict)
    runs: list[LoggedRun] = field(default_factory=list)
    loaded: list[Path] = field(default_factory=list)
    """The ported files that the port's run used."""

    @property
    def result(self) -> TrialResult | None:
        return self.verdict.result if self.verdict else None

    @property
    def originals(self) -> list[Run]:
        return [logged.run for logged in self.runs if logged.of == "original"]


@contextlib.contextmanager
def trials_of(plan: Plan, request: TrialRequest, step: Step) -> Iterator[Trials]:
    """Runs the originals, so the port is to be written within the block."""
    with files.scratch_folder() as scratch, open(scratch / "input", "w+b") as spool:
        trials = Trials(plan, request, step, RepeatedInput(0, spool), files.real(scratch))
        trials.run_originals()
        yield trials


class Trials:
    def __init__(
        self, plan: Plan, request: TrialRequest, step: Step, standard_input: RepeatedInput, scratch: Path
    ) -> None:
        self._plan, self._timeout, self._step = plan, request.timeout, step
        self._input, self._scratch = standard_input, scratch
        self._command, self._trials = request.command, [_trial_for(report) for report in plan.reports]
        wheels = [job.inventory.given for job in plan.jobs if job.inventory.shape == "wheel"]
        self._wheels = {
            wheel: unpacked(wheel, scratch / f"original-{number}") for number, wheel in enumerate(wheels)
        }

    def run_originals(self) -> None:
        for trial in (trial for trial in self._trials if trial.verdict is None):
            first = self._run_original(trial)
            if any(fault.kind == "deadlock" for fault in first.faults):  # its streams may wait for each other
                trial.runs.clear()
                del trial.environment[_QUEUES]
                first = self._run_original(trial)
            trial.verdict = unfit_original(first)
            if trial.verdict is None:
                self._run_original(trial)

    def run_ports(self, output: Path | None, written: Sequence[Path]) -> list[Trial]:
        places = Written(self._plan.jobs, output, written, self._wheels, self._scratch)
        for trial in (trial for trial in self._trials if trial.verdict is None):
            assert trial.donor is not None
            port = places.port_for(trial.report, trial.donor, Invocation(self._command, trial.environment))
            slowest = max(run.seconds for run in trial.originals)
            limit = self._timeout or round(_PATIENCE_FACTOR * slowest + _PATIENCE_SECONDS)
            run = self._run(trial, "port", port.invocation, trial.report.gpu.row, limit)
            trial.loaded = [file.path for file in port.loaded(run.trace)]
            trial.verdict = _verdict(trial, run, port)
            # Two runs in quick succession may have had the same time for a seed.
            if trial.verdict.result is TrialResult.DIFFERS and not _has_lost_donors_code(port):
                self._run_original(trial)
                trial.verdict = _verdict(trial, run, port)
        return self._trials

    def _run_original(self, trial: Trial) -> Run:
        assert trial.donor is not None
        invocation = Invocation(self._command, trial.environment)
        invocation = invocation.searching("PYTHONPATH", list(self._wheels.values()))
        donor = sized_like(TARGETS[trial.donor], trial.report.gpu.row)
        return self._run(trial, "original", invocation, donor, self._timeout)

    def _run(
        self,
        trial: Trial,
        of: Literal["original", "port"],
        invocation: Invocation,
        target: Target,
        limit: float | None,
    ) -> Run:
        log = self._log_folder / f"{trial.report.gpu}-{len(trial.runs) + 1}-{of}.log"
        self._step(
            f"running the {of}{' again' if of == 'original' and trial.runs else ''} on virtual {target}"
        )
        with open(log, "wb", buffering=0) as output, self._input.for_one_run() as standard_input:

            def say(message: str) -> None:
                output.write(f"anygfx: {message}\n".encode(errors="replace"))

            run = run_program(
                invocation.command,
                target,
                Options(timeout_seconds=limit, traced=True),
                environment=invocation.environment,
                stdin=standard_input,
                stdout=output,
                stderr=subprocess.STDOUT,
                say=say,
            )
        if run.interrupting_signal:
            signal.raise_signal(run.interrupting_signal)
        trial.runs.append(LoggedRun(of, invocation.command, run, log))
        return run

    @functools.cached_property
    def _log_folder(self) -> Path:
        """In the cache, which keeps the latest few."""
        prefix, cache = time.strftime("%Y%m%d-%H%M%S-"), files.user_folder("ANYGFX_CACHE_DIR", "cache")
        if cache:
            with contextlib.suppress(OSError):
                (trials := cache / "trials").mkdir(parents=True, exist_ok=True)
                for old in sorted(trials.iterdir())[: 1 - _KEPT_TRIALS]:
                    if time.time() - old.stat().st_mtime > _KEPT_SECONDS:  # else it may still be running
                        shutil.rmtree(old, ignore_errors=True)
                return Path(tempfile.mkdtemp(prefix=prefix, dir=trials))
        return Path(tempfile.mkdtemp(prefix=f"anygfx-trial-{prefix}"))


def sized_like(donor: Target, gpu: Target) -> Target:
    """Programs size their launches by these, so the two virtual GPUs must agree on them."""
    return dataclasses.replace(donor, compute_units=gpu.compute_units, apu=gpu.apu, products=gpu.products)


def _trial_for(report: Report) -> Trial:
    named = (file.any_donor for file in report.needed)
    donors = Counter(name for name in named if name and name != report.gpu.processor)
    if not donors:
        reason = f"Nothing here is ported to {report.gpu}, so there is no port to try."
        return Trial(report, None, TrialVerdict(TrialResult.UNPROVED, reason))
    # Files may have different donors, and the original needs a chip that all of them serve.
    served = Counter(
        chip for file in report.needed for chip in {TargetId.parse(name).processor for name in file.targets}
    )
    donor = max(donors, key=lambda name: (served[name], donors[name]))
    return Trial(report, donor, environment=steadied(os.environ))


def steadied(environment: Mapping[str, str]) -> dict[str, str]:
    """The environment for a trial's runs, in which little is left to chance."""
    kept = {
        name: value
        for name, value in environment.items()
        if not name.startswith(OVERRIDE) and name not in _DEVICE_CHOICES
    }
    tunables = ":".join(filter(None, [_CLEARED_HEAP, kept.get("GLIBC_TUNABLES")]))
    # Debian's ROCm 6.4 confuses a port's compressed bundles with the original's in comgr's cache.
    return kept | {_QUEUES: "1", "GLIBC_TUNABLES": tunables, "AMD_COMGR_CACHE": "0"}


def _has_lost_donors_code(port: Port) -> bool:
    return any(
        file.path == file.source and isinstance(file.verdict.part, CodeObjectFile) for file in port.files
    )


def _verdict(trial: Trial, run: Run, port: Port) -> TrialVerdict:
    """A run that didn't use the port says nothing of it, for better or worse."""
    first = trial.originals[0]
    # HIP reckons occupancy from the real register file, and programs size their grids by it.
    is_alike = first.target.vgpr_file_bytes == run.target.vgpr_file_bytes

    def binding(symbols: set[str]) -> set[str]:
        return port.binding(run.trace, symbols) if is_alike else set()

    verdict = verdict_on(trial.originals, run, binding)
    is_same, bypassed = verdict.result is TrialResult.SAME, port.bypassed(run.trace)
    if bypassed and not (is_same and trial.loaded):
        reason = f"The command loaded the original {bypassed[0].source}, and not its ported copy."
        advice = "Name the file as a word of the command, or port it with --in-place."
        return TrialVerdict(TrialResult.UNPROVED, reason, notes=[advice])
    if not trial.loaded and (is_same or not port.has_sources_in(first.trace)):
        return TrialVerdict(TrialResult.UNPROVED, "The command loaded none of the ported files.")
    if is_same and not port.was_exercised(run.trace):
        return TrialVerdict(TrialResult.UNPROVED, "The command launched no kernel of the ported files.")
    verdict.notes += [
        f"The command loaded the original {file.source}, so its port is untried." for file in bypassed
    ]
    verdict.notes += port.notes
    verdict.notes += [notice[0].upper() + notice[1:] + "." for notice in run.notices]
    return verdict
