"""Registers an operator as `torch.ops.anygfx.NAME`.

`torch.library.custom_op` won't differentiate an operator that updates an input, as batch norm does.
"""

from __future__ import annotations

from typing import Any, ClassVar

import torch
from torch import Tensor

from anygfx.compute.frameworks.torch.device.internals import untraced

_LIBRARY = torch.library.Library("anygfx", "DEF")

Saved = tuple[Any, ...]  # tensors, or None for those that no gradient needs


class Operator:
    """An operator's four parts. All but `backward` take the schema's arguments."""

    schema: ClassVar[str]

    @staticmethod
    def fake(*arguments: Any, **options: Any) -> Any:
        """The results, unwritten. It is all that `torch.compile` runs while it traces."""
        raise NotImplementedError

    @staticmethod
    def run(*arguments: Any, **options: Any) -> Any:
        raise NotImplementedError

    @staticmethod
    def save(*arguments: Any, **options: Any) -> None:
        """Takes the autograd context and the results first."""

    @staticmethod
    def backward(*arguments: Any, **options: Any) -> tuple[Tensor | None, ...]:
        """From the context, its saved tensors and the results' gradients, the first few arguments'."""
        raise NotImplementedError


def register(operator: type[Operator]) -> Any:
    is_traceable = operator.fake is not Operator.fake  # `torch.compile` breaks its graph at the others
    name = _LIBRARY.define(operator.schema, tags=(torch.Tag.pt2_compliant_tag,) if is_traceable else ())
    overload = getattr(torch.ops.anygfx, name).default
    argument_count = len(overload._schema.arguments)

    def below_autograd(*arguments: Any) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return overload(*arguments)

    def forward(context: Any, *arguments: Any) -> Any:
        results = below_autograd(*arguments)
        operator.save(context, results, *arguments)
        return tuple(results) if isinstance(results, list) else results  # autograd doesn't see into a list

    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        saved = context.saved_tensors  # a checkpoint runs its forward again here, and needs autograd
        if _is_differentiating():
            given = operator.backward(context, saved, *gradients)
        else:  # spares each operator in it a trip through Python
            with torch._C._AutoDispatchBelowAutograd():
                given = operator.backward(context, saved, *gradients)
        return given + (None,) * (argument_count - len(given))

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function: Any = type(f"Anygfx{operator.__name__}", (torch.autograd.Function,), methods)

    def with_autograd(*arguments: Any) -> Any:
        return function.apply(*arguments) if _is_differentiating() else below_autograd(*arguments)

    for key in ("CPU", "CUDA", "PrivateUse1"):
        _LIBRARY.impl(name, untraced(operator.run), key)
    _LIBRARY.impl(name, untraced(with_autograd), "Autograd")
    if is_traceable:
        torch.library.register_fake(overload, operator.fake, lib=_LIBRARY)
    return overload


def _is_differentiating() -> bool:
    """Without a graph there may still be forward-mode tangents, which `Function.apply` refuses aloud."""
    return torch.is_grad_enabled() or torch.autograd.forward_ad._current_level >= 0
