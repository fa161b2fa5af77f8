"""Writes the first part of docs/reference.md from the docstrings and the commands' help.

The look-up tables from "Conventions" on are edited in the page itself, and are kept as they are.
"""

import inspect
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import anygfx
from anygfx.cli.application import root_command

PAGE = Path(__file__).resolve().parents[1] / "docs/reference.md"
_HEAD = """\
# Reference

`python scripts/write_reference.py` writes [Python](#python) and [Commands](#commands) from the docstrings
and `--help`. The look-up tables from [Conventions](#conventions) on are edited here.

## Python
"""
_FIRST_KEPT_HEADING = "\n## Conventions\n"
_ELEMENTWISE = "[Element-wise](#operations), as in NumPy."


def _row(*cells: str) -> str:
    return f"| {' | '.join(' '.join(cell.split()).replace('|', '&#124;') for cell in cells)} |"


def _table(*headings: str) -> str:
    return f"\n{_row(*headings)}\n{'|---' * len(headings)}|"


def _parameters(function: Any) -> str:
    parameters = inspect.signature(function).parameters.values()
    plain = [
        parameter.replace(annotation=parameter.empty) for parameter in parameters if parameter.name != "self"
    ]
    return str(inspect.Signature(plain)).replace("<class 'numpy.float32'>", "float32")


def _functions(module: ModuleType, prefix: str = "") -> Iterator[str]:
    elementwise = defaultdict(list)
    for name in sorted(module.__all__):
        member = getattr(module, name)
        if inspect.ismodule(member):
            yield from _functions(member, f"{name}.")
        elif callable(member) and not inspect.isclass(member):
            if ".elementwise." in member.__module__ and name not in ("astype", "where"):
                elementwise[_parameters(member)].append(f"`{name}`")
            else:
                yield _row(f"`{prefix}{name}{_parameters(member)}`", member.__doc__ or "")
    for parameters, names in elementwise.items():
        yield _row(f"{', '.join(names)}, each `{parameters}`", _ELEMENTWISE)


def _members(kind: type) -> Iterator[str]:
    for name, member in inspect.getmembers(kind):
        if isinstance(member, property) and not name.startswith("_"):
            yield f"`{name}`"
        elif inspect.isfunction(member) and (name == "__call__" or not name.startswith("_")):
            yield f"`{name}{_parameters(member)}`"


def _classes() -> Iterator[str]:
    for module, prefix in ((anygfx, ""), (anygfx.sparse, "sparse.")):
        for name in sorted(module.__all__):
            kind = getattr(module, name)
            if inspect.isclass(kind) and not issubclass(kind, BaseException):
                yield _row(f"`{prefix}{name}`", ", ".join(_members(kind)))


def _command(name: str, command: Any) -> Iterator[str]:
    if hasattr(command, "commands"):
        for key, subcommand in command.commands.items():
            yield from _command(f"{name} {key}", subcommand)
        return
    yield f"\n### {name}\n\n{' '.join(command.help.partition(chr(10) * 2)[0].split())}"
    yield _table("Argument", "Meaning")
    for parameter in command.params:
        if not getattr(parameter, "hidden", False):
            is_option = parameter.param_type_name == "option"
            value = "" if is_option and parameter.is_flag else parameter.metavar or parameter.name.upper()
            flags = ", ".join((*parameter.opts, *parameter.secondary_opts)) if is_option else ""
            yield _row(f"`{f'{flags} {value}'.strip()}`".replace("|", " or "), parameter.help or "")


def text() -> str:
    lines = [_HEAD.rstrip(), _table("Function", "Does"), *_functions(anygfx)]
    lines += [_table("Class", "Has"), *_classes(), "\n## Commands", *_command("anygfx", root_command())]
    page = PAGE.read_text("utf-8")
    return "\n".join(lines) + "\n" + page[page.index(_FIRST_KEPT_HEADING) :]


if __name__ == "__main__":
    PAGE.write_text(text(), "utf-8")
