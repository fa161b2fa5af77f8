"""Command lines of `rocblas-bench` and `MIOpenDriver`, as people paste them from logs."""

from collections.abc import Sequence

from anygfx.errors import BadValue
from anygfx.tuning.lines.line import Line
from anygfx.tuning.lines.miopen import miopen_line
from anygfx.tuning.lines.rocblas import rocblas_line
from anygfx.tuning.lines.text import MIOPEN_DRIVER, ROCBLAS_BENCH, commands_in

__all__ = ["Line", "parse_command", "parse_line"]

_PARSERS = {ROCBLAS_BENCH: rocblas_line, MIOPEN_DRIVER: miopen_line}


def parse_line(text: str) -> Line:
    """The one command in `text`, whatever surrounds it."""
    commands = list(dict.fromkeys(commands_in(text)))
    if not commands:
        raise BadValue(f"found no {ROCBLAS_BENCH} or {MIOPEN_DRIVER} command in {text.strip()[:80]!r}")
    if len(commands) > 1:
        raise BadValue(f"found {len(commands)} different commands; expected one")
    return parse_command(commands[0])


def parse_command(command: Sequence[str]) -> Line:
    program, *words = command
    return _PARSERS[program](words)
