"""Quantising, as expressions: each weight goes to the nearest of its group's evenly spaced values."""

from anygfx.compute.ops.bounds import unit_roundoff
from anygfx.compute.ops.expressions.graph import arange, cast, padded, pointwise, reduce
from anygfx.compute.ops.expressions.nodes import Value
from anygfx.compute.ops.expressions.views import laid_out, reshape, sliced, squeeze, unsqueeze
from anygfx.compute.ops.quantized.format import Format, padded_inputs
from anygfx.compute.runtime.dtypes import FLOAT16, FLOAT32, INT32, UINT8, DType


def quantized_values(weight: Value, form: Format) -> list[Value]:
    """The codes, scales and zero points. A group's values always include zero, so padding changes nothing."""
    outputs, inputs = weight.shape
    size, (_, groups) = form.inputs_per_group(inputs), form.scales_shape(outputs, inputs)
    whole = weight if inputs == groups * size else padded(weight, [(0, 0), (0, groups * size - inputs)], 0)
    grouped = reshape(cast(whole, FLOAT32), (outputs, groups, size))
    least = pointwise("minimum", reduce("minimum", grouped, [2]), 0)
    most = pointwise("maximum", reduce("maximum", grouped, [2]), 0)
    scales = _scales(least, most, form, weight.dtype)

    def in_steps(value: Value) -> Value:
        return pointwise("rint", pointwise("divide", value, cast(scales, FLOAT32)))

    def as_code(steps: Value) -> Value:
        return cast(pointwise("fmin", pointwise("fmax", steps, 0), form.largest_code), INT32)

    zeros = pointwise("negative", in_steps(least))
    words = _packed(as_code(pointwise("add", in_steps(grouped), zeros)), form)
    words = sliced(words, 1, range(padded_inputs(inputs) // form.per_word))
    return [
        laid_out(value) for value in (words, squeeze(scales, [2]), squeeze(cast(as_code(zeros), UINT8), [2]))
    ]


def _scales(least: Value, most: Value, form: Format, dtype: DType) -> Value:
    """A scale is never zero, and is never rounded down, which would clip its group's extremes."""
    per_code = (1 + 2 * unit_roundoff(dtype)) / form.largest_code
    step = pointwise(
        "subtract", pointwise("multiply", most, per_code), pointwise("multiply", least, per_code)
    )
    return cast(pointwise("add", step, 2.0**-24 if dtype == FLOAT16 else 2.0**-120), dtype)


def _packed(codes: Value, form: Format) -> Value:
    outputs, groups, size = codes.shape
    words, pairs = size // form.per_word, form.per_word // 2
    shifts = pointwise("add", unsqueeze(arange(pairs, INT32, step=form.bits), 1), arange(2, INT32, step=16))
    placed = pointwise("left_shift", reshape(codes, (outputs, groups, words, pairs, 2)), shifts)
    return reshape(reduce("bitwise_xor", placed, [3, 4], keepdims=False), (outputs, groups * words))
