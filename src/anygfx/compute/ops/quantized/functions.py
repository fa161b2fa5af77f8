"""Quantising weights, and linear layers on them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from anygfx._support.errors import BadType, BadValue
from anygfx.compute.array.array import Array
from anygfx.compute.ops.call import Operation
from anygfx.compute.ops.copy import plan_copy
from anygfx.compute.ops.expressions.nodes import Input
from anygfx.compute.ops.expressions.schedule import plan_values
from anygfx.compute.ops.gemm.problem import result_types
from anygfx.compute.ops.opinfo import declare
from anygfx.compute.ops.plan import Plan, Tensor
from anygfx.compute.ops.quantized.format import Format
from anygfx.compute.ops.quantized.rounding import quantized_values
from anygfx.compute.ops.quantized.slabs import plan_slabs, plan_transposed_slabs
from anygfx.compute.ops.quantized.streaming import Streaming, plan_streaming, streaming_for
from anygfx.compute.ops.quantized.weights import Weights, copied, plan_unpacking, require_float
from anygfx.compute.runtime.dtypes import DType, as_dtype
from anygfx.compute.runtime.layout import as_integer, dense
from anygfx.compute.runtime.stream import Stream


def quantize(
    weight: Any, *, bits: int = 4, group_size: int | None = 128, stream: Stream | None = None
) -> tuple[Array, Array, Array]:
    """The `codes`, `scales` and `zeros` of a matrix of outputs by inputs, rounded to 4 or 8 `bits`.

    Each `group_size` inputs of an output (32, 64, 128, 256, or None for all) share a scale and a zero point.
    No weight moves by more than half of its scale.
    """
    codes, scales, zeros = QUANTIZE((weight, None), (), (Format.checked(bits, group_size),), stream)
    return codes, scales, zeros


def dequantize(
    codes: Any,
    scales: Any,
    zeros: Any,
    inputs: int,
    *,
    bits: int = 4,
    group_size: int | None = 128,
    out: Any = None,
    dtype: Any = None,
    stream: Stream | None = None,
) -> Array:
    """The matrix, `inputs` wide, that `quantize`'s results stand for, by default in the scales' type."""
    dtype = None if dtype is None else as_dtype("dtype", dtype)
    options = (_width(inputs), Format.checked(bits, group_size), dtype)
    return DEQUANTIZE((codes, scales, zeros, out), (), options, stream)[0]


def quantized_linear(
    x: Any,
    codes: Any,
    scales: Any,
    zeros: Any,
    bias: Any = None,
    *,
    bits: int = 4,
    group_size: int | None = 128,
    out: Any = None,
    stream: Stream | None = None,
) -> Array:
    """`x @ weight.T + bias`, for a weight that `quantize` has packed with these `bits` and `group_size`.

    `x` is float16, bfloat16 or float32, and so is the result. Sums are in float32.
    """
    return LINEAR((x, codes, scales, zeros, bias, out), (), (Format.checked(bits, group_size), None), stream)[
        0
    ]


def quantized_linear_backward(
    grad_output: Any,
    codes: Any,
    scales: Any,
    zeros: Any,
    inputs: int,
    *,
    bits: int = 4,
    group_size: int | None = 128,
    out: Any = None,
    stream: Stream | None = None,
) -> Array:
    """`grad_output @ weight`, which is the gradient of `quantized_linear`'s `x`, `inputs` wide."""
    options = (_width(inputs), Format.checked(bits, group_size))
    return BACKWARD((grad_output, codes, scales, zeros, out), (), options, stream)[0]


def _width(given: Any) -> int:
    if (inputs := as_integer("inputs", given)) < 0:
        raise BadValue(f"inputs is {inputs}; expected the width of the matrix that was quantised")
    return inputs


def _plan_quantize(plan: Plan, weight: Tensor, out: None, form: Format) -> tuple[Tensor, ...]:
    if len(weight.shape) != 2:
        raise BadValue(f"weight has shape {weight.shape}; expected two axes, outputs and inputs")
    require_float("weight", weight.dtype)
    return tuple(plan_values(plan, quantized_values(Input(weight), form)))


def _plan_dequantize(
    plan: Plan,
    codes: Tensor,
    scales: Tensor,
    zeros: Tensor,
    out: Tensor | None,
    inputs: int,
    form: Format,
    dtype: DType | None,
) -> tuple[Tensor]:
    weights = Weights.checked(plan, codes, scales, zeros, inputs, form)
    out = plan.destination(out, (weights.outputs, inputs), (out or scales).dtype if dtype is None else dtype)
    require_float("the result", out.dtype)
    plan_unpacking(plan, weights, out)
    return (out,)


def _plan_linear(
    plan: Plan,
    x: Tensor,
    codes: Tensor,
    scales: Tensor,
    zeros: Tensor,
    bias: Tensor | None,
    out: Tensor | None,
    form: Format,
    streaming: Streaming | None,
) -> tuple[Tensor]:
    """`streaming` forces that form of the kernel."""
    _check_activations("x", x)
    weights = Weights.checked(plan, codes, scales, zeros, x.shape[-1], form)
    if bias and bias.shape != (weights.outputs,):
        raise BadValue(f"bias has shape {bias.shape}; expected {(weights.outputs,)}, one for each output")
    if bias and bias.dtype not in result_types(x.dtype):
        raise BadType(f"bias has dtype {bias.dtype}; expected {' or '.join(map(str, result_types(x.dtype)))}")

    def multiply(rows: Tensor, results: Tensor) -> None:
        chosen = streaming or streaming_for(plan.chip, rows.shape[0], x.dtype, weights)
        if chosen and weights.inputs:
            plan_streaming(plan, rows, weights, bias, results, chosen)
        else:
            plan_slabs(plan, rows, weights, bias, results)

    return (_plan_rows(plan, x, out, weights.outputs, multiply),)


def _plan_backward(
    plan: Plan,
    gradient: Tensor,
    codes: Tensor,
    scales: Tensor,
    zeros: Tensor,
    out: Tensor | None,
    inputs: int,
    form: Format,
) -> tuple[Tensor]:
    _check_activations("grad_output", gradient)
    weights = Weights.checked(plan, codes, scales, zeros, inputs, form)
    if gradient.shape[-1] != weights.outputs:
        raise BadValue(f"grad_output has shape {gradient.shape}; expected a last axis of {weights.outputs}")

    def multiply(rows: Tensor, results: Tensor) -> None:
        plan_transposed_slabs(plan, rows, weights, results)

    return (_plan_rows(plan, gradient, out, inputs, multiply),)


def _check_activations(name: str, tensor: Tensor) -> None:
    require_float(name, tensor.dtype)
    if not tensor.shape:
        raise BadValue(f"{name} has shape (); expected at least one axis")


def _plan_rows(
    plan: Plan, x: Tensor, out: Tensor | None, width: int, multiply: Callable[[Tensor, Tensor], None]
) -> Tensor:
    """Calls `multiply` on x and the result as matrices, whose rows are all of their leading axes."""
    *leading, depth = x.shape
    out, count = plan.destination(out, (*leading, width), x.dtype), math.prod(leading)
    if not out.layout.size:
        return out
    rows = _viewed_as(x, count, depth) or copied(plan, x).viewed(dense((count, depth), x.dtype))
    if results := _viewed_as(out, count, width):
        multiply(rows, results)
    else:
        results = plan.temporary((count, width), out.dtype)
        multiply(rows, results)
        plan_copy(plan, results.viewed(dense(out.shape, out.dtype)), out)
    return out


def _viewed_as(tensor: Tensor, rows: int, columns: int) -> Tensor | None:
    layout = tensor.layout.reshaped((rows, columns))
    return layout and tensor.viewed(layout)


_STORED = ("codes", "scales", "zeros")
QUANTIZE = Operation(_plan_quantize, ("weight", "out"), required=1)
DEQUANTIZE = Operation(_plan_dequantize, (*_STORED, "out"), required=3)
LINEAR = Operation(_plan_linear, ("x", *_STORED, "bias", "out"), required=4)
BACKWARD = Operation(_plan_backward, ("grad_output", *_STORED, "out"), required=4)

declare(
    "quantized",
    quantized_linear,
    quantized_linear_backward,
    quantize,
    dequantize,
    cases=f"{__package__}.cases",
)
