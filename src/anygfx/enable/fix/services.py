"""A program that systemd starts gets its variables from its unit, not from the user's shell."""

from __future__ import annotations

import contextlib
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from anygfx._support.text import unix_newlines
from anygfx._support.wording import command_line
from anygfx.enable.fix.machine import Machine
from anygfx.enable.fix.program import identity_of
from anygfx.enable.knowledge.hip_runtime import matching
from anygfx.enable.port.disk import text_of

_UNIT_FOLDERS = ("etc/systemd/system", "usr/lib/systemd/system", "lib/systemd/system")
_DROP_IN = "anygfx.conf"


@dataclass(frozen=True)
class Service:
    name: str
    drop_in: Path
    """The file for the variables that `fix` asks for."""
    environment: Mapping[str, str]
    own_lines: list[str]
    """What that file holds already."""

    def commands(self, variables: Mapping[str, str | None]) -> list[str]:
        """Those that restart it with these variables, of which None is one to unset."""
        restart = command_line("sudo", "systemctl", "restart", self.name)
        if not variables:
            return [restart]
        lines = [
            f"UnsetEnvironment={name}" if value is None else f'Environment="{name}={_escaped(value)}"'
            for name, value in variables.items()
        ]
        kept = [line for line in self.own_lines if variables.keys().isdisjoint(re.findall(r"\w+", line))]
        content = command_line("printf", r"%s\n", *dict.fromkeys(["[Service]", *kept, *lines]))
        return [
            command_line("sudo", "mkdir", "-p", self.drop_in.parent),
            f"{content} | {command_line('sudo', 'tee', self.drop_in)}",
            f"sudo systemctl daemon-reload && {restart}",
        ]

    def undoing_commands(self) -> list[str]:
        removal = [command_line("sudo", "rm", self.drop_in), "sudo systemctl daemon-reload"]
        return [*(removal if self.own_lines else ()), *self.commands({})]


def service_of(program: Path, machine: Machine) -> Service | None:
    name = program.name
    units = [machine.root / folder / f"{name}.service" for folder in _UNIT_FOLDERS]
    unit = next((unit for unit in units if unit.is_file()), None)
    if unit is None:
        return None
    drop_ins = units[0].with_suffix(".service.d")
    files = [unit, *sorted(matching(drop_ins, "*.conf"))]
    settings = [_setting(line) for file in files for line in _lines(file)]
    started = [Path(words[0].lstrip("@-:+!")) for key, words in settings if key == "ExecStart" and words]
    if identity_of(program) not in map(identity_of, started):
        return None
    assigned = (word.partition("=") for key, words in settings if key == "Environment" for word in words)
    unset = {word for key, words in settings if key == "UnsetEnvironment" for word in words}
    environment = {
        variable: value.replace("%%", "%") for variable, _, value in assigned if variable not in unset
    }
    return Service(name, drop_ins / _DROP_IN, environment, _lines(drop_ins / _DROP_IN))


def _escaped(value: str) -> str:
    return value.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")


def _lines(file: Path) -> list[str]:
    text = unix_newlines(text_of(file)).replace("\\\n", " ")
    return list(filter(None, map(str.strip, text.splitlines())))


def _setting(line: str) -> tuple[str, list[str]]:
    key, _, value = line.partition("=")
    with contextlib.suppress(ValueError):  # systemd, too, passes over a line with an open quote
        return key.strip(), shlex.split(value)
    return key.strip(), []
