"""Runs a function on a module once a program has imported it, without importing it here."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

Hooks = Mapping[str, Callable[[ModuleType], None]]


class _Finder:
    def __init__(self, hooks: Hooks) -> None:
        self._hooks = hooks

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in self._hooks else None
        if spec and spec.loader:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_hook(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:  # an archive's loader serves several modules
                    self._hooks[name](module)

            loader.exec_module = execute_and_hook
        return spec


def when_imported(hooks: Hooks) -> None:
    """`hooks` are by the module's name. Those of modules that are already loaded run at once."""
    sys.meta_path.insert(0, _Finder(hooks))
    for name, hook in hooks.items():
        if module := sys.modules.get(name):
            hook(module)
