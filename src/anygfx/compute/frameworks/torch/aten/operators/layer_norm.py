"""Layer norm and RMS norm. Each is one kernel, which reads a row once."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from anygfx.compute.frameworks.torch.aten.arguments import computed_in, require_kinds
from anygfx.compute.frameworks.torch.aten.operators.reductions import mean, mean_and_variance
from anygfx.compute.frameworks.torch.aten.registry import lowering, trace_decompositions
from anygfx.compute.frameworks.torch.device.dtypes import TORCH_DTYPES
from anygfx.compute.ops.expressions.arithmetic import add, multiply, square, subtract
from anygfx.compute.ops.expressions.graph import cast, pointwise
from anygfx.compute.ops.expressions.nodes import Value
from anygfx.compute.ops.expressions.views import laid_out
from anygfx.compute.runtime.dtypes import DType
from anygfx.compute.runtime.layout import Shape

trace_decompositions("native_layer_norm_backward _fused_rms_norm_backward")


def _normalized_axes(x: Value, shape: Sequence[int], *parameters: Value | None) -> Shape:
    require_kinds("layer_norm", x.dtype, "f")
    shape = tuple(shape)
    if not shape or x.shape[-len(shape) :] != shape:
        raise RuntimeError(
            f"Given normalized_shape={list(shape)}, expected input with shape [*, {str(list(shape))[1:]}, "
            f"but got input of size {list(x.shape)}"
        )
    for parameter in parameters:
        if parameter is not None and parameter.shape != shape:
            raise RuntimeError(
                f"Expected weight and bias to be of same shape as normalized_shape, but got "
                f"{list(parameter.shape)} and normalized_shape = {list(shape)}"
            )
    return tuple(range(x.ndim - len(shape), x.ndim))


def _affine(x: Value, weight: Value | None, bias: Value | None, dtype: DType) -> Value:
    x = x if weight is None else multiply(x, cast(weight, x.dtype))
    return laid_out(cast(x if bias is None else add(x, cast(bias, x.dtype)), dtype))


@lowering("native_layer_norm", checks_arguments=True)
def _layer_norm(
    x: Value, shape: Sequence[int], weight: Value | None, bias: Value | None, eps: float
) -> tuple[Value, Value, Value]:
    centre, variance = mean_and_variance(x, _normalized_axes(x, shape, weight, bias))
    scale = pointwise("rsqrt", add(variance, eps))
    return (
        _affine(multiply(subtract(x, centre), scale), weight, bias, x.dtype),
        laid_out(centre),
        laid_out(scale),
    )


@lowering("_fused_rms_norm", checks_arguments=True)
def _rms_norm(x: Value, shape: Sequence[int], weight: Value | None, eps: float | None) -> tuple[Value, Value]:
    axes, wide = _normalized_axes(x, shape, weight), cast(x, computed_in(x.dtype))
    eps = torch.finfo(TORCH_DTYPES[wide.dtype]).eps if eps is None else eps
    scale = pointwise("rsqrt", add(mean(square(wide), axes), eps))
    return _affine(multiply(wide, scale), weight, None, x.dtype), laid_out(scale)
