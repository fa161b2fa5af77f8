"""`anygfx check`"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from anygfx.cli.output import BAD_USAGE, FINDING, Json, print_json, progress, say
from anygfx.stack.check import Report, check, count_steps, gpu_to_judge
from anygfx.stack.inventory import Inventory, inventories
from anygfx.stack.text import chips, counted, printable
from anygfx.stack.verdicts import Judgement, Question, Verdict
from anygfx.targets import lookup
from anygfx.targets.ids import chip_order

Paths = Annotated[
    list[Path],
    typer.Argument(metavar="PATH...", help="Libraries, programs, wheels, folders, bundles or code objects."),
]
Gpu = Annotated[
    str | None,
    typer.Option(
        "--gpu", metavar="G", help="Such as gfx1031, gfx90c:xnack- or 780M. By default this machine's."
    ),
]
Donor = Annotated[
    str | None,
    typer.Option("--donor", metavar="G", help="Take this chip's code, even where there is native code."),
]

_SUMMARIES = {
    Verdict.NO_GPU_CODE: "nothing here holds GPU code",
    Verdict.NATIVE: "it runs as it is; no port is needed",
    Verdict.PORTABLE: "it won't run as it is, and a port will",
    Verdict.PARTIAL: "some of its kernels can't run",
    Verdict.UNSUPPORTED: "it won't run, and can't be ported",
}


def command(paths: Paths, gpu: Gpu = None, donor: Donor = None, as_json: Json = False) -> None:
    """Say whether a ROCm program's files run on a GPU, or could be ported to it."""
    question = question_of(gpu, donor)
    with inventories(paths, announce=announce) as found:
        report = checked(found, question)
        if as_json:
            print_json(report_fields(report) | {"next_steps": list(report.next_steps())})
        else:
            print_report(report)
            print_list("Next", report.next_steps())
    runs = report.verdict.rank <= Verdict.NATIVE.rank
    raise typer.Exit(BAD_USAGE if report.damaged else 0 if runs else FINDING)


def announce(message: str) -> None:
    say(printable(message))


def question_of(gpu: str | None, donor: str | None) -> Question:
    target = gpu_to_judge(gpu)
    donor = None if donor is None else lookup(donor).name
    return Question(target, None if donor == target.processor else donor)


def checked(found: Sequence[Inventory], question: Question) -> Report:
    with progress(count_steps(found)) as step:
        report = check(found, question, lambda name: step(printable(f"reading {name}")))
    for each in report.files:
        if each.damaged:
            announce(f"{each.path}: {each.reasons[0]}")
    return report


def report_fields(report: Report) -> dict[str, Any]:
    return {
        "gpu": str(report.gpu),
        "verdict": report.verdict,
        "donor": report.donor,
        "override": report.override,
        "program": report.program.name if report.program else None,
        "files": [_file_fields(each) for each in report.files],
        "notes": list(report.notes()),
    }


def print_report(report: Report, with_summary: bool = True) -> None:
    for each in report.files:
        state = "unreadable" if each.damaged else each.verdict + " (optional)" * each.optional
        print(printable(f"{each.path}: {state}"))
        listed = [f"targets: {chips(each.targets)}"] if each.targets else []
        for line in (*listed, *each.reasons):
            print(printable(f"    {line}"))
    if passed_over := sum(each.passed_over for each in report.inventories):
        print(f"{counted(passed_over, 'other file')}: no GPU code found")
    print_list("Notes", report.notes())
    if with_summary:
        summary = "some files couldn't be read" if report.damaged else _SUMMARIES[report.verdict]
        donor = f" from {report.donor}" if report.donor else ""
        print(f"\n{report.gpu}: {report.verdict}{donor}: {summary}.")


def print_list(heading: str, lines: Iterable[str]) -> None:
    if listed := [printable(f"  - {line}") for line in lines]:
        print("\n".join([f"\n{heading}:", *listed]))


def _file_fields(judgement: Judgement) -> dict[str, Any]:
    return {
        "path": judgement.path,
        "kind": judgement.part.kind,
        "targets": sorted(judgement.targets, key=chip_order),
        "verdict": judgement.verdict,
        "reasons": judgement.reasons,
        "donor": judgement.donor,
        "optional": judgement.optional,
        "unreadable": judgement.damaged,
        "runtime": judgement.runtime and str(judgement.runtime),
        "blocked_kernels": [{"name": each.kernel, "reason": each.reason} for each in judgement.blocked],
    }
