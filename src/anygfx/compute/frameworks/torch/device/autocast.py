"""Autocast with CUDA's policy. CUDA's own kernels can't serve, because they cast only CUDA tensors."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import torch
from torch import Tensor

from anygfx.compute.frameworks.torch.device import autocast_policy as policy
from anygfx.compute.frameworks.torch.device import internals
from anygfx.compute.frameworks.torch.device.current import NAME, gpu, on_switch
from anygfx.compute.frameworks.torch.device.library import fall_through_by_default, implement, intercept
from anygfx.compute.runtime.stream import capture_of

Kernel = Callable[..., Any]

_KEY = "AutocastPrivateUse1"
_NEVER_CAST = frozenset({type(None), bool, int, float})
_without_autocast = internals.key_excluder(_KEY)

# These take the arguments of the overloads that they are named for, and are quicker to call.
_BINDINGS = {
    **{name: getattr(torch, name) for name in ("conv1d", "conv2d", "conv3d", "matmul", "layer_norm")},
    "linear": torch._C._nn.linear,
}

# Each holds a weight, its version when it was cast, and the cast.
_cast_weights: dict[Hashable, tuple[Tensor, int, Tensor]] = {}


@functools.cache
def _devices() -> tuple[torch.device, ...]:
    """Comparing with these is quicker than asking for a device's type. A subclass's may have no index."""
    return torch.device(NAME, 0), torch.device(NAME)


def _is_eligible(argument: Any) -> bool:
    return (
        isinstance(argument, Tensor)
        and argument.is_floating_point()
        and argument.dtype is not torch.float64
        and argument.device in _devices()
    )


def _cast(argument: Any, dtype: torch.dtype) -> Any:
    if isinstance(argument, Tensor):
        if argument.dtype is dtype or not _is_eligible(argument):
            return argument
        return _cast_weight(argument, dtype) if _is_weight(argument) else argument.to(dtype=dtype)
    if isinstance(argument, list) and argument and isinstance(argument[0], Tensor):
        return [_cast(tensor, dtype) for tensor in argument]
    return argument


def _is_weight(tensor: Tensor) -> bool:
    return (
        tensor.requires_grad
        and tensor.is_leaf
        and tensor.dtype is torch.float32
        and torch.is_autocast_cache_enabled()
        and not (tensor._is_view() or torch.is_inference_mode_enabled() or tensor.is_inference())
    )


def _cast_weight(weight: Tensor, dtype: torch.dtype) -> Tensor:
    """Once for each outermost autocast region, or again if the weight was updated in it."""
    # A graph casts at each replay, and its cast has no values before that.
    key = (id(weight), dtype, torch.is_grad_enabled(), capture_of(gpu().default_stream))
    kept = _cast_weights.get(key)
    if kept is None or kept[1] != weight._version:
        kept = _cast_weights[key] = (weight, weight._version, weight.to(dtype=dtype))
    return kept[2]


def _clear_cache(original: Callable[[], None]) -> None:
    _cast_weights.clear()
    original()


def _tensors(arguments: tuple[Any, ...]) -> Iterator[Tensor]:
    for argument in arguments:
        yield from filter(_is_eligible, argument if isinstance(argument, list) else [argument])


def _lower_precision(arguments: tuple[Any, ...]) -> torch.dtype:
    return torch.get_autocast_dtype(NAME)


def _float32(arguments: tuple[Any, ...]) -> torch.dtype:
    return torch.float32


def _widest(arguments: tuple[Any, ...]) -> torch.dtype:
    lower = torch.get_autocast_dtype(NAME)
    return lower if all(tensor.dtype is lower for tensor in _tensors(arguments)) else torch.float32


def _overload(name: str) -> Any:
    return operator.attrgetter(name if "." in name else f"{name}.default")(torch.ops.aten)


def _casting(name: str, choose: Callable[[tuple[Any, ...]], torch.dtype]) -> Kernel:
    overload = _BINDINGS.get(name) or _overload(name)

    def kernel(*arguments: Any, **options: Any) -> Any:
        dtype = choose(arguments)
        with _without_autocast():
            cast = [item if type(item) in _NEVER_CAST else _cast(item, dtype) for item in arguments]
            return overload(*cast, **options)

    return kernel


def _asking_for_float32(name: str, with_dtype: str) -> Kernel:
    overload, typed = _overload(name), _overload(with_dtype)
    parameters = overload._schema.arguments
    positional = [parameter for parameter in parameters if not parameter.kwarg_only]

    def kernel(*arguments: Any, **options: Any) -> Any:
        with _without_autocast():
            is_chosen = options.get("dtype") or isinstance(arguments[-1], torch.dtype)
            if is_chosen or not _is_eligible(arguments[0]):
                return overload(*arguments, **options)
            # The other overload may lack the defaults that PyTorch left out of this call.
            omitted = [parameter for parameter in positional[len(arguments) :] if parameter.name != "dtype"]
            defaults = [parameter.default_value for parameter in omitted]
            return typed(*arguments, *defaults, **options | {"dtype": torch.float32})

    return kernel


def _refuse_binary_cross_entropy(*arguments: Any, **options: Any) -> None:
    raise RuntimeError(
        "torch.nn.functional.binary_cross_entropy and torch.nn.BCELoss are unsafe to autocast. Use "
        "binary_cross_entropy_with_logits or BCEWithLogitsLoss, which include the sigmoid."
    )


def register_autocast() -> None:
    fall_through_by_default(_KEY)
    casts = ((policy.LOWER_PRECISION, _lower_precision), (policy.FLOAT32, _float32), (policy.WIDEST, _widest))
    on_cuda = internals.cast_on_cuda()  # the lists are the newest release's, and an older one casts less
    for names, choose in casts:
        for name in on_cuda.intersection(names):
            implement(name, _casting(name, choose), _KEY)
    for name, with_dtype in (
        {name: name for name in policy.FLOAT32_RESULT} | policy.FLOAT32_OVERLOAD
    ).items():
        implement(name, _asking_for_float32(name, with_dtype), _KEY)
    implement("binary_cross_entropy", _refuse_binary_cross_entropy, _KEY)
    intercept(torch, "clear_autocast_cache", _clear_cache)
    on_switch(_cast_weights.clear)
