"""Reads a shell script for the programs that it starts. Nothing is run, and every branch counts as taken."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from anygfx._support.files import real

_UNKNOWN = "\0"
"""Stands for a value that only running the script would give."""
_ASSIGNMENT = re.compile(r"(\w+)=(.*)", re.DOTALL)
_PARAMETER = re.compile(r"(\w+)(?:\[0\])?(?:(:?[-+=]|%)(.*))?", re.DOTALL)
_NAME = re.compile(r"[A-Za-z_]\w*|.?", re.DOTALL)
_BEFORE_A_COMMAND = {
    *("exec", "env", "export", "nohup", "time", "command", "readonly", "local"),
    *("if", "then", "else", "elif", "do", "{", "!"),
}
_CLOSING = {"(": ")", "{": "}"}
_DEEPEST_NESTING = 16


class Started(NamedTuple):
    program: Path
    arguments: list[Path]
    """Those that are files."""
    environment: dict[str, str]


def started_by(script: Path, text: str, environment: Mapping[str, str]) -> list[Started]:
    shell = _Shell({**environment, "0": str(script), "BASH_SOURCE": str(script), "PWD": os.getcwd()})
    return list(shell.run(text))


class _Shell:
    def __init__(self, variables: dict[str, str], depth: int = 0) -> None:
        self._variables, self._depth = variables, depth

    def run(self, text: str) -> Iterator[Started]:
        for words in self._commands(text):
            while words and (words[0] in _BEFORE_A_COMMAND or words[0].startswith("-") or "=" in words[0]):
                if assignment := _ASSIGNMENT.fullmatch(words.pop(0)):
                    self._variables[assignment[1]] = assignment[2]
            if not words or self._built_in(words) is not None:
                continue
            files = [path for word in words[1:] if os.path.isfile(path := self._path(word))]
            if words[0] in (".", "source"):
                # A Python environment's script, whose effect is known.
                for folder in (file.parent for file in files if file.name == "activate"):
                    self._variables["PATH"] = f"{folder}{os.pathsep}{self._variables.get('PATH', '')}"
            elif _UNKNOWN not in words[0] and (program := self._program(words[0])):
                yield Started(program, files, self._environment())

    def _environment(self) -> dict[str, str]:
        return {
            name: os.pathsep.join(part for part in value.split(os.pathsep) if _UNKNOWN not in part)
            for name, value in self._variables.items()
        }

    def _path(self, word: str) -> Path:
        return Path(self._variables["PWD"], word)

    def _program(self, word: str) -> Path | None:
        name = str(self._path(word)) if "/" in word else word
        found = None if _UNKNOWN in name else shutil.which(name, path=self._environment().get("PATH"))
        return Path(found) if found else None

    def _built_in(self, words: list[str]) -> str | None:
        """The output of the commands by which a script finds its own folder, and None for any other."""
        operands = [word for word in words[1:] if not word.startswith("-")] or [_UNKNOWN]
        if words[0] == "cd":
            self._variables["PWD"] = os.path.normpath(self._path(operands[0]))
            return ""
        if words[0] == "pwd":
            return self._variables["PWD"]
        if words[0] == "dirname":
            return _UNKNOWN if _UNKNOWN in operands[0] else os.path.dirname(operands[0]) or "."
        if words[0] in ("realpath", "readlink"):
            path = self._path(operands[0])
            return _UNKNOWN if _UNKNOWN in str(path) else str(real(path))
        return None

    def _commands(self, text: str) -> Iterator[list[str]]:
        """Each command's words, expanded only once the command before it has had its effect."""
        words: list[str] = []
        at = 0
        while at < len(text):
            if text[at] in "\n;&|()":
                yield from [words] if words else []
                words, at = [], at + 1
            elif text[at] == "#":
                at = (text + "\n").index("\n", at)
            elif text[at].isspace() or text.startswith("\\\n", at):
                at += 2 if text[at] == "\\" else 1
            else:
                word, at = self._word(text, at)
                words += [] if re.match(r"\d?[<>]", word) else [word]
        yield from [words] if words else []

    def _word(self, text: str, at: int, is_whole: bool = False) -> tuple[str, int]:
        """The word that starts at `at`, and where it ends. With `is_whole`, spaces don't end it."""
        word, quote = "", ""
        if text.startswith("~/", at):
            word, at = self._variables.get("HOME", _UNKNOWN), at + 1
        while at < len(text) and (quote or is_whole or not (text[at].isspace() or text[at] in ";&|()")):
            character = text[at]
            at += 2 if not quote and text.startswith(">&", at) else 1
            if character == quote or (not quote and character in "'\""):
                quote = "" if quote else character
            elif quote == "'" or character not in "\\$`":
                word += character
            elif character == "\\":
                word, at = word + text[at : at + 1].strip("\n"), at + 1
            else:
                value, at = self._expansion(text, at - 1)
                word += value
        return word, at

    def _expansion(self, text: str, at: int) -> tuple[str, int]:
        opening = text[at + 1 : at + 2]
        if text[at] == "`":
            end = (text + "`").index("`", at + 1)
            return self._output(text[at + 1 : end]), end + 1
        if opening not in _CLOSING:
            name = _NAME.findall(text[at + 1 : at + 256])[0]
            return self._parameter(name), at + 1 + len(name)
        end, depth = at + 2, 1
        while end < len(text) and (depth := depth + {opening: 1, _CLOSING[opening]: -1}.get(text[end], 0)):
            end += 1
        inner = text[at + 2 : end]
        return self._output(inner) if opening == "(" else self._parameter(inner), end + 1

    def _inner(self) -> _Shell:
        return _Shell(dict(self._variables), self._depth + 1)

    def _output(self, text: str) -> str:
        if self._depth > _DEEPEST_NESTING:
            return _UNKNOWN
        shell = self._inner()
        outputs = (shell._built_in(words) for words in shell._commands(text))
        return "".join(_UNKNOWN if output is None else output for output in outputs)

    def _parameter(self, text: str) -> str:
        match = _PARAMETER.fullmatch(text)
        if match is None or self._depth > _DEEPEST_NESTING:
            return _UNKNOWN
        name, operator, operand = match.groups("")
        value = self._variables.get(name, "")
        if not operator:
            return _UNKNOWN if name.isdecimal() and not value else value
        if operator == "%":
            return value.rpartition("/")[0] if operand == "/*" else _UNKNOWN
        other = self._inner()._word(operand, 0, is_whole=True)[0]
        return (other if value else "") if operator.endswith("+") else value or other
