"""What the shell offers for a value. It goes by the value's name in the help, so every `G` gets the GPUs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

from anygfx.targets import TARGETS


class _Item(NamedTuple):
    value: str
    help: str | None = None
    type: str = "plain"


def _gpus() -> Iterable[_Item]:
    return (_Item(name, ", ".join(row.products[:2])) for name, row in TARGETS.items())


def _devices() -> Iterable[_Item]:
    return (_Item("hip:0"), _Item("cuda:0"), *(_Item(f"virtual:{gpu.value}", gpu.help) for gpu in _gpus()))


def _operations() -> Iterable[_Item]:
    from anygfx.compute.ops.opinfo import suites

    return map(_Item, suites())


_VALUES: dict[str, Callable[[], Iterable[_Item]]] = {"G": _gpus, "D": _devices, "OP": _operations}


def offer_values(command: Any) -> None:
    for parameter in command.params:
        name = (parameter.metavar or "").strip("[].")
        if name in _VALUES:
            parameter.shell_complete = partial(_matching, _VALUES[name])
        elif "|" in name and " " not in name:
            parameter.shell_complete = partial(_matching, partial(map, _Item, name.split("|")))
    for each in getattr(command, "commands", {}).values():
        offer_values(each)


def _matching(values: Callable[[], Iterable[_Item]], _context: object, typed: str) -> list[_Item]:
    return [item for item in values() if item.value.lower().startswith(typed.lower())]
