"""The three ways to provide an ATen operator. Each names overloads, such as "add.Tensor" or "cat".

An operator's in-place and `out=` forms follow from its functional one.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import torch
from torch._decomp import decomposition_table

Function = TypeVar("Function", bound=Callable[..., Any])
Overload = Any  # torch._ops.OpOverload


class Lowering(NamedTuple):
    """The fields are `lowering`'s arguments."""

    function: Callable[..., Any]
    checks_arguments: bool
    takes_numbers: bool
    only_in_traces: bool


LOWERINGS: dict[str, Lowering] = {}
DECOMPOSITIONS: dict[str, Callable[..., Any]] = {}
KERNELS: dict[str, Callable[..., Any]] = {}
TRACED_DECOMPOSITIONS: set[str] = set()


def lowering(
    *names: str, checks_arguments: bool = False, takes_numbers: bool = False, only_in_traces: bool = False
) -> Callable[[Function], Function]:
    """A function of the operator's arguments, with a Value for each tensor, that returns Values.

    An in-place operator's returns the new value. Unless it `checks_arguments`, PyTorch's meta kernel checks
    them first, and settles the results' types. If it `takes_numbers`, integers and floats may arrive as
    `Number`s, so that a new one needs no new plan. With `only_in_traces`, a direct call goes elsewhere.
    """

    def add(function: Function) -> Function:
        LOWERINGS.update(
            dict.fromkeys(names, Lowering(function, checks_arguments, takes_numbers, only_in_traces))
        )
        return function

    return add


def decomposition(*names: str) -> Callable[[Function], Function]:
    """A function of tensors that takes the place of PyTorch's decomposition. It is traced and fused."""

    def add(function: Function) -> Function:
        DECOMPOSITIONS.update(dict.fromkeys(names, function))
        return function

    return add


def kernel(*names: str) -> Callable[[Function], Function]:
    """A function that runs on real tensors at every call, for work that depends on their values.

    `dispatch.replaying` reaches the operator's lowering from there, if it has one.
    """

    def add(function: Function) -> Function:
        KERNELS.update(dict.fromkeys(names, function))
        return function

    return add


def trace_decompositions(names: str) -> None:
    """Sends these straight to PyTorch's decompositions, past its C++ kernels that call others one by one."""
    TRACED_DECOMPOSITIONS.update(names.split())


@functools.cache
def name_of(op: Overload) -> str:
    return str(op.name()).removeprefix("aten::")


def overload_named(name: str) -> Overload | None:
    """None if this release of PyTorch lacks it."""
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet, None), overload or "default", None)


def decomposition_of(op: Overload) -> Callable[..., Any] | None:
    if op.namespace == "prims":
        return getattr(op, "impl_aten", None)
    return DECOMPOSITIONS.get(name_of(op)) or decomposition_table.get(op)


def is_own(op: Overload) -> bool:
    return any(name_of(op) in table for table in (LOWERINGS, DECOMPOSITIONS, KERNELS))


def has_kernel(op: Overload, key: str) -> bool:
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key))


@functools.cache
def out_names(op: Overload) -> tuple[str, ...]:
    return tuple(argument.name for argument in op._schema.arguments if argument.is_out)


@functools.cache
def functional_of(op: Overload) -> Overload | None:
    """The overload that returns what this in-place or `out=` one writes."""
    name = op._schema.name.partition("::")[2]
    if not op._schema.is_mutable or torch.Tag.inplace_view in op.tags:
        return None
    if not out_names(op):
        name = f"__{name[3:]}" if name.startswith("__i") else name.removesuffix("_")
    return next((other for other in _alike(op, name) if other is not op and not out_names(other)), None)


def in_place_of(op: Overload) -> Overload | None:
    name = op._schema.name.partition("::")[2]
    return next(_alike(op, f"__i{name[2:]}" if name.startswith("__") else f"{name}_"), None)


def _alike(op: Overload, name: str) -> Iterator[Overload]:
    """The overloads of `name` that take the same inputs."""

    def inputs(schema: Any) -> list[str]:
        return [str(argument.real_type) for argument in schema.arguments if not argument.is_out]

    wanted = inputs(op._schema)
    for schema in torch._C._jit_get_schemas_for_operator(f"{op.namespace}::{name}"):
        if inputs(schema) == wanted and schema.returns:
            other = getattr(
                getattr(getattr(torch.ops, op.namespace), name), schema.overload_name or "default"
            )
            if torch._C._dispatch_has_kernel(other.name()):  # TorchScript's own overloads have none
                yield other
