"""The values that Typer offers to a shell's completion."""

from typing import Any

import typer

from anygfx.targets import TARGETS


def gpu_option(*names: str, help: str) -> Any:
    return typer.Option(*names, metavar="G", autocompletion=gpus, help=help)


def gpus() -> list[tuple[str, str]]:
    return [(name, ", ".join(row.products[:2])) for name, row in TARGETS.items()]


def device_specs() -> list[str | tuple[str, str]]:
    return ["hip:0", "cuda:0", *((f"virtual:{name}", products) for name, products in gpus())]
