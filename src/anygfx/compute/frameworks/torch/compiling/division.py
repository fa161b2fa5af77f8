"""Divides a graph into segments, and the nodes that run between them."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from torch.fx import Node

from anygfx.compute.frameworks.torch.compiling import nodes
from anygfx.compute.frameworks.torch.compiling.segments import Segment

Step: TypeAlias = Segment | Node


def divided(calls: Iterable[Node]) -> list[Step]:
    steps: list[Step] = []
    members: dict[Node, None] = {}
    for node in calls:
        follows_members = any(nodes.whole_of(operand) in members for operand in node.all_input_nodes)
        if nodes.is_traceable(node):
            members[node] = None
        elif nodes.is_host_work(node) and not follows_members:
            steps.append(node)
        else:
            steps += [*_segments(list(members)), node]
            members.clear()
    return steps + _segments(list(members))


def around(segment: Segment, node: Node) -> list[Step]:
    """For a member that turned out to need real tensors."""
    place = segment.members.index(node)
    return [*_segments(segment.members[:place]), node, *_segments(segment.members[place + 1 :])]


def _segments(members: list[Node]) -> list[Step]:
    ends = itertools.pairwise([0, *_cuts(members), len(members)])
    return [Segment(members[start:end]) for start, end in ends if start < end]


def _cuts(members: list[Node]) -> Iterator[int]:
    """Sets apart the nodes of varying size that lie between products of fixed size.

    A decoder's cache grows at each token. Only attention is then traced anew, and only once for all layers.
    """
    products = [
        place for place, node in enumerate(members) if nodes.is_product(node) and not nodes.varies(node)
    ]
    for start, end in itertools.pairwise([0, *products, len(members)] if products else []):
        if varying := [place for place in range(start, end) if nodes.varies(members[place])]:
            yield from (varying[0], varying[-1] + 1)
