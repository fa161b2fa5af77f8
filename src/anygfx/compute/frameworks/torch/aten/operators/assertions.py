"""Checks that don't wait for the GPU. A failed one raises as an index out of range does."""

from __future__ import annotations

from torch import Tensor

from anygfx.compute.frameworks.torch.aten.planned import planned
from anygfx.compute.frameworks.torch.aten.registry import kernel
from anygfx.compute.ops.expressions import graph

_check = planned(graph.checked)


@kernel("_assert_async", "_assert_async.msg")
def _assert_async(
    x: Tensor, message: str = "Expected Tensor with single nonzero value, but got zero."
) -> None:
    if x.numel() != 1:
        raise RuntimeError(f"Boolean value of Tensor with {x.numel()} values is ambiguous")
    _check(x, message)
