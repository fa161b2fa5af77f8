"""Writes src/anygfx/_functions.pyi, which shows the declared functions to type checkers and editors."""

from pathlib import Path

from anygfx.compute.ops.opinfo import public_functions

STUB = Path(__file__).resolve().parents[1] / "src/anygfx/_functions.pyi"


def text() -> str:
    functions = public_functions().items()
    imports = sorted(f"from {function.__module__} import {name} as {name}\n" for name, function in functions)
    return "".join(["# scripts/write_stub.py writes this file.\n# ruff: noqa: I001\n", *imports])


if __name__ == "__main__":
    STUB.write_text(text(), "utf-8")
