"""Gives each ATen operator its kernel on the device."""

from __future__ import annotations

import functools
import importlib
import pkgutil
import threading
from collections.abc import Callable
from typing import Any

import torch

from anygfx.compute.frameworks.torch.aten import registry
from anygfx.compute.frameworks.torch.aten.missing import run_missing
from anygfx.compute.frameworks.torch.aten.registry import Overload, name_of
from anygfx.compute.frameworks.torch.aten.replay import replayed
from anygfx.compute.frameworks.torch.aten.tracer import (
    MOST_REENTRIES,
    NeedsResize,
    below_autograd,
    check_writable,
    flattened,
    functional_options,
    returned_by,
    targets_of,
)
from anygfx.compute.frameworks.torch.device.library import implement, implement_fallback


class _Running(threading.local):
    def __init__(self) -> None:
        self.decompositions: list[Overload] = []


_running = _Running()


@functools.cache
def register() -> None:
    """Loads all of `operators`. What they don't name comes through the fallback."""
    package = f"{__package__}.operators"
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}."):
        importlib.import_module(module.name)
    lowered = [name for name, lowering in registry.LOWERINGS.items() if not lowering.only_in_traces]
    named = map(
        registry.overload_named,
        {*lowered, *registry.DECOMPOSITIONS, *registry.KERNELS, *registry.TRACED_DECOMPOSITIONS},
    )
    ops = {op for op in named if op is not None and not op.is_view}
    for op in ops | {in_place for op in ops if (in_place := registry.in_place_of(op))}:
        implement(name_of(op), kernel_for(op))
    implement_fallback(_fallback)


def _fallback(op: Overload, /, *args: Any, **kwargs: Any) -> Any:
    return kernel_for(op)(*args, **kwargs)


@functools.cache
def kernel_for(op: Overload) -> Callable[..., Any]:
    if function := registry.KERNELS.get(name_of(op)):

        def run(*args: Any, **kwargs: Any) -> Any:
            with below_autograd():
                return function(*args, **kwargs)

        return run
    functional = registry.functional_of(op)
    if functional and name_of(functional) in registry.KERNELS and not registry.is_own(op):
        return lambda *args, **kwargs: _untraced(op, *args, **kwargs)
    return _resizing(_replaying(op)) if registry.out_names(op) else _replaying(op)


@functools.cache
def replaying(name: str, diverted: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """The operator's traced form, even where it has a kernel of its own. `diverted` is as for `replayed`."""
    return _replaying(registry.overload_named(name), diverted)


def _replaying(op: Overload, diverted: Callable[..., Any] | None = None) -> Callable[..., Any]:
    source = op if registry.is_own(op) else registry.functional_of(op) or op
    lowering = registry.LOWERINGS.get(name_of(source))
    return replayed(
        lambda tracer, args, kwargs: tracer.apply(op, args, kwargs),
        functools.partial(_untraced, op),
        takes_numbers=lowering is not None and lowering.takes_numbers,
        diverted=diverted,
    )


def _resizing(function: Callable[..., Any]) -> Callable[..., Any]:
    def run(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except NeedsResize as wanted:
            for name, shape in wanted.shapes.items():
                kwargs[name].resize_(shape)
        return function(*args, **kwargs)

    return run


def _untraced(op: Overload, /, *args: Any, **kwargs: Any) -> Any:
    """Takes an operator apart on real tensors, so that each of its parts is a call of its own."""
    functional = None if registry.is_own(op) else registry.functional_of(op)
    if functional:
        return _written(op, functional, args, kwargs)
    function = registry.decomposition_of(op)
    if function is None and registry.has_kernel(op, "CompositeExplicitAutograd"):
        function = functools.partial(op._op_dk, torch.DispatchKey.CompositeExplicitAutograd)
    results = NotImplemented
    if function is not None and _running.decompositions.count(op) < MOST_REENTRIES:
        _running.decompositions.append(op)
        try:
            with below_autograd():
                results = function(*args, **kwargs)
        finally:
            _running.decompositions.pop()
    return run_missing(op, args, kwargs) if results is NotImplemented else results


def _written(op: Overload, functional: Overload, args: Any, kwargs: dict[str, Any]) -> Any:
    names = registry.out_names(op)
    targets = targets_of(op, args, kwargs)
    results = kernel_for(functional)(*args, **functional_options(op, functional, kwargs))
    with below_autograd():
        for target, result in zip(flattened(targets), flattened(results), strict=True):
            check_writable(target, result, is_in_place=not names)
            (target if target.shape == result.shape else target.resize_(result.shape)).copy_(result)
    return returned_by(op, targets)
