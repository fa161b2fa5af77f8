"""Writes docs/reference.md from the docstrings and the commands' help."""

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

`python scripts/write_reference.py` writes this page. `help()` and `--help` say more.

## Python

[Compute from Python](python.md) explains these. [PyTorch and TensorFlow](frameworks.md) have their own page.
"""
_ELEMENTWISE = "[Element-wise](primitives.md#element-wise-functions), as in NumPy."


def _row(*cells: str) -> str:
    return f"| {' | '.join(' '.join(cell.split()).replace('|', '&#124;') for cell in cells)} |"


def _table(*headings: str) -> str:
    return f"\n{_row(*headings)}\n{'|---' * len(headings)}|"


def _summary(thing: object) -> str:
    return (thing.__doc__ or "").strip().partition("\n\n")[0]


def _parameters(function: Any) -> str:
    parameters = inspect.signature(function).parameters.values()
    plain = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return str(inspect.Signature(plain)).replace("<class 'numpy.float32'>", "float32")


def _functions(module: ModuleType, prefix: str = "") -> Iterator[str]:
    elementwise = defaultdict(list)
    for name in sorted(module.__all__):
        member = getattr(module, name)
        if inspect.ismodule(member):
            yield from _functions(member, f"{name}.")
        elif callable(member) and not inspect.isclass(member):
            if member.__module__.endswith("elementwise") and name not in ("astype", "where"):
                elementwise[_parameters(member)].append(f"`{name}`")
            else:
                yield _row(f"`{prefix}{name}{_parameters(member)}`", _summary(member))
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
        for key, each in command.commands.items():
            yield from _command(f"{name} {key}", each)
        return
    yield f"\n### {name}\n\n{' '.join(command.help.partition(chr(10) * 2)[0].split())}"
    yield _table("Argument", "Meaning")
    for each in command.params:
        if not getattr(each, "hidden", False):
            is_option = each.param_type_name == "option"
            value = "" if is_option and each.is_flag else each.metavar or each.name.upper()
            flags = ", ".join((*each.opts, *each.secondary_opts)) if is_option else ""
            yield _row(f"`{f'{flags} {value}'.strip()}`".replace("|", " or "), each.help or "")


def text() -> str:
    lines = [_HEAD.rstrip(), _table("Function", "Does"), *_functions(anygfx)]
    lines += [_table("Class", "Has"), *_classes(), "\n## Commands", *_command("anygfx", root_command())]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(text(), "utf-8")
