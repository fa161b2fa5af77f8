"""The variants of the attention kernels. No length chooses one, so a growing cache compiles nothing."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from anygfx.compute.ops.attention.problem import Attention
from anygfx.compute.ops.attention.tiles import Form, Job, Tile, dot_length, lds_bytes, tile_for
from anygfx.compute.ops.plan import Defines, Tensor
from anygfx.compute.runtime import dtypes
from anygfx.compute.runtime.backend import Chip
from anygfx.compute.runtime.dtypes import KERNEL_TYPE
from anygfx.compute.runtime.layout import WIDEST_ACCESS

MERGE_THREADS, MERGE_SPLIT_LANES = 256, 8


class Variant(NamedTuple):
    name: str
    tile: Tile
    threads: int
    lds_bytes: int
    occupancy: int  # the workgroups that keep a compute unit busy
    defines: Defines


def form_of(chip: Chip, problem: Attention, *others: Tensor) -> Form:
    """`others` are read or written in rows, as the query, key and value are."""
    query, mask, dropout = problem.query.layout, problem.mask, problem.options.dropout
    return Form(
        chip,
        query.dtype,
        query.shape[-1],
        problem.value.shape[-1],
        _vector([problem.query, problem.key, problem.value, *others]),
        mask.dtype if mask else None,
        dropout is not None,
        max(query.ndim - 2, 2),
        dropout is not None and isinstance(dropout.seed, Tensor),
    )


def _vector(operands: Sequence[Tensor]) -> int:
    vector = WIDEST_ACCESS
    for operand in operands:
        shape, strides, dtype, alignment = operand.layout
        steps = [stride for length, stride in zip(shape[:-1], strides, strict=False) if length > 1]
        vector = math.gcd(vector, alignment // dtype.itemsize, shape[-1], *steps)
    return vector


@functools.cache
def variant_for(form: Form, job: Job) -> Variant:
    tile, wave = tile_for(form, job), form.chip.wave_size
    threads, lds = tile.waves * wave, lds_bytes(form, job, tile)
    # With few rows, one wave of a workgroup does all its arithmetic.
    occupancy = min(form.chip.lds_bytes // lds, 4 if job is Job.OUT_OF_FEW_ROWS else 2)
    defines: Defines = {
        **_row_defines(form),
        "HEAD_SIZE": form.head_size,
        "VALUE_SIZE": form.value_size,
        "BATCH_RANK": form.batch_rank,
        "MASKED": form.mask_type is not None,
        "MASK_TYPE": "boolean" if form.mask_type is None else KERNEL_TYPE[form.mask_type.name],
        "DROPOUT": form.dropout,
        "SEED_IN_MEMORY": form.seed_in_memory,
        "THREADS": threads,
        "OCCUPANCY": tile.occupancy,
        "LDS_BYTES": lds,
        "BUFFERS": tile.buffers,
        "TILE_COLUMNS": tile.columns,
    }
    if tile.row_lanes:
        thread_rows = tile.wave_rows * tile.row_lanes // wave
        defines |= {"ROW_LANES": tile.row_lanes, "THREAD_ROWS": thread_rows, "DOT_LENGTH": dot_length(form)}
    else:
        defines |= {"ROW_BLOCKS": tile.wave_rows // 16, "PARKS": tile.parks}

    if job in (Job.OUT, Job.OUT_OF_FEW_ROWS):
        return Variant("attention_forward", tile, threads, lds, occupancy, defines)
    if job is Job.QUERY_GRADIENT:
        return Variant("attention_query_gradient", tile, threads, lds, occupancy, defines)
    defines |= {"KEY_GRADIENT": job is not Job.VALUE_GRADIENT, "VALUE_GRADIENT": job is not Job.KEY_GRADIENT}
    return Variant("attention_key_gradients", tile, threads, lds, occupancy, defines)


@functools.cache
def merge_defines(form: Form, size: int, softmax: bool) -> Defines:
    return _row_defines(form) | {
        "SIZE": size,
        "RANK": form.batch_rank + 1,
        "SOFTMAX": softmax,
        "THREADS": MERGE_THREADS,
        "SPLIT_LANES": MERGE_SPLIT_LANES,
    }


def _row_defines(form: Form) -> Defines:
    return {
        "IN_TYPE": KERNEL_TYPE[form.dtype.name],
        "SUM_TYPE": KERNEL_TYPE[dtypes.widened(form.dtype).name],
        "VECTOR": form.vector,
        "ADDITIVE_MASK": form.mask_type is not None and form.mask_type != dtypes.BOOL,
    }
