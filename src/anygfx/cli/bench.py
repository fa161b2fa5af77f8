"""`anygfx bench`"""

from __future__ import annotations

import dataclasses
from typing import Annotated, Any

import typer

from anygfx._support.limits import LISTING
from anygfx._support.pasted import read_log
from anygfx._support.text import STDIN
from anygfx.cli import devices
from anygfx.cli.output import FINDING, Json, print_json, progress, say
from anygfx.cli.verify import outcome_fields, print_failure
from anygfx.compute.ops.opinfo import suite_named
from anygfx.compute.verify.bench import STEPS, Measurement, measure, require_feasible
from anygfx.compute.verify.lines import parse_line
from anygfx.compute.verify.verify import cases_for

SETTINGS = {"allow_interspersed_args": False}  # the pasted line's flags are not ours
_ITERATIONS = 10


def command(
    words: Annotated[
        list[str],
        typer.Argument(metavar="-- COMMAND LINE", help="The line, - for standard input, or an operation."),
    ],
    spec: devices.Spec = None,
    gpu: devices.Gpu = None,
    wave: devices.Wave = None,
    strict: devices.Strict = False,
    compiler: devices.Compiler = None,
    force: Annotated[bool, typer.Option("--force", help="Emulate it however long that takes.")] = False,
    as_json: Json = False,
) -> None:
    """Check and time a pasted rocblas-bench or MIOpenDriver line, or an operation's cases."""
    text = read_log(STDIN, LISTING) if words == ["-"] else " ".join(words)
    suite = suite_named(text)
    line = None if suite else parse_line(text)
    device = devices.chosen(spec, gpu, wave, strict, compiler)
    if line:
        require_feasible(line, device, force, say)
    cases = line.cases if line else cases_for(device, [str(suite)])
    iterations, notes = (line.iterations, line.notes) if line else (_ITERATIONS, ())
    with progress(len(STEPS) * len(cases)) as step:
        measurements = [measure(case, device, iterations, step) for case in cases]
    passed = all(measurement.outcome.passed for measurement in measurements)
    if as_json:
        report = {"device": devices.as_json(device), "command": str(line or suite), "notes": notes}
        print_json({**report, "passed": passed, "cases": list(map(_fields, measurements))})
    else:
        print(devices.described(device), *(f"note: {note}" for note in notes), sep="\n")
        for measurement in measurements:
            _print(measurement)
    raise typer.Exit(0 if passed else FINDING)


def _fields(measurement: Measurement) -> dict[str, Any]:
    case, counts = measurement.outcome.case, measurement.counts
    return {
        **outcome_fields(measurement.outcome),
        "flops": case.flops,
        "least_bytes": case.least_bytes,
        "seconds": measurement.seconds,
        "counts": counts and {"wave_instructions": counts.wave_instructions, **dataclasses.asdict(counts)},
    }


def _print(measurement: Measurement) -> None:
    case, outcome, seconds = measurement.outcome.case, measurement.outcome, measurement.seconds
    print(f"{case.operation}: {case.describe()}")
    if outcome.passed:
        print(f"The result is right: the largest error is {outcome.worst:.0%} of its bound.")
    else:
        print_failure(outcome)
    if seconds:
        amounts = {"GFLOP/s": case.flops, "GB/s": case.least_bytes}
        rates = ", ".join(f"{count / seconds / 1e9:,.0f} {unit}" for unit, count in amounts.items() if count)
        print(f"{seconds * 1e6:,.1f} us a call" + (f": {rates}" if rates else ""))
    if counts := _fields(measurement)["counts"]:
        print("Counted work, which is not a card's time:")
        for name, count in counts.items():
            print(f"  {name.replace('_', ' '):22}{count:>16,}")
