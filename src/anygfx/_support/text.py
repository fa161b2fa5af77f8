"""Reads text as people save it, and removes what terminals, log collectors and word processors add.

No line is added or dropped, so messages can give the line numbers of the user's file. The exception is a
line of over 16 KiB that a log collector has split.
"""

from __future__ import annotations

import contextlib
import io
import json
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from anygfx._support.errors import BadValue
from anygfx._support.limits import Limit

STDIN = Path("-")
PIECE_LENGTH = 1 << 20

# No pattern here may scan the same text again from each position: one line can be the whole file.
_TIME = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
_ISO_TIME = rf"\d{{4}}-\d\d-\d\d[T ]{_TIME}(?:Z|[+-]\d\d:?\d\d)?"
_UPTIME = r"\[ {0,8}\d{1,12}\.\d{6}\]"
# After a bare time, "HIP error:" must not pass for a host and a unit.
_HOST_AND_UNIT = r" [\w.-]{1,255}+ (?:[^\s\[]{1,64}+\[\d{1,10}\]|kernel):"
_PREFIXES = (
    r" {0,3}>",  # a quotation, or a shell's second prompt
    rf"\w{{2,9}}+\.? [ \d]?\d {_TIME} [\w.-]{{1,255}}+ \S{{1,80}}+(?<=:)",  # journald and syslog
    rf"(?:\w{{3}} )?{_ISO_TIME}(?: [A-Z]{{3,5}})?{_HOST_AND_UNIT}",  # journalctl -o short-iso, short-full
    rf"{_UPTIME}(?:{_HOST_AND_UNIT})?",  # dmesg
    rf"{_ISO_TIME} std(?:out|err) F(?!\S)",  # the files of Kubernetes
    rf"(?:{_ISO_TIME}|\[{_ISO_TIME}\])(?!\S| std(?:out|err) P )",  # --timestamps of Docker and kubectl
    r"\w[\w.-]{0,127}+ {1,64}+\|(?!\S)",  # Docker Compose
    r"\[pod/[\w./-]{1,400}+\]",  # kubectl --prefix
    r"\[rank\d{1,6}\]:",  # torchrun
)
# The lookahead only saves time, on YAML's lines.
_PREFIX = re.compile(rf"\n(?![-\n]| {{4}}|  ?[^ >])(?:(?:{'|'.join(_PREFIXES)}) ?){{1,8}}+")
_JSON_RECORD = re.compile(r'^\{(?:[^\n]{0,4000}?[, ])?"(?:log|MESSAGE)" ?: ?(".*)\n', re.M)
_PARTIAL_RECORD = re.compile(rf"^{_ISO_TIME} std(?:out|err) P (.*)\n", re.M)
_DOCKER_RECORD_BYTES = 16384

# Colours, a progress bar's moves, and links.
_CODE = re.compile(r"\x1b(?:\[[0-9;:?]{0,40}+[mKhlA-G]|\(B|\]8;[^\x07\x1b\n]{0,2000}+(?:\x07|\x1b\\))")
# Colours whose escape character syslog, `cat -v` or a web page has replaced or lost.
_SPOILT_COLOUR_END = re.compile(r"\[[0-9;]{1,20}+m")
_SPOILT_COLOUR = re.compile(rf"(?:\^\[|#033|\\033|\\x1b|\\u001b|[\u241b\ufffd])?{_SPOILT_COLOUR_END.pattern}")

_LOOKALIKES = {
    **dict.fromkeys("\xad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff", ""),
    **dict.fromkeys("\x85\xa0\u2028\u2029\u202f\u205f\u3000", " "),
    **dict.fromkeys(map(chr, range(0x2000, 0x200B)), " "),
    **dict.fromkeys("\u2010\u2011\u2012\u2212", "-"),
    **{chr(code + 0xFEE0): chr(code) for code in range(ord("!"), ord("~") + 1)},  # full-width forms
}
_LOOKALIKE = re.compile(f"[{''.join(_LOOKALIKES)}]")
_DASH_OF_A_LONG_FLAG = re.compile(r"[\u2013\u2014](?<!\S.)(?=[A-Za-z]\w)")
# One that stands between spaces is a sentence's, unless it starts an item of a list.
_DASHES_FOR_HYPHENS = re.compile(r"[\u2013\u2014](?=\S)|\n[ -]*+[\u2013\u2014][ \u2013\u2014-]*+")
_HYPHENS = str.maketrans("\u2013\u2014", "--")
_CURLY = {**dict.fromkeys("\u2018\u2019\u201a", "'"), **dict.fromkeys("\u201c\u201d\u201e", '"')}
# Between straight quotes, a curly one is content.
_QUOTE = re.compile(rf"""(?<!\w)(?:"[^"\n]*+"|'[^'\n]*+')|[{"".join(_CURLY)}]""")
_FENCE = re.compile(r"^ {0,3}(?:```++|~~~++)[^`\n]*+$", re.M)


def name_of(source: Path) -> str:
    return "standard input" if source == STDIN else str(source)


def read_text(source: Path, limit: Limit) -> str:
    """A file, or standard input for `-`, cleaned."""
    return "".join(read_pieces(source, limit))


def read_pieces(source: Path, limit: Limit) -> Iterator[str]:
    """As `read_text`, some whole lines at a time."""
    if source != STDIN:
        limit.check(os.stat(source).st_size, source)
    # A pipe has no size, and may have no end. Nothing is cleaned until it is known to fit.
    data = _read(source, limit.most + 1)
    limit.check(len(data), name_of(source))
    return _pieces(data)


def read_start(source: Path, size: int) -> str:
    return "".join(_pieces(_read(source, size)))


def cleaned(text: str) -> str:
    # With a line break before it, the first line needs no patterns of its own.
    text = _PREFIX.sub("\n", _without_codes(f"\n{text}"))
    if (messages := _unwrapped(text)) != text:
        text = _PREFIX.sub("\n", _without_codes(messages))
    return _plain_punctuation(text)[1:]


def fenced_block(text: str, name: object) -> str:
    """If the text is Markdown with a block of code, that block, below as many empty lines as it was."""
    if "```" not in text and "~~~" not in text:
        return text
    fences = _FENCE.finditer(text)
    opening, closing, another = (next(fences, None) for _ in range(3))
    if another:
        line = text.count("\n", 0, another.start()) + 1
        raise BadValue(f"{name}:{line}: a second block of code starts here; keep only the one to read")
    if opening and closing:
        return "\n" * text.count("\n", 0, opening.end()) + text[opening.end() : closing.start()]
    return _FENCE.sub("", text)


def _read(source: Path, size: int) -> bytes:
    if source != STDIN:
        with open(source, "rb") as file:
            return file.read(size)
    if sys.stdin is None:
        raise BadValue("standard input is closed")
    return sys.stdin.buffer.read(size)


def _pieces(data: bytes) -> Iterator[str]:
    # PowerShell saves UTF-16. A log that was rotated while open starts with zeros, and is not UTF-32.
    encoding = json.detect_encoding(data) if any(data[:4]) else "utf-8"
    file = io.TextIOWrapper(io.BytesIO(data), encoding, errors="replace", newline="\n")
    while piece := file.read(PIECE_LENGTH) + file.readline():
        yield cleaned(piece)


def _unwrapped(text: str) -> str:
    """The messages in records of Docker, journald and Kubernetes. A line that they split is joined again."""
    if '"log"' in text or '"MESSAGE"' in text:
        text = _JSON_RECORD.sub(_message, text if text.endswith("\n") else f"{text}\n")
    return _PARTIAL_RECORD.sub(r"\1", text) if " stdout P " in text or " stderr P " in text else text


def _message(record: re.Match[str]) -> str:
    with contextlib.suppress(json.JSONDecodeError):
        message = json.JSONDecoder().raw_decode(record[1])[0].encode(errors="replace")
        is_split = len(message) == _DOCKER_RECORD_BYTES
        return str(message.decode()) + "\n" * (not is_split and not message.endswith(b"\n"))
    return record[0]


def _without_codes(text: str) -> str:
    # The zeros are those of UTF-16 that PowerShell's >> has added to a file in UTF-8.
    text = text.replace("\0", "")
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    if "\x1b" in text:
        text = _CODE.sub("", text)
    if _SPOILT_COLOUR_END.search(text):
        text = _SPOILT_COLOUR.sub("", text)
    return text if text.isascii() else _LOOKALIKE.sub(lambda match: _LOOKALIKES[match[0]], text)


def _plain_punctuation(text: str) -> str:
    if "\u2013" in text or "\u2014" in text:
        text = _DASH_OF_A_LONG_FLAG.sub("--", text)
        text = _DASHES_FOR_HYPHENS.sub(lambda match: match[0].translate(_HYPHENS), text)
    if any(quote in text for quote in _CURLY):
        text = _QUOTE.sub(lambda match: _CURLY.get(match[0], match[0]), text)
    return text
