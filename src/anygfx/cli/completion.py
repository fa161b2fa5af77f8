"""The values that Typer offers to a shell's completion."""

from typing import Any

import typer

from anygfx.targets import TARGETS


def gpu_option(*names: str, help: str) -> Any:
    return typer.Option(*names, metavar="G", autocompletion=gpus, help=help)


def gpus(incomplete: str) -> list[tuple[str, str]]:
    return _matching({name: ", ".join(row.products[:2]) for name, row in TARGETS.items()}, incomplete)


def device_specs(incomplete: str) -> list[tuple[str, str]]:
    virtual = {f"virtual:{name}": products for name, products in gpus("")}
    return _matching({"hip:0": "", "cuda:0": "", **virtual}, incomplete)


def _matching(descriptions: dict[str, str], typed: str) -> list[tuple[str, str]]:
    """Case is ignored. Typer drops an offer that doesn't start as typed, so each keeps that start."""
    names = (name for name in descriptions if name.startswith(typed.lower()))
    return [(typed + name[len(typed) :], descriptions[name]) for name in names]
