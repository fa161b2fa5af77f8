"""The public interface as lines of text. Each line is one promise, so an addition changes no other."""

import dataclasses
import importlib
import inspect
from functools import partial
from pathlib import Path

from interface.reports import json_fields

from anygfx.cli.application import root_command
from anygfx.compute.ops.conv.find import Candidate, Choice
from anygfx.compute.runtime.device import MemoryInfo
from anygfx.prove.engine import Counts

FRAMEWORKS = ("torch", "tensorflow")
_RETURNED = (MemoryInfo, Counts, Choice, Candidate)  # users get these, but don't import them
_NOT_BEHAVIOUR = {"__init__", "__new__", "__repr__", "__getnewargs__", "__replace__", "__annotate_func__"}


def file_of(name):
    return Path(__file__).with_name(f"{name}.txt")


def pinned(name):
    return file_of(name).read_text("utf-8").splitlines() if file_of(name).exists() else []


def _function(name, function, is_method=False):
    """Keyword-only parameters have no order, so each has its own line."""
    parameters = list(inspect.signature(function).parameters.values())[is_method:]
    plain = [each.replace(annotation=each.empty) for each in parameters]
    yield f"{name}{inspect.Signature([each for each in plain if each.kind != each.KEYWORD_ONLY])}"
    yield from (f"{name}(*, {each})" for each in plain if each.kind == each.KEYWORD_ONLY)


def _is_ours(kind):
    return kind.__module__.startswith("anygfx")


def _class(name, kind, is_made_by_users):
    if issubclass(kind, BaseException):
        yield from (f"{name} derives from {base.__name__}" for base in kind.__mro__[1:-2])
        return
    yield f"class {name}"
    if is_made_by_users:
        foreign = next(base for base in kind.__mro__ if not _is_ours(base) and base.__name__ == kind.__name__)
        yield f"{name} derives from {foreign.__module__.partition('.')[0]}'s {foreign.__name__}"
        yield from _function(name, kind.__init__, is_method=True)
        return
    if is_data := dataclasses.is_dataclass(kind):
        yield from (f"{name}.{field.name}" for field in dataclasses.fields(kind))
    yield from (f"{name}.{field} is item {place}" for place, field in enumerate(getattr(kind, "_fields", ())))
    members = {key: each for base in filter(_is_ours, kind.__mro__[::-1]) for key, each in vars(base).items()}
    for key, member in sorted(members.items()):
        is_special = key.startswith("__") and key not in _NOT_BEHAVIOUR
        if key.startswith("_") and not is_special:
            continue
        if isinstance(member, property):
            yield f"{name}.{key}"
        elif inspect.isfunction(member) and not (is_data and member.__code__.co_filename.startswith("<")):
            yield from _function(f"{name}.{key}", member, is_method=True)


def _module(name):
    module = importlib.import_module(name)
    for key in sorted(module.__all__):
        member = getattr(module, key)
        if inspect.ismodule(member):
            yield from _module(member.__name__)
        elif inspect.isclass(member):
            yield from _class(f"{name}.{key}", member, is_made_by_users=name == "anygfx.tensorflow")
        elif callable(member):
            yield from _function(f"{name}.{key}", member)
        else:
            yield f"{name}.{key}"


def _python():
    yield from _module("anygfx")
    for kind in _RETURNED:
        yield from _class(kind.__name__, kind, is_made_by_users=False)


def _command(name, command):
    yield name
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for place, each in enumerate(arguments, 1):
        yield f"{name}: argument {place}" + ", many" * (each.nargs == -1) + ", required" * each.required
    for each in (each for each in command.params if each not in arguments):
        facts = ("" if each.is_flag else " VALUE") + ", many" * each.multiple + ", required" * each.required
        default = "" if each.is_flag or each.default is None else f", by default {each.default!r}"
        yield from (f"{name} {flag}{facts}{default}" for flag in (*each.opts, *each.secondary_opts))
    for key, each in getattr(command, "commands", {}).items():
        yield from _command(f"{name} {key}", each)


LISTINGS = {
    "python": _python,
    **{name: partial(_module, f"anygfx.{name}") for name in FRAMEWORKS},
    "commands": lambda: _command("anygfx", root_command()),
    "json": json_fields,
}
