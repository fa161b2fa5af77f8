"""The functions behind Array's methods.

Operations take and return Arrays, so they lie above this package, and plug their functions in here.
"""

import importlib
import importlib.util
import pkgutil
from collections.abc import Callable
from typing import TypeVar

_PLUGINS = "anygfx.compute.ops"
Result = TypeVar("Result")


def load_operations() -> None:
    """Imports every module that may declare an operation. Of a package, that is only its functions.py."""
    for module in pkgutil.iter_modules(importlib.import_module(_PLUGINS).__path__, f"{_PLUGINS}."):
        name = f"{module.name}.functions" if module.ispkg else module.name
        if importlib.util.find_spec(name):
            importlib.import_module(name)


class DispatchTable(dict[str, Callable[..., Result]]):
    def __missing__(self, name: str) -> Callable[..., Result]:
        load_operations()
        if name not in self:
            raise KeyError(name)
        return self[name]
