"""Standard streams that take any text, and fail with a plain message.

Left to Typer and Rich, a closed pipe would end in a silent status 1, which here means a finding.
"""

from __future__ import annotations

import codecs
import errno
import io
import os
import sys
from typing import TextIO

from anygfx._support.errors import Error

_ANY_TEXT = "anygfx"  # an error handler's name


class _Output(io.TextIOWrapper):
    def write(self, text: str, /) -> int:
        try:
            return super().write(text)
        except OSError as error:
            self._give_up(error)
            return len(text)

    def flush(self) -> None:
        try:
            super().flush()
        except OSError as error:
            self._give_up(error)

    def _give_up(self, error: OSError) -> None:
        with open(os.devnull, "wb") as nowhere:  # or Python would try again at exit, and complain
            os.dup2(nowhere.fileno(), self.fileno())
        if error.errno == errno.EPIPE:
            raise Error("the pipe was closed before all the output was written") from error
        if self is sys.stdout:  # the work can go on without its progress
            raise Error(f"cannot write to standard output: {error.strerror}") from error


def _escape_unencodable(error: UnicodeError) -> tuple[str | bytes, int]:
    """A file's name goes out as the bytes that it came in as, so that it can be pasted."""
    assert isinstance(error, UnicodeEncodeError)
    character = error.object[error.start]
    handler = "surrogateescape" if "\udc80" <= character <= "\udcff" else "backslashreplace"
    return character.encode("ascii", handler), error.start + 1


def _guarded(stream: TextIO | None, descriptor: int) -> _Output:
    if not isinstance(stream, io.TextIOWrapper):
        _reserve(descriptor)
        stream = open(descriptor, "w", closefd=False)  # noqa: SIM115
    stream.flush()
    return _Output(
        stream.detach(), stream.encoding, _ANY_TEXT, None, stream.line_buffering or stream.write_through
    )


def _reserve(descriptor: int) -> None:
    """Keeps a closed stream's number from the next file that is opened. Reads are empty; writes fail."""
    os.dup2(os.open(os.devnull, os.O_RDONLY), descriptor)


def guard_streams() -> None:
    codecs.register_error(_ANY_TEXT, _escape_unencodable)
    if sys.stdin is None:
        _reserve(0)
        sys.stdin = open(0, closefd=False)  # noqa: SIM115
    sys.stdout = sys.__stdout__ = _guarded(sys.stdout, 1)  # type: ignore[misc]
    sys.stderr = sys.__stderr__ = _guarded(sys.stderr, 2)  # type: ignore[misc]
