"""`anygfx port`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from anygfx.cli.check import (
    Donor,
    Gpu,
    Paths,
    announce,
    checked,
    print_list,
    print_report,
    question_of,
    report_fields,
)
from anygfx.cli.output import BAD_USAGE, FINDING, Json, print_json, progress
from anygfx.errors import BadValue
from anygfx.files import require_writable
from anygfx.stack import knowledge
from anygfx.stack.check import Report
from anygfx.stack.in_place import undo, write_in_place
from anygfx.stack.inventory import inventories
from anygfx.stack.overlay import write_overlay
from anygfx.stack.port import Outcome, cautions, count_writing_steps, jobs_for, refusals, shortfalls
from anygfx.stack.text import counted, printable


def command(
    paths: Paths,
    gpu: Gpu = None,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="DIR", help="Write the ported copies here.")
    ] = None,
    in_place: Annotated[bool, typer.Option("--in-place", help="Replace the files, keeping backups.")] = False,
    undoing: Annotated[bool, typer.Option("--undo", help="Restore what --in-place replaced.")] = False,
    donor: Donor = None,
    force: Annotated[
        bool, typer.Option("--force", help="Accept a donor of another family, or a port of most kernels.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Add a GPU to a ROCm program's files, so that they load on it with no override."""
    if (output is not None) + in_place + undoing != 1:
        raise BadValue("give one of -o DIR, --in-place and --undo")
    if undoing:
        raise typer.Exit(_undo(paths, as_json))
    if output is not None:
        require_writable(output)
    question = question_of(gpu, donor)
    cleared = undo(paths, only_overtaken=True).written if in_place else []
    with inventories(paths, skip=output, announce=announce) as found:
        report = checked(found, question)
        refused = list(refusals(report, force))
        outcome = Outcome(problems=refused) if refused else _port(report, output)
        if cleared:
            outcome.notes.append(f"Cleared {counted(len(cleared), 'file')} of a port that an upgrade broke.")
        steps = list(report.next_steps(porting=True)) if refused else _advice(report)
        if as_json:
            fields = report_fields(report)
            print_json(fields | _outcome_fields(outcome, fields["notes"]) | {"next_steps": steps})
        else:
            print_report(report, with_summary=False)
            print(f"\n{_summary(report, outcome, bool(refused))}")
            _print_outcome(outcome)
            print_list("What works" if refused else "Also", steps)
    raise typer.Exit(BAD_USAGE if report.damaged else FINDING if outcome.problems else 0)


def _port(report: Report, output: Path | None) -> Outcome:
    jobs = jobs_for(report)
    with progress(count_writing_steps(jobs, with_script=output is not None)) as show:

        def step(name: str) -> None:
            show(printable(f"writing {name}"))

        outcome = write_in_place(jobs, step) if output is None else write_overlay(report, jobs, output, step)
    outcome.problems += shortfalls(report)
    outcome.notes += cautions(report, jobs)
    return outcome


def _advice(report: Report) -> list[str]:
    if not report.donor:
        return []
    advice = knowledge.said(report.program.advice, report.gpu.row) if report.program else []
    return [*knowledge.native_builds(report.program, report.gpu.row), *advice]


def _summary(report: Report, outcome: Outcome, refused: bool) -> str:
    if refused:
        return "Nothing was ported." if outcome.notes else "Nothing was changed."
    if report.donor:
        return f"Ported from {report.donor} to {report.gpu}: {counted(len(outcome.written), 'file')} written."
    copied = f"; {counted(len(outcome.written), 'file')} copied as it is" if outcome.written else ""
    return f"There is nothing to port to {report.gpu}{copied}."


def _undo(paths: list[Path], as_json: bool) -> int:
    outcome = undo(paths)
    if as_json:
        print_json(_outcome_fields(outcome, []))
    else:
        done = f"Restored or removed {counted(len(outcome.written), 'file')}."
        print(done if outcome.written or outcome.problems else "There is no port to undo.")
        _print_outcome(outcome)
    return FINDING if outcome.problems else 0


def _outcome_fields(outcome: Outcome, notes: list[str]) -> dict[str, object]:
    written = [str(path) for path in outcome.written]
    return {"written": written, "problems": outcome.problems, "notes": [*notes, *outcome.notes]}


def _print_outcome(outcome: Outcome) -> None:
    print_list("Problems", outcome.problems)
    print_list("Take care", outcome.notes)
