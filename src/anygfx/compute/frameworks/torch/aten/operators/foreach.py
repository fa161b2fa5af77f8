"""The `_foreach_` operators, with which optimisers step. A whole list is one plan."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from anygfx.compute.frameworks.torch.aten.operators import pointwise  # noqa: F401  (its lowerings come first)
from anygfx.compute.frameworks.torch.aten.registry import LOWERINGS, Overload, name_of, overload_named
from anygfx.compute.frameworks.torch.aten.replay import TwoDevices, replayed
from anygfx.compute.frameworks.torch.aten.traced import Untraceable
from anygfx.compute.frameworks.torch.aten.tracer import Tracer, below_autograd, check_writable
from anygfx.compute.frameworks.torch.device.library import implement

_BINARY = "Scalar List ScalarList"
_UNARY = """abs acos asin atan ceil cos cosh erf erfc exp expm1 floor frac lgamma log log10 log1p log2 max neg
    reciprocal round rsqrt sigmoid sign sin sinh sqrt tan tanh trunc"""
# For each: the operator on one member of the lists, and the overloads.
_FOREACH = {
    **{name: (name, "default") for name in _UNARY.split()},
    **{name: (f"{name}.Tensor", f"{_BINARY} Tensor") for name in ("add", "sub", "mul", "div")},
    **dict.fromkeys(("maximum", "clamp_min"), ("maximum", _BINARY)),
    **dict.fromkeys(("minimum", "clamp_max"), ("minimum", _BINARY)),
    **{name: (name, "Scalar ScalarList") for name in ("addcmul", "addcdiv")},
    "lerp": ("lerp.Tensor", _BINARY),
    "pow": ("pow.Tensor_Tensor", f"{_BINARY} ScalarAndTensor"),
    "norm": ("linalg_vector_norm", "Scalar"),
    "copy": ("copy", "default"),
    "zero": ("zeros_like", "default"),
}


def _trace(
    op: Overload, single: Overload, tracer: Tracer, args: Sequence[Any], kwargs: dict[str, Any]
) -> list[Any] | None:
    lengths = {len(argument) for argument in args if isinstance(argument, list)}
    if len(lengths) > 1 or 0 in lengths:
        raise Untraceable("PyTorch has the error for lists that don't match")
    # What the single operator takes only by name, such as addcmul's factor, comes last here.
    count = sum(not taken.kwarg_only for taken in single._schema.arguments)
    names = [taken.name for taken in single._schema.arguments if taken.kwarg_only]
    if single is torch.ops.aten.linalg_vector_norm.default:
        count = 2
    results = []
    for place in range(*lengths):
        members = [argument[place] if isinstance(argument, list) else argument for argument in args]
        result = tracer.apply(
            single, members[:count], dict(zip(names, members[count:], strict=False)) | kwargs
        )
        if op._schema.is_mutable:
            check_writable(members[0], result, is_in_place=True)
            members[0].assign(result.value)
        results.append(result)
    return None if op._schema.is_mutable else results


def _register(op: Overload, single: Overload) -> None:
    def one_by_one(*args: Any, **kwargs: Any) -> Any:
        with below_autograd():
            return op._op_dk(torch.DispatchKey.CompositeExplicitAutograd, *args, **kwargs)

    lowering = LOWERINGS.get(name_of(single))
    takes_numbers = bool(lowering and lowering.takes_numbers)
    whole = replayed(partial(_trace, op, single), one_by_one, takes_numbers, in_turn=True)

    def run(*args: Any, **kwargs: Any) -> Any:
        try:
            return whole(*args, **kwargs)
        except TwoDevices:  # each member of a list may be on a device of its own
            return one_by_one(*args, **kwargs)

    implement(name_of(op), run)


for _name, (_single, _overloads) in _FOREACH.items():
    for _overload in _overloads.split():
        for _form in (f"_foreach_{_name}", f"_foreach_{_name}_"):
            if _op := overload_named(f"{_form}.{_overload}"):
                _register(_op, overload_named(_single))
