"""What `doctor` has to say about a machine."""

from __future__ import annotations

from typing import NamedTuple


class Finding(NamedTuple):
    message: str
    fix: str | None = None
    is_problem: bool = False


def problem(message: str, fix: str) -> Finding:
    return Finding(message, fix, True)
