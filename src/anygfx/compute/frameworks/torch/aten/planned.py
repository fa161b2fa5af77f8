"""For kernels whose work has several stages, with a look at a count between them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from anygfx.compute.frameworks.torch.aten.replay import replayed
from anygfx.compute.frameworks.torch.aten.traced import Traced, fresh
from anygfx.compute.frameworks.torch.aten.tracer import Tracer, mapped
from anygfx.compute.ops.expressions.nodes import Value


def planned(function: Callable[..., Any]) -> Callable[..., Any]:
    """Turns a function of values, written as a lowering is, into one of real tensors."""

    def trace(tracer: Tracer, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        values, options = mapped(lambda x: x.value if isinstance(x, Traced) else x, (args, kwargs))
        return mapped(lambda x: fresh(x) if isinstance(x, Value) else x, function(*values, **options))

    def untraceable(*_: Any, **__: Any) -> NoReturn:
        raise AssertionError(f"anygfx bug: {function.__name__} can't be traced")

    return replayed(trace, untraceable)
