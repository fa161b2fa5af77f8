"""Runs an ATen graph as fused segments, with the nodes that need real tensors between them."""

from __future__ import annotations

import operator
from typing import Any

from torch import fx
from torch.fx import Node

from anygfx.compute.frameworks.torch.aten.tracer import below_autograd
from anygfx.compute.frameworks.torch.compiling import nodes
from anygfx.compute.frameworks.torch.compiling.division import Step, around, divided
from anygfx.compute.frameworks.torch.compiling.segments import NeedsRealTensors, Segment


class Runner:
    def __init__(self, module: fx.GraphModule) -> None:
        # AOTAutograd then hands over its list of arguments, which holds the last references to saved tensors.
        self._boxed_call = True
        graph = module.graph
        self._inputs = [node for node in graph.nodes if node.op == "placeholder"]
        self._constants = {
            node: operator.attrgetter(node.target)(module) for node in graph.nodes if node.op == "get_attr"
        }
        self._outputs = graph.output_node().args[0]
        calls = [node for node in graph.nodes if node.op == "call_function" and not nodes.is_part(node)]
        self._steps = self._with_releases(divided(calls))

    def __call__(self, arguments: list[Any]) -> list[Any]:
        known = dict(zip(self._inputs, arguments, strict=True)) | self._constants
        arguments.clear()
        steps, place = self._steps, 0
        while place < len(steps):
            try:
                _run(*steps[place], known)
                place += 1
            except NeedsRealTensors as needed:
                plain = [step for step, _ in steps]
                plain[place : place + 1] = around(plain[place], needed.node)
                self._steps = steps = self._with_releases(plain)
        return [known[output] if isinstance(output, Node) else output for output in self._outputs]

    def _with_releases(self, steps: list[Step]) -> list[tuple[Step, list[Node]]]:
        """Pairs each step with the results that nothing needs after it."""
        needed, paired = {output for output in self._outputs if isinstance(output, Node)}, []
        for step in reversed(steps):
            held = (
                step.inputs if isinstance(step, Segment) else [*step.all_input_nodes, *nodes.with_parts(step)]
            )
            paired.append((step, [node for node in held if node not in needed]))
            needed.update(held)
        return paired[::-1]


def _run(step: Step, released: list[Node], known: nodes.Known) -> None:
    if not isinstance(step, Segment):
        with below_autograd():
            nodes.evaluate(step, known)
        for node in released:
            del known[node]
        return
    arguments = [known[node] for node in step.inputs]
    for node in released:
        del known[node]
    try:
        known.update(zip(step.outputs, step(arguments), strict=True))
    except NeedsRealTensors:
        known.update(zip(step.inputs, arguments, strict=True))
        raise
