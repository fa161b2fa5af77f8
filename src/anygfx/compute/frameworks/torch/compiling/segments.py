"""A run of nodes that becomes one plan."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor
from torch.fx import Node, map_arg

from anygfx.compute.frameworks.torch.aten.replay import Traceable, replay_consuming
from anygfx.compute.frameworks.torch.aten.traced import Traced, Untraceable
from anygfx.compute.frameworks.torch.aten.tracer import Tracer
from anygfx.compute.frameworks.torch.compiling import nodes
from anygfx.compute.frameworks.torch.device.internals import reinterpret
from anygfx.compute.ops.expressions.nodes import Reinterpreted, Value, View
from anygfx.compute.ops.expressions.terms import normalised
from anygfx.compute.ops.expressions.views import laid_out
from anygfx.compute.runtime.layout import dense_strides


class NeedsRealTensors(Exception):
    def __init__(self, node: Node) -> None:
        self.node = node


@dataclass
class _Outputs:
    """For each output, a function of the tensors that the plan returns."""

    makers: list[Callable[[list[Tensor]], Any]]


@dataclass(frozen=True)
class _Trace:
    """Segments of one structure, such as a model's layers, are equal, and so share their plans."""

    structure: str
    function: Traceable = field(compare=False)

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)


class Segment:
    def __init__(self, members: list[Node]) -> None:
        self.members = members
        made = dict.fromkeys(part for node in members for part in nodes.with_parts(node))
        read = dict.fromkeys(operand for node in members for operand in node.all_input_nodes)
        self.inputs = [node for node in read if node not in made]
        self.outputs = [node for node in made if any(user not in made for user in node.users)]
        # Within a plan any strides will do, but what leaves it has those that AOTAutograd traced with.
        bases = {nodes.base_of(node) for node in self.outputs}
        self._orders = {base: nodes.expected_order(base) for base in bases}
        names = {node: {place} for place, node in enumerate([*self.inputs, *made])}  # no argument is a set
        calls = [
            (node.target, map_arg((node.args, node.kwargs), names.get), self._orders.get(node))
            for node in made
        ]
        self._shared = _Trace(sys.intern(repr((calls, [names[node] for node in self.outputs]))), self._trace)

    def __call__(self, arguments: list[Any]) -> list[Any]:
        """Empties `arguments`, unless it raises NeedsRealTensors."""
        bases, outputs = replay_consuming(self._shared, arguments)
        return [make(bases) for make in outputs.makers]

    def _trace(self, tracer: Tracer, arguments: Sequence[Any], _: Any) -> tuple[list[Traced], _Outputs]:
        known = dict(zip(self.inputs, arguments, strict=True))
        for node in self.members:
            try:
                with tracer:
                    nodes.evaluate(node, known)
            except Untraceable:
                raise NeedsRealTensors(node) from None
            for part in nodes.with_parts(node):
                if (order := self._orders.get(part)) is not None:
                    known[part] = _in_order(known[part], order)

        # As in eager mode, each new tensor has memory of its own, and a view shares its base's.
        given = {argument.contents: argument for argument in arguments if isinstance(argument, Traced)}
        places: dict[Any, int] = {}

        def maker(node: Node) -> Callable[[list[Tensor]], Any]:
            result = known[node]
            if not isinstance(result, Traced):
                return lambda bases: result
            place = places.setdefault(result.contents, len(places))
            if result.region is None:
                return lambda bases: bases[place]
            whole = result.contents.original if result.contents in given else result.contents.value
            view = result.region(whole)
            if not _is_strided_view(view, whole):
                raise NeedsRealTensors(nodes.whole_of(node))
            shape, strides, offset = view.shape, view.strides, getattr(view, "offset", 0)
            return lambda bases: reinterpret(bases[place], shape, strides, offset)

        outputs = _Outputs([maker(node) for node in self.outputs])
        return [given[base] if base in given else Traced(base.value) for base in places], outputs


def _in_order(tensor: Traced, order: list[int]) -> Traced:
    value = tensor.value
    wanted = dense_strides(value.shape, order)
    if tensor.contents.is_written or normalised(value.shape, value.strides) == normalised(
        value.shape, wanted
    ):
        return tensor
    return Traced(laid_out(value, order))


def _is_strided_view(view: Value, whole: Value) -> bool:
    if isinstance(view, Reinterpreted):
        return view.operands[0] is whole and view.dtype == whole.dtype
    while view is not whole and isinstance(view, View):
        (view,) = view.operands
    return view is whole
