"""What a node of an ATen graph needs, and how it is run."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch._ops import HigherOrderOperator, OpOverload
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import has_free_symbols
from torch.fx.node import map_arg

from anygfx.compute.frameworks.torch.aten.registry import LOWERINGS, name_of
from anygfx.compute.frameworks.torch.aten.tracer import flattened
from anygfx.compute.frameworks.torch.device.current import NAME
from anygfx.compute.frameworks.torch.device.random import default_generator

aten = torch.ops.aten
Known = dict[Node, Any]  # the results that are still needed

_SIZE_QUERIES = (aten.sym_size.int, aten.sym_numel.default)


def evaluate(node: Node, known: Known) -> None:
    function: Callable[..., Any] = node.target
    if function is aten._unsafe_view.default:  # it is a view in all but name
        function = aten.view.default
    elif isinstance(function, HigherOrderOperator) and _devices(node, *node.all_input_nodes) & {NAME}:
        function = _UNDER_RECOMPUTATION.get(function.name(), function)
    args, kwargs = map_arg((node.args, node.kwargs), known.__getitem__)
    _bind(node, function(*args, **kwargs), known)


def _bind(node: Node, result: Any, known: Known) -> None:
    known[node] = result
    for user in filter(is_part, node.users):
        _bind(user, result[user.args[1]], known)


def is_part(node: Node) -> bool:
    """Whether it is one of another node's results. Those are taken at once."""
    return node.target is operator.getitem


def with_parts(node: Node) -> Iterator[Node]:
    yield node
    for user in filter(is_part, node.users):
        yield from with_parts(user)


def whole_of(node: Node) -> Node:
    return whole_of(node.args[0]) if is_part(node) else node


def base_of(node: Node) -> Node:
    """The node that owns this one's memory."""
    whole = whole_of(node)
    is_view = getattr(whole.target, "is_view", False) or whole.target is aten._unsafe_view.default
    return base_of(whole.args[0]) if is_view else node


def is_traceable(node: Node) -> bool:
    """Whether it is arithmetic on sizes, or an operator that stays on the device and is not a user's."""
    operands, results = _examples(*node.all_input_nodes), _examples(node)
    if node.target in _SIZE_QUERIES:
        return _devices(*node.all_input_nodes) == {NAME}
    if not isinstance(node.target, OpOverload):
        return not (operands or results or isinstance(node.target, HigherOrderOperator))
    return (
        (node.target.namespace in ("aten", "prims") or name_of(node.target) in LOWERINGS)
        and _devices(node) == {NAME}
        and all(tensor.device.type == NAME or (tensor.is_cpu and not tensor.ndim) for tensor in operands)
    )


def is_host_work(node: Node) -> bool:
    """Whether it can run earlier than the device's work that comes before it."""
    is_pure = isinstance(node.target, OpOverload) and not node.target._schema.is_mutable
    return is_pure and NAME not in _devices(node, *node.all_input_nodes)


def is_product(node: Node) -> bool:
    return node.target in (aten.mm.default, aten.addmm.default)


def varies(node: Node) -> bool:
    """Whether its result or an operand has a size, or is one, that Dynamo left open."""
    examples = flattened([other.meta.get("val") for other in (node, *node.all_input_nodes)])
    return has_free_symbols([item for item in examples if isinstance(item, Tensor | torch.SymInt)])


def expected_order(node: Node) -> list[int] | None:
    """The order in memory, outermost first, that the rest of the program assumes for the node's axes."""
    example = node.meta.get("val")
    if not isinstance(example, Tensor):
        return None
    strides = [stride if isinstance(stride, int) else stride.node.hint for stride in example.stride()]
    return None if None in strides else sorted(range(len(strides)), key=lambda axis: -strides[axis])


def _examples(*nodes: Node) -> list[Tensor]:
    return [item for item in flattened([node.meta.get("val") for node in nodes]) if isinstance(item, Tensor)]


def _devices(*nodes: Node) -> set[str]:
    return {tensor.device.type for tensor in _examples(*nodes)}


def _saving_random_state(op: OpOverload, *args: Any, **kwargs: Any) -> tuple[Tensor, Any]:
    return default_generator.get_state(), op(*args, **kwargs)


def _with_random_state(state: Tensor, op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    present = default_generator.get_state()
    default_generator.set_state(state)
    try:
        return op(*args, **kwargs)
    finally:
        default_generator.set_state(present)


# Activation checkpointing draws a dropout mask twice through these. PyTorch's own know only its devices.
_UNDER_RECOMPUTATION: dict[str, Callable[..., Any]] = {
    "run_and_save_rng_state": _saving_random_state,
    "run_with_rng_state": _with_random_state,
}
