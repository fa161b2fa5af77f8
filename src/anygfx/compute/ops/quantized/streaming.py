"""Products with few rows, in which the weights stream past once and are unpacked in registers."""

from __future__ import annotations

from typing import NamedTuple

from anygfx.compute.ops.axes import NARROW_LIMIT, Parameters, divide_up, power_of_two_above
from anygfx.compute.ops.expressions.graph import padded
from anygfx.compute.ops.expressions.nodes import Input
from anygfx.compute.ops.expressions.schedule import plan_store
from anygfx.compute.ops.plan import Defines, Plan, Tensor
from anygfx.compute.ops.quantized.format import padded_inputs
from anygfx.compute.ops.quantized.weights import Weights, has_aligned_rows
from anygfx.compute.runtime.backend import Chip
from anygfx.compute.runtime.dtypes import DType
from anygfx.targets.features import Feature

_TILE = 16  # the rows and columns of a matrix instruction
_MOST_VECTOR_ROWS, _MOST_MATRIX_ROWS = 4, 32  # of one workgroup
_MOST_PASSES = 3  # over the weights; with more rows, unpacking them once for the GEMM costs less
_WAVES_PER_COMPUTE_UNIT = 24
_LEAST_INPUTS_PER_WAVE = 256


class Streaming(NamedTuple):
    """The constants of kernels/device/quantized_linear.hip."""

    block_rows: int
    waves: int
    unroll: int = 2
    matrix_tiles: int = 0
    vector_lanes: int = 0
    vector_lines: int = 0

    def columns(self, chip: Chip) -> int:
        return _TILE * self.matrix_tiles or chip.wave_size // self.vector_lanes * self.vector_lines


def streaming_for(chip: Chip, rows: int, dtype: DType, weights: Weights) -> Streaming | None:
    """None where there are too many rows."""
    # One row wastes most of a matrix instruction, which is still the cheapest way where there is no dot2.
    has_dot2 = chip.target is not None and Feature.DOT2_F16 in chip.target.features
    if chip.has_matrix_unit and dtype.itemsize == 2 and (rows > 1 or not has_dot2):
        held = min(max(power_of_two_above(rows), _TILE // 2), _MOST_MATRIX_ROWS)
        streaming = Streaming(held, waves=1, matrix_tiles=1 if rows <= 2 else 2)  # two share each load of x
    else:
        held = min(power_of_two_above(rows), _MOST_VECTOR_ROWS)
        streaming = Streaming(held, waves=1, vector_lanes=8, vector_lines=4 if held == 1 else 2)
    if rows > _MOST_PASSES * streaming.block_rows:
        return None
    return streaming._replace(waves=_waves(chip, streaming, weights))


def _waves(chip: Chip, streaming: Streaming, weights: Weights) -> int:
    """The fewer outputs there are, the more waves must share each one's inputs to keep the memory busy."""
    workgroups = divide_up(weights.outputs, streaming.columns(chip))
    wanted = divide_up(_WAVES_PER_COMPUTE_UNIT * chip.compute_units, workgroups)
    useful = weights.inputs // _LEAST_INPUTS_PER_WAVE
    most_threads = 512 if streaming.matrix_tiles == 1 else 256  # more would leave too few registers
    return min(power_of_two_above(min(wanted, useful)), most_threads // chip.wave_size)


def plan_streaming(
    plan: Plan, x: Tensor, weights: Weights, bias: Tensor | None, out: Tensor, streaming: Streaming
) -> None:
    (rows, inputs), outputs = x.shape, weights.outputs
    depth = padded_inputs(inputs)
    if depth != inputs or not has_aligned_rows(x):
        given, x = Input(x), plan.temporary((rows, depth), x.dtype)
        plan_store(plan, padded(given, [(0, 0), (0, depth - inputs)], 0), x)
    row_blocks = divide_up(rows, streaming.block_rows)
    arguments = (x, *weights.tensors, bias, out)
    parameters = Parameters(*arguments, wide=depth >= NARROW_LIMIT)
    parameters.add(rows, outputs, depth, row_blocks, x.strides[0], weights.codes.strides[0])
    parameters.add(*weights.scales.strides, bias.strides[0] if bias else 0, *out.strides)
    defines: Defines = {
        "TYPE": x.dtype,
        "SCALE_TYPE": weights.scales.dtype,
        "BIAS_TYPE": (bias or x).dtype,
        "HAS_BIAS": bias is not None,
        "BITS": weights.form.bits,
        "GROUP": weights.form.group_size or 0,
        **{name.upper(): value for name, value in streaming._asdict().items()},
    }
    workgroups = row_blocks * divide_up(outputs, streaming.columns(plan.chip))
    threads = streaming.waves * plan.chip.wave_size
    plan.launch("quantized_linear", defines, workgroups, threads, arguments, parameters)
