"""The functions behind Array's methods.

Operations take and return Arrays, so they lie above this package, and plug their functions in here.
"""

import importlib
import importlib.util
import pkgutil
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

from anygfx._support.errors import BadType

_PLUGINS = "anygfx.compute.ops"
Result = TypeVar("Result")

# While `fuse` traces a function, the `ops.tracing.Trace` that records its operations.
TRACE: ContextVar[Any] = ContextVar("trace", default=None)


def require_values(step: str) -> None:
    if TRACE.get():
        raise BadType(
            f"{step} depends on the values of an array or a float argument, which anygfx.fuse doesn't know "
            "as it traces; expected anygfx.where, or this step outside the fused function"
        )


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
