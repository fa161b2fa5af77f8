"""A port with its trial: the order of the two, and what becomes of a port that proves wrong."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from anygfx._support.files import real, scratch_folder
from anygfx._support.wording import command_line
from anygfx.enable.port.history import History, readable_states
from anygfx.enable.port.parts import Step
from anygfx.enable.port.port import Outcome
from anygfx.enable.port.porting import Plan
from anygfx.enable.port.trial.runs import Trial, TrialRequest, trials_of
from anygfx.enable.port.trial.verdict import TrialResult
from anygfx.enable.port.undoing import undo

Writer = Callable[[Plan, Path | None], Outcome]
"""Carries a plan out, into a folder or in place."""


@dataclass(frozen=True)
class TriedPort:
    outcome: Outcome
    trials: list[Trial]
    fate: Literal["kept", "undone", "discarded"]

    @property
    def has_passed(self) -> bool:
        """A GPU that needs no port needs no trial, so long as another had one."""
        tried = [trial for trial in self.trials if trial.donor]
        return bool(tried) and all(trial.result is TrialResult.SAME for trial in tried)


def port_and_try(plan: Plan, request: TrialRequest, write: Writer, step: Step) -> TriedPort:
    paths = [job.inventory.given for job in plan.jobs]
    restore = command_line("anygfx", "port", *paths, "--undo")
    had_port = request.in_place and _has_earlier_port(plan)
    with trials_of(plan, request, step) as trials, scratch_folder() as temporary:
        output = None if request.in_place else request.output or real(temporary)
        outcome = write(plan, output)
        try:
            tried = trials.run_ports(output, outcome.written)
        except BaseException:
            if request.in_place and outcome.written:
                step(f"the port is in place, but untried. To restore the originals: {restore}")
            raise
    if not request.in_place and request.output is None:
        notes = [note for note in outcome.notes if str(output) not in note]
        return TriedPort(Outcome(problems=outcome.problems, notes=notes), tried, "discarded")
    if not any(trial.result is TrialResult.DIFFERS for trial in tried):
        return TriedPort(outcome, tried, "kept")
    if request.output:
        outcome.notes = [note for note in outcome.notes if str(real(request.output)) not in note]
        outcome.problems.append(f"The port in {request.output} failed its trial: don't use it.")
    elif had_port or not outcome.written:
        outcome.problems.append(
            "The port failed its trial. It is still in place, since these files had been ported before. "
            f"To restore the originals: {restore}"
        )
    else:
        undone = undo(paths)
        if undone.problems:
            return TriedPort(Outcome(outcome.written, undone.problems, undone.notes), tried, "kept")
        return TriedPort(Outcome(problems=outcome.problems, notes=undone.notes), tried, "undone")
    return TriedPort(outcome, tried, "kept")


def _has_earlier_port(plan: Plan) -> bool:
    scopes = [scope for job in plan.jobs for scope in job.inventory.scopes]
    history = History(scopes, readable_states(scopes), quick=True)
    return any(map(history.covers, history.found))
