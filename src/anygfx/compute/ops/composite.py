"""Public functions that are written once, from other functions or from expressions, and always run fused."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from anygfx.compute.array.array import Array
from anygfx.compute.array.dispatch import TRACE
from anygfx.compute.ops.expressions.nodes import Value
from anygfx.compute.ops.fusing import Fixed, Fusion
from anygfx.compute.ops.operands import inspectable
from anygfx.compute.runtime.stream import Stream

Function = Callable[..., Array]

_KEYWORD = inspect.Parameter.KEYWORD_ONLY
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
_OUT_AND_STREAM = (
    inspect.Parameter("out", _KEYWORD, default=None, annotation=Any),
    inspect.Parameter("stream", _KEYWORD, default=None, annotation=Stream | None),
)


def composite(*arrays: str, numbers: tuple[str, ...] = ()) -> Callable[[Function], Function]:
    """A decorator that fuses a function, and gives it `out=` and `stream=`.

    The parameters named in `arrays` take anything that can be made an array. Those in `numbers` also keep a
    Python number or None as it is. The others are part of the signature.
    """

    def decorate(function: Function) -> Function:
        signature, fusion = inspect.signature(function, eval_str=True), Fusion(function)
        parameters = list(signature.parameters.values())
        positional = [parameter.name for parameter in parameters if parameter.kind in _POSITIONAL]

        def prepared(name: str, given: Any, trace: Any) -> Any:
            if name in numbers and (given is None or type(given) in (int, float, complex)):
                return given
            if name in arrays or name in numbers:
                return trace.lifted(name, given) if trace else inspectable(name, given)
            if getattr(given, "shape", None) == ():
                given = given.item()
            return Fixed(given) if type(given) is float and not trace else given

        @functools.wraps(function)
        def public(*given: Any, out: Any = None, stream: Stream | None = None, **options: Any) -> Any:
            trace = TRACE.get()
            arguments = [prepared(name, item, trace) for name, item in zip(positional, given, strict=False)]
            arguments += given[len(positional) :]
            options = {name: prepared(name, item, trace) for name, item in options.items()}
            if trace:
                return trace.result(value_of(function(*arguments, **options)), out)
            return fusion(arguments, options, out, stream)

        public.__signature__ = signature.replace(parameters=[*parameters, *_OUT_AND_STREAM])  # type: ignore[attr-defined]
        return public

    return decorate


def value_of(array: Any) -> Value:
    """The expression for an array, inside a function that is being traced."""
    value: Value = TRACE.get().lifted("an operand", array).value
    return value
