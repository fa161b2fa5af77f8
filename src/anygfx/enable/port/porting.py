"""A port from its verdicts to its files, for every command that makes one. Nothing here prints."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from anygfx.enable.port.check import Report, check_gpus, lines_of
from anygfx.enable.port.evidence import Request
from anygfx.enable.port.in_place import write_in_place
from anygfx.enable.port.overlay import write_overlay
from anygfx.enable.port.parts import Step
from anygfx.enable.port.port import Job, Outcome, cautions, conflicts, jobs_for, refusals, shortfalls
from anygfx.enable.port.settings import with_settings
from anygfx.targets.ids import TargetId, chip_order


@dataclass(frozen=True)
class Plan:
    reports: Sequence[Report]
    """One on each GPU, all of the same inventories."""
    refusals: list[str]
    """Why the port can't go ahead. One GPU's refusal stops it for all, and then there are no jobs."""
    jobs: list[Job]
    refused: Sequence[Report] = ()
    """The reports on the GPUs that are the cause."""
    device_only: bool = False
    """Whether host code is left as it is, even where it asks for the chip's name."""

    def next_steps(self, report: Report) -> list[str]:
        if report in self.refused:
            return list(report.next_steps(porting=True))
        return with_settings([*report.native_builds(), *report.advice()] if report.donor else (), report)


def plan_port(reports: Sequence[Report], force: bool = False, device_only: bool = False) -> Plan:
    """Changes nothing on the disk."""
    reasons = [*lines_of(reports, lambda report: refusals(report, force)), *conflicts(reports)]
    jobs = [] if reasons else jobs_for(*reports, device_only=device_only)
    refused = [report for report in reports if any(refusals(report, force))]
    return Plan(reports, reasons, jobs, refused, device_only)


def with_lapsed_gpus(plan: Plan, force: bool = False) -> Plan:
    """For a port in place: adds the GPUs whose ports an upgrade has ended, where they can be ported again.

    `write_in_place` names the others.
    """
    if plan.refusals:
        return plan
    found, named = plan.reports[0].inventories, {str(report.gpu) for report in plan.reports}
    lapsed = sorted({gpu for inventory in found for gpu in inventory.lapsed_gpus} - named, key=chip_order)
    for report in check_gpus(found, [Request(TargetId.parse(gpu)) for gpu in lapsed], lambda _: None):
        wider = plan_port([*plan.reports, report], force, plan.device_only)
        plan = plan if wider.refusals else wider
    return plan


def carry_out(plan: Plan, output: Path | None, step: Step) -> Outcome:
    """Writes copies in `output`, or with none ports in place. The plan's inventories must still be open."""
    if plan.refusals:
        return Outcome(problems=list(plan.refusals))
    if output is None:
        outcome = write_in_place(plan.jobs, step)
    else:
        outcome = write_overlay(plan.reports, plan.jobs, output, step)
    outcome.problems += lines_of(plan.reports, lambda report: shortfalls(report, plan.device_only))
    outcome.notes += lines_of(plan.reports, lambda report: cautions(report, plan.jobs))
    return outcome
