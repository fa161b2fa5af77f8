"""Commands print results on standard output, and all else on standard error."""

from __future__ import annotations

import contextlib
import json
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Any

import typer

FINDING, BAD_USAGE = 1, 2  # exit statuses
_SCHEMA_VERSION = 1

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


def say(message: str) -> None:
    print(f"anygfx: {message}", file=sys.stderr, flush=True)


def print_json(fields: Mapping[str, Any]) -> None:
    print(json.dumps({"schema_version": _SCHEMA_VERSION, **fields}, indent=2, allow_nan=False))


def finite(number: float | None) -> float | None:
    """JSON has no infinity."""
    return number if number is not None and math.isfinite(number) else None


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Cells wrap in a terminal. In a pipe each row stays one line, for grep."""
    from rich.console import Console
    from rich.table import Column, Table

    table = Table(*(Column(heading, overflow="fold") for heading in headings), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(str, row))
    console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 9999)
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


@contextlib.contextmanager
def progress(total: int) -> Iterator[Callable[[str], None]]:
    """Gives a function to call at each of `total` steps, with its name: a bar, or in a log a few lines."""
    if not sys.stderr.isatty():
        done, latest = 0, None

        def log(name: str) -> None:
            nonlocal done, latest
            done += 1
            if name != latest:
                say(f"[{done}/{total}] {name}")
            latest = name

        yield log
        return

    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    columns = (
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
    )
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=total)
        yield lambda name: bar.update(task, advance=1, description=name)
