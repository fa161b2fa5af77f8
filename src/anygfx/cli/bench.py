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
from anygfx.compute.verify.bench import STEPS, Measurement, measure, require_feasible
from anygfx.compute.verify.lines import parse_line

SETTINGS = {"allow_interspersed_args": False}  # the pasted line's flags are not ours


def command(
    words: Annotated[
        list[str],
        typer.Argument(metavar="-- COMMAND LINE", help="The line, or - to read it from standard input."),
    ],
    spec: devices.Spec = None,
    gpu: devices.Gpu = None,
    wave: devices.Wave = None,
    strict: devices.Strict = False,
    compiler: devices.Compiler = None,
    force: Annotated[bool, typer.Option("--force", help="Emulate it however long that takes.")] = False,
    as_json: Json = False,
) -> None:
    """Check and time a pasted rocblas-bench or MIOpenDriver line."""
    line = parse_line(read_log(STDIN, LISTING) if words == ["-"] else " ".join(words))
    device = devices.chosen(spec, gpu, wave, strict, compiler)
    require_feasible(line, device, force, say)
    with progress(len(STEPS) * len(line.cases)) as step:
        measurements = [measure(case, device, line.iterations, step) for case in line.cases]
    passed = all(measurement.outcome.passed for measurement in measurements)
    if as_json:
        report = {"device": devices.as_json(device), "command": str(line), "notes": line.notes}
        print_json({**report, "passed": passed, "cases": list(map(_fields, measurements))})
    else:
        print(devices.described(device), *(f"note: {note}" for note in line.notes), sep="\n")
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
        arithmetic = f"{case.flops / seconds / 1e9:,.0f} GFLOP/s, " if case.flops else ""
        print(f"{seconds * 1e6:,.1f} us a call: {arithmetic}{case.least_bytes / seconds / 1e9:,.0f} GB/s")
    if counts := _fields(measurement)["counts"]:
        print("Counted work, which is not a card's time:")
        for name, count in counts.items():
            print(f"  {name.replace('_', ' '):22}{count:>16,}")
