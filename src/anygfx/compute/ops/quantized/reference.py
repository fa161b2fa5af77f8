"""Quantised weights and their products, in NumPy."""

import numpy as np

from anygfx.compute.ops.bounds import Expected, Values, chain_roundoff, exact, unit_roundoff
from anygfx.compute.ops.quantized.format import Format
from anygfx.compute.runtime.dtypes import FLOAT16, FLOAT32


def for_each_input(of_groups: Values, inputs: int, form: Format) -> Values:
    return np.repeat(exact(of_groups), form.inputs_per_group(inputs), axis=1)[:, :inputs]


def unpacked(codes: Values, scales: Values, zeros: Values, inputs: int, form: Format) -> Values:
    """The weights, exactly."""
    word, place = np.divmod(np.arange(inputs), form.per_word)
    single = codes[:, word] >> (place % 2 * 16 + place // 2 * form.bits) & form.largest_code
    steps: Values = single - for_each_input(zeros, inputs, form)
    return for_each_input(scales, inputs, form) * steps


def product(x: Values, matrix: Values, bias: Values | None = None) -> Expected:
    """`x @ matrix + bias`. The tolerance allows for rounding the matrix to x's type, as a slab does."""
    added = 0.0 if bias is None else exact(bias)
    sizes = np.abs(exact(x)) @ np.abs(matrix)
    tolerance = (
        chain_roundoff(FLOAT32, len(matrix) + 2) * (sizes + np.abs(added)) + unit_roundoff(x.dtype) * sizes
    )
    if x.dtype == FLOAT16:
        tolerance += 2.0**-25 * np.abs(exact(x)).sum(axis=-1, keepdims=True)  # for subnormal weights
    return Expected(exact(x) @ matrix + added, tolerance, x.dtype)
