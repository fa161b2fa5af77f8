"""`anygfx explain`"""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer

from anygfx._support.limits import ERROR_LOG
from anygfx._support.pasted import log_pieces
from anygfx._support.text import STDIN, read_bytes
from anygfx._support.wording import printable
from anygfx.cli.completion import gpu_option
from anygfx.cli.output import FINDING, Json, print_json, say
from anygfx.enable.diagnose.explain import Cause, Log, explain
from anygfx.targets import Target, lookup


def command(
    log: Annotated[
        Path,
        typer.Argument(metavar="[LOG | -]", help="A file. By default standard input.", show_default=False),
    ] = STDIN,
    gpu: Annotated[
        str | None, gpu_option("--gpu", help="The GPU that it ran on. By default the one the log names.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Turn a ROCm program's log into its likely causes, each with a safe fix."""
    target = None if gpu is None else lookup(gpu)
    if log == STDIN and sys.stdin and sys.stdin.isatty():
        say("paste the log, then press Ctrl-D (on Windows, Ctrl-Z and Enter)")
    parsed = Log(*log_pieces(read_bytes(log, ERROR_LOG)))
    if target is None and len(parsed.gpus) == 1:
        target = parsed.gpus[0]
    causes = explain(parsed, target)
    if as_json:
        fields = {"gpu": target and target.name, "recognised": bool(causes)}
        print_json(fields | {"causes": [_fields(cause) for cause in causes]})
    elif causes:
        _print(causes, target, gpu is None)
    else:
        print("This log is not recognised. `anygfx doctor` may still find the fault.")
    raise typer.Exit(0 if causes else FINDING)


def _fields(cause: Cause) -> dict[str, str]:
    return {
        name: value if isinstance(value, str) else "\n".join(value) for name, value in vars(cause).items()
    }


def _print(causes: list[Cause], target: Target | None, from_log: bool) -> None:
    if target is None:
        print("The log doesn't show which GPU failed; with --gpu the advice is exact.")
    else:
        print(f"For {target}{', which the log names' if from_log else ''}:")
    for rank, cause in enumerate(causes, 1):
        print(f"\n{rank}. {cause.cause}")
        parts = {"Evidence": cause.evidence, "Confirm": cause.confirm, "Fix": cause.fix, "Avoid": cause.avoid}
        for heading, lines in parts.items():
            for number, line in enumerate(lines):
                print(printable(f"   {'' if number else heading:9}{line}"))
