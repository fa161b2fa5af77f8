"""What the frameworks need to call a declared function of which they know only the signature."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Mapping
from typing import Any, NamedTuple

from anygfx.compute.array.array import Array
from anygfx.compute.ops.opinfo import Function, operations
from anygfx.compute.runtime.buffer import memory_of

_SET_BY_FRAMEWORK = ("out", "stream", "device")


class Declared(NamedTuple):
    function: Function
    signature: inspect.Signature  # without the parameters that are the framework's business

    @property
    def operands(self) -> list[str]:
        """The parameters that take arrays. By convention they, and `dtype`, are annotated `Any`."""
        parameters = self.signature.parameters
        return [name for name in parameters if parameters[name].annotation is Any and name != "dtype"]

    @property
    def gives_one(self) -> bool:
        return self.signature.return_annotation is Array

    @property
    def no_gradient(self) -> str:
        return f"anygfx's {self.function.__name__} has no gradient; use the framework's own function there"

    def __call__(self, arguments: Mapping[str, Any]) -> list[Array]:
        """A framework doesn't expect its tensors to change, so an update of one is refused as read-only."""
        borrowed = [memory_of(argument) for argument in arguments.values() if isinstance(argument, Array)]
        for memory in borrowed:
            memory.writable = False
        bound = inspect.BoundArguments(self.signature, dict(arguments))
        results = self.function(*bound.args, **bound.kwargs)
        arrays = [results] if isinstance(results, Array) else results
        return [array.copy() if memory_of(array) in borrowed else array for array in arrays]


def declared(name: str) -> Declared | None:
    """None unless a function of this name takes arrays, and returns an array or several."""
    functions = () if name.startswith("_") else (function for op in operations() for function in op.functions)
    if not (function := next((function for function in functions if function.__name__ == name), None)):
        return None
    signature = inspect.signature(function, eval_str=True)
    kept = [parameter for key, parameter in signature.parameters.items() if key not in _SET_BY_FRAMEWORK]
    if any(parameter.kind == parameter.VAR_POSITIONAL for parameter in kept):
        return None
    found = Declared(function, signature.replace(parameters=kept))
    result = typing.get_origin(signature.return_annotation) or signature.return_annotation
    gives_arrays = result is Any or (isinstance(result, type) and issubclass(result, Array | list | tuple))
    return found if gives_arrays and found.operands else None
