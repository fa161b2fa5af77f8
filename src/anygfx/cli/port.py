"""`anygfx port`"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from anygfx._support.errors import BadValue
from anygfx._support.files import require_writable
from anygfx._support.wording import counted, printable
from anygfx.cli.check import (
    Donor,
    Gpus,
    Paths,
    announce,
    checked,
    print_list,
    print_reports,
    reports_fields,
    requests_of,
)
from anygfx.cli.output import BAD_USAGE, FINDING, Json, print_json, progress
from anygfx.enable.port.check import Report, lines_of, worst_of
from anygfx.enable.port.inventory import inventories
from anygfx.enable.port.packages import refuse_to_port
from anygfx.enable.port.port import Outcome, count_writing_steps
from anygfx.enable.port.porting import Plan, carry_out, plan_port, with_lapsed_gpus
from anygfx.enable.port.undoing import discard_backups, undo

_TRIAL_COMMAND = "anygfx.trial_command"


class Parser(TyperCommand):
    """With --try, what follows `--` is the command, and not more paths."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        if "--try" in args[:end]:
            args, ctx.meta[_TRIAL_COMMAND] = args[:end], args[end + 1 :]
        return super().parse_args(ctx, args)


def command(
    context: typer.Context,
    paths: Paths,
    gpus: Gpus = None,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="DIR", help="Write the ported copies here.")
    ] = None,
    in_place: Annotated[bool, typer.Option("--in-place", help="Replace the files, keeping backups.")] = False,
    undoing: Annotated[bool, typer.Option("--undo", help="Restore what --in-place replaced.")] = False,
    discarding: Annotated[
        bool,
        typer.Option(
            "--discard-backups",
            help="Delete the backups of files since replaced; with --undo, all that can't be put back.",
        ),
    ] = False,
    donor: Donor = None,
    force: Annotated[
        bool, typer.Option("--force", help="Accept a donor of another family, or a port of most kernels.")
    ] = False,
    device_only: Annotated[
        bool, typer.Option("--device-only", help="Leave host code as it is. Results may then be wrong.")
    ] = False,
    trying: Annotated[
        bool,
        typer.Option("--try", help="Prove the port on virtual GPUs, with the command that follows `--`."),
    ] = False,
    timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="With --try, stop a run that takes longer.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Add a GPU to a ROCm program's files, so that they load on it with no override."""
    destinations = [output is not None, in_place, undoing or discarding].count(True)
    if destinations > 1 or not (destinations or trying):
        raise BadValue(
            "give one of -o DIR, --in-place and --undo; --discard-backups goes alone or with --undo"
        )
    if trying and (undoing or discarding):
        raise BadValue("--try needs a port to try, so it doesn't go with --undo or --discard-backups")
    if timeout is not None and not trying:
        raise BadValue("--timeout goes with --try")
    if trying:
        from anygfx.cli import port_try  # which loads the virtual GPU
        from anygfx.enable.port.trial.porting import port_and_try

        request = port_try.request_for(context.meta[_TRIAL_COMMAND], timeout, output, in_place)
    if undoing or discarding:
        raise typer.Exit(_undo(paths, undoing, discarding, as_json))
    refuse_to_port(paths)
    if output is not None:
        require_writable(output)
    requests = requests_of(gpus, donor)
    with inventories(paths, skip=output, announce=announce) as found:
        named = checked(found, requests)
        plan = plan_port(named, force, device_only)
        if in_place:
            plan = with_lapsed_gpus(plan, force)
        tried = port_and_try(plan, request, _port, announce) if trying and not plan.refusals else None
        reports, outcome = plan.reports, tried.outcome if tried else _port(plan, output)
        worst = worst_of(plan.refused or named)
        if as_json:
            fields = reports_fields(reports, worst, plan.next_steps)
            if tried:
                port_try.add_fields(fields, tried)
            print_json(fields | outcome_fields(outcome) | {"notes": [*fields["notes"], *outcome.notes]})
        else:
            print_reports(reports)
            fate = tried and port_try.FATES.get(tried.fate)
            print(f"\n{fate or _summary(reports, outcome, bool(plan.refusals))}")
            _print_outcome(outcome)
            print_list("What works" if plan.refusals else "Also", lines_of(reports, plan.next_steps))
            for trial in tried.trials if tried else ():
                port_try.print_trial(trial)
    has_finding = outcome.problems or (tried and not tried.has_passed)
    raise typer.Exit(BAD_USAGE if worst.damaged else FINDING if has_finding else 0)


def _port(plan: Plan, output: Path | None) -> Outcome:
    with progress(count_writing_steps(plan.jobs, with_script=output is not None)) as show:
        return carry_out(plan, output, lambda name: show(printable(f"writing {name}")))


def _summary(reports: Sequence[Report], outcome: Outcome, refused: bool) -> str:
    if refused:
        return "Nothing was changed."
    files = counted(len(outcome.written), "file")
    ports = ", ".join(f"from {report.donor} to {report.gpu}" for report in reports if report.donor)
    others = ", ".join(str(report.gpu) for report in reports if not report.donor)
    if ports:
        rest = f" There is nothing to port to {others}." if others else ""
        return f"Ported {ports}: {files} written.{rest}"
    copied = f"; {files} copied as it is" if outcome.written else ""
    return f"There is nothing to port to {others}{copied}."


def _undo(paths: list[Path], undoing: bool, discarding: bool, as_json: bool) -> int:
    outcome = undo(paths, discarding) if undoing else discard_backups(paths)
    if as_json:
        print_json(outcome_fields(outcome))
    elif not undoing:
        print(printable("\n".join(outcome.notes)) or "There is no backup to discard.")
    else:
        print_undone(outcome, "port")
    return FINDING if outcome.problems else 0


def outcome_fields(outcome: Outcome) -> dict[str, Any]:
    return vars(outcome) | {"written": [str(path) for path in outcome.written]}


def print_undone(outcome: Outcome, noun: str) -> None:
    done = f"Restored or removed {counted(len(outcome.written), 'file')}."
    print(done if outcome.written or outcome.problems else f"There is no {noun} to undo.")
    _print_outcome(outcome)


def _print_outcome(outcome: Outcome) -> None:
    print_list("Problems", outcome.problems)
    print_list("Take care", outcome.notes)
