"""Convolutions, in PyTorch's functional form."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from anygfx.compute.array.array import Array
from anygfx.compute.ops.conv.arguments import Padding, Settings
from anygfx.compute.ops.conv.find import Choice, convolve, find
from anygfx.compute.ops.opinfo import declare
from anygfx.compute.runtime.layout import as_integers
from anygfx.compute.runtime.stream import Stream

Sizes = int | Sequence[int]


def conv1d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    solver: str | None = None,
    workspace_limit: int | None = None,
    out: Any = None,
    stream: Stream | None = None,
) -> Array:
    """As `conv2d`, with one spatial axis."""
    settings = Settings.of(stride, padding, dilation, groups, solver, workspace_limit)
    return convolve("forward", (x, weight, bias, out), 1, settings, stream)


def conv2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    solver: str | None = None,
    workspace_limit: int | None = None,
    out: Any = None,
    stream: Stream | None = None,
) -> Array:
    """Correlates `x` (batch, channels, y, x) with `weight` (outputs, channels / groups, y, x).

    The result is channels-last if `x` is. `padding` may also be "same", "valid" or (before, after) pairs.
    `solver` forces one that `find_conv` lists; "search" measures them all, once for this kind of GPU.
    """
    settings = Settings.of(stride, padding, dilation, groups, solver, workspace_limit)
    return convolve("forward", (x, weight, bias, out), 2, settings, stream)


def conv3d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    solver: str | None = None,
    workspace_limit: int | None = None,
    out: Any = None,
    stream: Stream | None = None,
) -> Array:
    """As `conv2d`, with three spatial axes."""
    settings = Settings.of(stride, padding, dilation, groups, solver, workspace_limit)
    return convolve("forward", (x, weight, bias, out), 3, settings, stream)


def conv_backward_input(
    grad_output: Any,
    input_shape: Sequence[int],
    weight: Any,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    solver: str | None = None,
    workspace_limit: int | None = None,
    out: Any = None,
    stream: Stream | None = None,
) -> Array:
    """The gradient of a convolution's input, laid out like `grad_output`: a transposed convolution."""
    settings = Settings.of(stride, padding, dilation, groups, solver, workspace_limit)
    return convolve(
        "backward_input",
        (grad_output, weight, out),
        as_integers("input_shape", input_shape),
        settings,
        stream,
    )


def conv_backward_weight(
    grad_output: Any,
    x: Any,
    weight_shape: Sequence[int],
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    solver: str | None = None,
    workspace_limit: int | None = None,
    out: Any = None,
    stream: Stream | None = None,
) -> Array:
    """The gradient of a convolution's weight, laid out like `x`. That of its bias is a `sum`."""
    settings = Settings.of(stride, padding, dilation, groups, solver, workspace_limit)
    return convolve(
        "backward_weight", (grad_output, x, out), as_integers("weight_shape", weight_shape), settings, stream
    )


def find_conv(
    x: Any,
    weight: Any,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    direction: str = "forward",
    search: bool = False,
    workspace_limit: int | None = None,
) -> Choice:
    """Says which solver a convolution of arrays like these gets, and why the others don't.

    `direction` may also be "backward_input" or "backward_weight". With `search`, the solvers are measured on
    random data, and the best whose result is right is remembered for this kind of GPU.
    """
    settings = Settings.of(stride, padding, dilation, groups, None, workspace_limit)
    return find(direction, x, weight, settings, bool(search))


declare(
    "conv",
    conv1d,
    conv2d,
    conv3d,
    conv_backward_input,
    conv_backward_weight,
    find_conv,
    cases=f"{__package__}.cases",
    tuning=f"{__package__}.tuning",
    aliases=["convolution"],
)
