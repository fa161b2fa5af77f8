"""Reads a file or standard input as text, up to a limit. Only the line endings are changed."""

import io
import json
import sys
from collections.abc import Iterator
from pathlib import Path

from anygfx._support.errors import BadValue
from anygfx._support.limits import Limit

STDIN = Path("-")
PIECE_LENGTH = 1 << 20


def name_of(source: Path) -> str:
    return "standard input" if source == STDIN else str(source)


def read_text(source: Path, limit: Limit) -> str:
    return "".join(decode(read_bytes(source, limit)))


def read_bytes(source: Path, limit: Limit) -> bytes:
    if source != STDIN:
        limit.check(source.stat().st_size, source)
    data = read_start(source, limit.most + 1)  # a pipe has no size, and may have no end
    limit.check(len(data), name_of(source))
    return data


def read_start(source: Path, size: int) -> bytes:
    if source != STDIN:
        with open(source, "rb") as file:
            return file.read(size)
    if sys.stdin is None:
        raise BadValue("standard input is closed")
    return sys.stdin.buffer.read(size)


def decode(data: bytes) -> Iterator[str]:
    """Yields some whole lines at a time. The standard library tells UTF-8 from PowerShell's UTF-16."""
    file = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), errors="replace", newline="\n")
    while piece := file.read(PIECE_LENGTH) + file.readline():
        yield unix_newlines(piece)


def unix_newlines(text: str) -> str:
    """A terminal turns a Windows program's CR LF into CR CR LF, which is still one line break."""
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
