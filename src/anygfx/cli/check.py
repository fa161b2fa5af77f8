"""`anygfx check`"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from anygfx._support.wording import counted, printable
from anygfx.cli.completion import gpu_option
from anygfx.cli.output import BAD_USAGE, FINDING, Json, print_json, progress, say
from anygfx.enable.port.check import Report, check_gpus, count_steps, gpu_here, lines_of, worst_of
from anygfx.enable.port.evidence import Request
from anygfx.enable.port.inventory import Inventory, inventories
from anygfx.enable.port.settings import with_settings
from anygfx.enable.port.verdicts import FileVerdict, Verdict
from anygfx.targets import lookup
from anygfx.targets.ids import TargetId, chip_order, chips

Paths = Annotated[
    list[Path],
    typer.Argument(metavar="PATH...", help="Libraries, programs, wheels, folders, bundles or code objects."),
]
Gpus = Annotated[
    list[str] | None,
    gpu_option(
        "--gpu",
        help="Such as gfx1031, gfx90c:xnack- or 780M; repeat it for several. By default this machine's.",
    ),
]
Donor = Annotated[
    str | None, gpu_option("--donor", help="Take this chip's code, even where there is native code.")
]

_SUMMARIES = {
    Verdict.NO_GPU_CODE: "nothing here holds GPU code",
    Verdict.NATIVE: "it runs as it is; no port is needed",
    Verdict.PORTABLE: "it won't run as it is, and a port will",
    Verdict.PARTIAL: "some of its kernels can't run",
    Verdict.UNSUPPORTED: "it won't run, and can't be ported",
}


def command(paths: Paths, gpus: Gpus = None, donor: Donor = None, as_json: Json = False) -> None:
    """Say whether a ROCm program's files run on a GPU, or could be ported to it."""
    requests = requests_of(gpus, donor)
    with inventories(paths, announce=announce) as found:
        reports = checked(found, requests)
        worst = worst_of(reports)

        def next_steps(report: Report) -> Iterable[str]:
            return with_settings(report.next_steps(among=reports), report)

        if as_json:
            print_json(reports_fields(reports, worst, next_steps))
        else:
            print_reports(reports)
            print("\n".join(["", *map(_summary, reports)]))
            print_list("Next", lines_of(reports, next_steps))
    runs = worst.verdict.rank <= Verdict.NATIVE.rank
    raise typer.Exit(BAD_USAGE if worst.damaged else 0 if runs else FINDING)


def announce(message: str) -> None:
    say(printable(message))


def requests_of(gpus: Sequence[str] | None, donor: str | None) -> list[Request]:
    targets = dict.fromkeys(map(TargetId.of_gpu, gpus)) if gpus else [gpu_here()]
    donor = None if donor is None else lookup(donor).name
    return [Request(target, None if donor == target.processor else donor) for target in targets]


def checked(found: Sequence[Inventory], requests: Sequence[Request]) -> list[Report]:
    with progress(count_steps(found) * len(requests)) as step:
        reports = check_gpus(found, requests, lambda name: step(printable(f"reading {name}")))
    damaged = (file for report in reports for file in report.files if file.damaged)
    for message in dict.fromkeys(f"{file.path}: {file.reasons[0]}" for file in damaged):
        announce(message)
    return reports


def reports_fields(
    reports: Sequence[Report], worst: Report, next_steps: Callable[[Report], Iterable[str]]
) -> dict[str, Any]:
    """The fields of the worst report, and under `gpus` those of each."""
    gpus = {
        report.gpu: report_fields(report) | {"next_steps": list(next_steps(report))} for report in reports
    }
    return gpus[worst.gpu] | {"gpus": list(gpus.values())}


def report_fields(report: Report) -> dict[str, Any]:
    return {
        "gpu": str(report.gpu),
        "verdict": report.verdict,
        "basis": "static",
        "exposed": report.exposed,
        "donor": report.donor,
        "ported_from": report.ported_from,
        "override": report.override,
        "program": report.program.name if report.program else None,
        "files": [_file_fields(file) for file in report.files],
        "notes": list(report.notes()),
    }


def print_reports(reports: Sequence[Report]) -> None:
    for position, report in enumerate(reports):
        if len(reports) > 1:
            print(f"\nOn {report.gpu}:" if position else f"On {report.gpu}:")
        _print_files(report)
    if passed_over := sum(inventory.passed_over for inventory in reports[0].inventories):
        print(f"{counted(passed_over, 'other file')}: no GPU code found")
    print_list("Notes", lines_of(reports, Report.notes))


def _print_files(report: Report) -> None:
    for file in report.files:
        state = "unreadable" if file.damaged else file.verdict + (" (optional)" if file.optional else "")
        print(printable(f"{file.path}: {state}"))
        listed = [f"targets: {chips(file.targets)}"] if file.targets else []
        for line in (*listed, *file.reasons):
            print(printable(f"    {line}"))


def _summary(report: Report) -> str:
    summary = _SUMMARIES[report.verdict]
    if report.damaged:
        summary = "some files couldn't be read"
    elif report.disagrees and report.verdict is Verdict.PARTIAL:
        summary = "its host and device code can't be made to agree, so results may be wrong"
    elif report.exposed and report.verdict is Verdict.PORTABLE:
        summary = "it starts, but may compute wrongly with no error, and a port will repair that"
    donor = f" from {report.donor}" if report.donor else ""
    return f"{report.gpu}: {report.verdict}{donor}: {summary}. This verdict is static: nothing was run."


def print_list(heading: str, lines: Iterable[str]) -> None:
    if listed := [printable(f"  - {line}") for line in lines]:
        print("\n".join([f"\n{heading}:", *listed]))


def _file_fields(file: FileVerdict) -> dict[str, Any]:
    return {
        "path": file.path,
        "kind": file.part.kind,
        "targets": sorted(file.targets, key=chip_order),
        "verdict": file.verdict,
        "reasons": file.reasons,
        "donor": file.donor,
        "ported_from": file.ported_from,
        "host": file.agreement,
        "exposed": file.exposed,
        "optional": file.optional,
        "unreadable": file.damaged,
        "runtime": file.runtime and str(file.runtime),
        "blocked_kernels": [{"name": kernel.kernel, "reason": kernel.reason} for kernel in file.blocked],
    }
