"""Registers an operator as `torch.ops.anygfx.NAME`.

`torch.library.custom_op` won't differentiate an operator that updates an input, as batch norm does.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.overrides import has_torch_function

from anygfx.compute.frameworks.torch.device.internals import untraced
from anygfx.compute.frameworks.torch.repeats import repeating

_LIBRARY = torch.library.Library("anygfx", "DEF")

_BACKENDS = ("CPU", "CUDA", "PrivateUse1")
_KERNELS: dict[Any, Callable[..., Any]] = {}  # by overload
_ENTRIES: dict[Any, Callable[..., Any]] = {}  # likewise, with autograd
_acting_keys: dict[int, list[str]] = {}
_PLAIN_KEYS = [[backend] for backend in _BACKENDS]
_PASSED_THROUGH = ("Autograd", "Autocast", "ADInplaceOrView", "BackendSelect")  # how keys' names begin

Saved = tuple[Any, ...]  # tensors, or None for those that no gradient needs


class Operator:
    """An operator's four parts. All but `backward` take the schema's arguments."""

    schema: ClassVar[str]
    is_one_operation: ClassVar[bool] = True  # as `repeating` needs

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
        """From the context, its saved tensors and the results' gradients, the first few arguments'.

        `context.kernel_of(operator)` is the quickest right way to call another operator.
        """
        raise NotImplementedError


def register(operator: type[Operator]) -> Any:
    is_traceable = operator.fake is not Operator.fake  # `torch.compile` breaks its graph at the others
    name = _LIBRARY.define(operator.schema, tags=(torch.Tag.pt2_compliant_tag,) if is_traceable else ())
    overload = getattr(torch.ops.anygfx, name).default
    argument_count = len(overload._schema.arguments) + 1
    run = _KERNELS[overload] = repeating(operator.run) if operator.is_one_operation else operator.run

    def below_autograd(is_plain: bool, *arguments: Any) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return run(*arguments) if is_plain else overload(*arguments)

    def forward(context: Any, *given: Any) -> Any:
        *arguments, context.is_plain = given
        results = below_autograd(context.is_plain, *arguments)
        operator.save(context, results, *arguments)
        return tuple(results) if isinstance(results, list) else results  # autograd doesn't see into a list

    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        saved = context.saved_tensors  # a checkpoint runs its forward again here, and needs autograd
        is_differentiating = _is_differentiating()
        is_plain = context.is_plain and not is_differentiating and _are_plain(saved + gradients)
        context.kernel_of = _KERNELS.get if is_plain else _itself
        if is_differentiating:
            given = operator.backward(context, saved, *gradients)
        else:  # spares each operator in it a trip through Python
            with torch._C._AutoDispatchBelowAutograd():
                given = operator.backward(context, saved, *gradients)
        return given + (None,) * (argument_count - len(given))

    methods = {"forward": staticmethod(forward), "backward": staticmethod(untraced(backward))}
    function: Any = type(f"Anygfx{operator.__name__}", (torch.autograd.Function,), methods)

    apply_plainly = super(torch.autograd.Function, function).apply  # without the steps for functorch

    def with_autograd(keys: torch.DispatchKeySet, *arguments: Any) -> Any:
        return enter(_acting(keys) in _PLAIN_KEYS, arguments)

    def enter(is_plain: bool, arguments: tuple[Any, ...]) -> Any:
        if not _is_differentiating():
            return below_autograd(is_plain, *arguments)
        return (apply_plainly if is_plain else function.apply)(*arguments, is_plain)

    _ENTRIES[overload] = untraced(enter)
    for key in _BACKENDS:
        _LIBRARY.impl(name, untraced(run), key)
    _LIBRARY.impl(name, untraced(with_autograd), "Autograd", with_keyset=True)
    if is_traceable:
        torch.library.register_fake(overload, operator.fake, lib=_LIBRARY)
    return overload


def call(overload: Any, tensors: Saved, *others: Any) -> Any:
    """`overload(*tensors, *others)`, which skips the dispatcher where that would only pass the call on."""
    if torch.compiler.is_compiling() or has_torch_function(tensors) or not _are_plain(tensors):
        return overload(*tensors, *others)
    return _ENTRIES[overload](True, tensors + others)


def _itself(overload: Any) -> Any:
    return overload


def _acting(keys: torch.DispatchKeySet) -> list[str]:
    """The names of the keys, but for autograd's and those that our operators pass through."""
    bits = keys.raw_repr()
    if bits not in _acting_keys:
        names = re.findall(r"\w+", repr(keys).removeprefix("DispatchKeySet"))
        _acting_keys[bits] = [name for name in names if not name.startswith(_PASSED_THROUGH)]
    return _acting_keys[bits]


def _are_plain(tensors: Saved) -> bool:
    """Whether the dispatcher would go straight to our kernel, past no mode, subclass or lazy negation."""
    for tensor in tensors:
        if tensor is not None and _acting(torch._C._dispatch_keys(tensor)) not in _PLAIN_KEYS:
            return False
    # A profile names only what goes through the dispatcher.
    return not (_acting(torch._C._dispatch_tls_local_include_set()) or torch.autograd._profiler_enabled())


def _is_differentiating() -> bool:
    """Without a graph there may still be forward-mode tangents, which `Function.apply` refuses aloud."""
    return torch.is_grad_enabled() or torch.autograd.forward_ad._current_level >= 0
