"""Names the backend to Dynamo without importing it, which takes seconds."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from anygfx.compute.frameworks.torch.device.current import NAME

_REGISTRY = "torch._dynamo.backends.registry"


def register() -> None:
    if _REGISTRY in sys.modules:
        _add_backend(sys.modules[_REGISTRY])
    else:
        sys.meta_path.insert(0, _WhenImported())


def _add_backend(registry: ModuleType) -> None:
    def backend(*arguments: Any, **options: Any) -> Any:
        return importlib.import_module(f"{__package__}.backend").compile_graph(*arguments, **options)

    if NAME not in registry._COMPILER_FNS:  # the package's entry point may have come first
        registry.register_backend(backend, NAME)


class _WhenImported:
    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        if name != _REGISTRY:
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        execute = spec.loader.exec_module

        def execute_and_register(module: ModuleType) -> None:
            execute(module)
            _add_backend(module)

        spec.loader.exec_module = execute_and_register
        return spec
