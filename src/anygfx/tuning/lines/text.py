"""Finds commands in text that has been through logs, terminals, chats and word processors."""

import re
import unicodedata
from collections.abc import Iterator

ROCBLAS_BENCH, MIOPEN_DRIVER = "rocblas-bench", "MIOpenDriver"

_PROGRAMS = {name.lower(): name for name in (ROCBLAS_BENCH, MIOPEN_DRIVER)}
# A command has a flag or an operation after the name. A folder or a sentence may hold the name too.
_COMMAND = re.compile(
    rf"(?i)({ROCBLAS_BENCH}(?=\S*\s+-)|{MIOPEN_DRIVER}(?=\S*\s+\w+(?:\s+[-#]|\s*$)))(?:\.exe)?\s(.*)"
)
_INVISIBLE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\ufeff\u200b-\u200f\u00ad]")
# The continuation marks of sh, cmd and PowerShell.
_CONTINUATION = re.compile(r"(?:\\|(?<=\s)[\^`])[ \t]*\n")
_END = re.compile(r"(?:^|\s)(?:#|//|\d?>)|[|;&`]")  # a comment, or the shell's own business
_LONG_DASH = re.compile(r"[\u2013\u2014](?=[A-Za-z]\w)")  # what a word processor makes of --
_PLAIN = str.maketrans(
    dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-")
    | dict.fromkeys("\u2018\u2019\u201c\u201d\"'", "")
)


def commands_in(text: str) -> Iterator[tuple[str, ...]]:
    """Each command's words, with the program's usual name first."""
    text = "\n".join(unicodedata.normalize("NFKC", _INVISIBLE.sub("", text)).splitlines())
    for line in _CONTINUATION.sub(" ", text).splitlines():
        if match := _COMMAND.search(_LONG_DASH.sub("--", line).translate(_PLAIN)):
            yield (_PROGRAMS[match[1].lower()], *_END.split(match[2])[0].split())
