"""The `anygfx` command. It imports next to nothing until its signal handlers are set."""

from __future__ import annotations

import os
import sys

from anygfx.cli.interruption import Interruption


def main(arguments: list[str] | None = None) -> None:
    """Given `arguments`, it runs inside another program, whose signals and streams it leaves alone."""
    if arguments is not None:
        from anygfx.cli.application import status_of

        sys.exit(status_of(arguments, lambda: False))
    interruption = Interruption()
    try:
        status = _as_the_program(interruption)
        interruption.has_work = False
    except BaseException:
        interruption.has_work = False
        if interruption.signal_number is None:
            raise
    if interruption.signal_number:
        interruption.end()
    sys.exit(status)


def _as_the_program(interruption: Interruption) -> int | str | None:
    from anygfx._support.files import remove_scratch_folders
    from anygfx._support.processes import kill_descendants
    from anygfx.cli.application import status_of
    from anygfx.cli.streams import guard_streams

    interruption.stop_children = lambda: kill_descendants(os.getpid())
    interruption.remove_temporaries = remove_scratch_folders
    guard_streams()
    return status_of(sys.argv[1:], lambda: interruption.signal_number is not None)
