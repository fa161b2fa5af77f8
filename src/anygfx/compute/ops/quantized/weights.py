"""Quantised weights as operands of a plan, and unpacking them."""

from __future__ import annotations

from typing import NamedTuple

from anygfx._support.errors import BadType, BadValue
from anygfx.compute.ops.axes import NARROW_LIMIT, Parameters, divide_up
from anygfx.compute.ops.copy import plan_copy
from anygfx.compute.ops.plan import Defines, Plan, Tensor
from anygfx.compute.ops.quantized.format import FLOAT_TYPES, Format
from anygfx.compute.runtime.dtypes import INT32, UINT8, DType
from anygfx.compute.runtime.layout import WIDEST_ACCESS

_THREADS = 256


class Weights(NamedTuple):
    """The rows of `codes` are dense and aligned, and `scales` and `zeros` have the same strides."""

    codes: Tensor
    scales: Tensor
    zeros: Tensor
    inputs: int
    form: Format

    @classmethod
    def checked(
        cls, plan: Plan, codes: Tensor, scales: Tensor, zeros: Tensor, inputs: int, form: Format
    ) -> Weights:
        if len(codes.shape) != 2:
            raise BadValue(f"codes has shape {codes.shape}; expected two axes, as quantize gives it")
        require_float("scales", scales.dtype)
        outputs, groups = codes.shape[0], form.scales_shape(codes.shape[0], inputs)
        for name, tensor, shape, dtype in (
            ("codes", codes, form.codes_shape(outputs, inputs), INT32),
            ("scales", scales, groups, scales.dtype),
            ("zeros", zeros, groups, UINT8),
        ):
            if tensor.dtype != dtype:
                raise BadType(f"{name} has dtype {tensor.dtype}; expected {dtype}, as quantize gives it")
            if tensor.shape != shape:
                raise BadValue(
                    f"{name} has shape {tensor.shape}; expected {shape} for {inputs} inputs, "
                    f"with bits={form.bits} and group_size={form.group_size}"
                )
        codes = codes if has_aligned_rows(codes) else copied(plan, codes)
        if scales.strides != zeros.strides:
            scales, zeros = copied(plan, scales), copied(plan, zeros)
        return cls(codes, scales, zeros, inputs, form)

    @property
    def outputs(self) -> int:
        return self.codes.shape[0]

    @property
    def tensors(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.codes, self.scales, self.zeros

    def of_outputs(self, taken: slice) -> Weights:
        codes, scales, zeros = (tensor.indexed(taken) for tensor in self.tensors)
        return self._replace(codes=codes, scales=scales, zeros=zeros)


def require_float(name: str, dtype: DType) -> None:
    if dtype.name not in FLOAT_TYPES:
        raise BadType(f"{name} has dtype {dtype}; expected float16, bfloat16 or float32")


def has_aligned_rows(matrix: Tensor) -> bool:
    row_bytes = matrix.strides[0] * matrix.dtype.itemsize
    return (
        matrix.strides[1] == 1 and matrix.layout.alignment == WIDEST_ACCESS and not row_bytes % WIDEST_ACCESS
    )


def copied(plan: Plan, tensor: Tensor) -> Tensor:
    copy = plan.temporary(tensor.shape, tensor.dtype)
    plan_copy(plan, tensor, copy)
    return copy


def plan_unpacking(plan: Plan, weights: Weights, out: Tensor, first_input: int = 0) -> None:
    """Fills `out` with every output's weights from `first_input` on, which must start a word."""
    if not out.layout.size:
        return
    form, (outputs, inputs) = weights.form, out.shape
    words = divide_up(inputs, form.per_word)
    parameters = Parameters(*weights.tensors, out, wide=weights.inputs >= NARROW_LIMIT)
    parameters.add_divisors(words, form.inputs_per_group(weights.inputs))
    parameters.add(outputs * words, first_input, inputs)
    parameters.add(weights.codes.strides[0], *weights.scales.strides, *out.strides)
    defines: Defines = {
        "TYPE": out.dtype,
        "SCALE_TYPE": weights.scales.dtype,
        "BITS": form.bits,
        "THREADS": _THREADS,
        "PACKED": has_aligned_rows(out) and inputs % form.per_word == 0,
    }
    workgroups = divide_up(outputs * words, _THREADS)
    plan.launch("dequantize", defines, workgroups, _THREADS, (*weights.tensors, out), parameters)
