"""`anygfx port --try`: its usage and its report."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path
from typing import Any

from anygfx._support.errors import BadValue
from anygfx._support.wording import printable
from anygfx.binary.region import Region
from anygfx.enable.port.trial.differences import short_name
from anygfx.enable.port.trial.porting import TriedPort
from anygfx.enable.port.trial.runs import Trial, TrialRequest
from anygfx.enable.port.trial.verdict import TrialResult
from anygfx.prove.driver import Run
from anygfx.prove.driver.process import require_runnable

FATES = {
    "undone": "The port failed its trial, and was undone.",
    "discarded": "Nothing was changed. To keep a port, give -o DIR or --in-place.",
}
# From worst to best.
_HEADLINES: dict[TrialResult | None, str] = {
    TrialResult.DIFFERS: "differs",
    TrialResult.UNREPEATABLE: "not repeatable",
    TrialResult.ORIGINAL_FAILS: "the original fails",
    TrialResult.UNPROVED: "nothing was proved",
    TrialResult.SAME: "same",
}
_LAST_LINES, _LAST_BYTES, _LONGEST_LINE = 5, 4096, 200


def request_for(
    command: list[str], timeout: float | None, output: Path | None, in_place: bool
) -> TrialRequest:
    if not command:
        raise BadValue("--try needs a command: end with `--try -- PROGRAM [ARG]...`")
    if timeout is not None and not timeout > 0:
        raise BadValue(f"--timeout must be more than 0 seconds, not {timeout:g}")
    require_runnable(command, os.environ)
    return TrialRequest(command, timeout, output, in_place)


def print_trial(trial: Trial) -> None:
    verdict = trial.verdict
    assert verdict is not None
    lines = [f"Trial on virtual {trial.report.gpu}: {_HEADLINES[verdict.result]}. {verdict.reason}"]
    if verdict.result is TrialResult.SAME:
        lines.append("  This verdict was run, and holds for this command.")
    elif verdict.result is TrialResult.DIFFERS and verdict.first_kernel:
        lines.append(f"  The first kernel that differs is {short_name(verdict.first_kernel)}")
    lines += [f"  - {line}" for line in (*verdict.differences, *verdict.notes)]
    failed = next((run for run in trial.runs if run.run.program_status and not run.run.faults), None)
    if failed and (last := _last_lines(failed.log)):
        lines += [f"  Its last output on {failed.run.target}:", *(f"    {line}" for line in last)]
    if trial.runs:
        lines.append(f"  The program's output is in {trial.runs[0].log.parent}")
    print(printable("\n".join(["", *lines])))


def add_fields(fields: dict[str, Any], port: TriedPort) -> None:
    """Each GPU gets its trial, and the top level the worst."""
    worst = min(port.trials, key=lambda trial: (trial.donor is None, list(_HEADLINES).index(trial.result)))
    for of_gpu, trial in (*zip(fields["gpus"], port.trials, strict=True), (fields, worst)):
        of_gpu["trial"] = _trial_fields(trial) | {"port": port.fate}
        if trial.result in (TrialResult.SAME, TrialResult.DIFFERS):
            of_gpu["basis"] = "run"


def _trial_fields(trial: Trial) -> dict[str, Any]:
    verdict = trial.verdict
    assert verdict is not None
    return {
        "result": verdict.result,
        "reason": verdict.reason,
        "gpu": str(trial.report.gpu),
        "donor": trial.donor,
        "first_kernel": verdict.first_kernel,
        "differences": [dataclasses.asdict(difference) for difference in verdict.differences],
        "notes": verdict.notes,
        "loaded": [str(path) for path in trial.loaded],
        "runs": [
            {"of": logged.of, "command": logged.command, "log": str(logged.log), **_run_fields(logged.run)}
            for logged in trial.runs
        ],
    }


def _run_fields(run: Run) -> dict[str, Any]:
    return {
        "gpu": run.target.name,
        "status": run.status,
        "launches": len(run.trace.launches),
        "results": len(run.trace.results),
        "faults": [dataclasses.asdict(fault) for fault in run.faults],
    }


def _last_lines(log: Path) -> list[str]:
    lines = Region.of(log)[-_LAST_BYTES:].decode(errors="replace").splitlines()
    return [line[:_LONGEST_LINE] for line in lines if line.strip()][-_LAST_LINES:]
