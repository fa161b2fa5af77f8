"""`anygfx verify`"""

from __future__ import annotations

import sys
import textwrap
from pathlib import Path
from typing import Annotated, Any

import typer

from anygfx.cli import devices
from anygfx.cli.output import FINDING, Json, finite, print_json, print_table, progress
from anygfx.compute.ops.opinfo import suites
from anygfx.compute.verify.verify import Outcome, cases_for, operations_named, run_cases


def command(
    operations: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[OP]...",
            autocompletion=lambda: list(suites()),
            help=f"Any of {', '.join(suites())}. By default all.",
        ),
    ] = None,
    spec: devices.Spec = None,
    gpu: devices.Gpu = None,
    wave: devices.Wave = None,
    strict: devices.Strict = False,
    compiler: devices.Compiler = None,
    report_path: Annotated[
        Path | None,
        typer.Option(
            "--report",
            metavar="FILE",
            help="Also time an AMD GPU and probe its instructions, and write it all down for a bug.",
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Check every operation against a float64 reference."""
    operations = operations_named(operations or ())
    device = devices.chosen(spec, gpu, wave, strict, compiler)
    cases, outcomes = cases_for(device, operations), []
    report = None
    if report_path is not None:
        from anygfx.cli.verify_report import print_report, start_report

        report = start_report(report_path, device)
    with progress(len(cases)) as step:
        for outcome in run_cases(cases, device):
            step(outcome.case.operation)
            outcomes.append(outcome)
            if report:
                report.add_case(outcome_fields(outcome))
    failures = [outcome for outcome in outcomes if not outcome.passed]
    if as_json:
        print_json(
            {
                "device": devices.as_json(device),
                "passed": not failures,
                "cases": [outcome_fields(outcome) for outcome in outcomes],
            }
        )
    else:
        print(devices.described(device))
        print_table(("Operation", "Passed", "Largest error"), [_row(name, outcomes) for name in operations])
        for outcome in failures:
            print_failure(outcome)
        print(
            f"FAILED: {len(failures)} of {len(cases)} cases" if failures else f"All {len(cases)} cases pass."
        )
    if report:
        sys.stdout.flush()
        report.finish(progress)
        if not as_json:
            print_report(report)
    raise typer.Exit(FINDING if failures or (report and report.differences) else 0)


def outcome_fields(outcome: Outcome) -> dict[str, Any]:
    return {
        "operation": outcome.case.operation,
        "case": outcome.case.describe(),
        "passed": outcome.passed,
        "error_over_bound": finite(outcome.worst),
        "problems": outcome.problems,
    }


def print_failure(outcome: Outcome) -> None:
    print(f"FAILED {outcome.case.operation}: {outcome.case.describe()}")
    print(textwrap.indent("\n".join(outcome.problems), "  "))


def _row(operation: str, outcomes: list[Outcome]) -> tuple[str, str, str]:
    own = [outcome for outcome in outcomes if outcome.case.operation == operation]
    passed = [outcome.worst or 0.0 for outcome in own if outcome.passed]
    largest = "-" if not passed else f"{max(passed):.0%} of its bound" if max(passed) else "exact"
    return operation, f"{len(passed)}/{len(own)}", largest
