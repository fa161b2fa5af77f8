"""Stable sorting along one axis: merges for lines that fit in LDS, and radix passes for longer ones."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from anygfx._support.errors import BadType
from anygfx.compute.array.array import Array
from anygfx.compute.ops.axes import Parameters, divide_up, power_of_two_above
from anygfx.compute.ops.bounds import Values, exact
from anygfx.compute.ops.call import Operation
from anygfx.compute.ops.case_data import DENSE, Storage
from anygfx.compute.ops.cases import Case, Input, Sample, SampleCase, described, spelled
from anygfx.compute.ops.copy import plan_copy
from anygfx.compute.ops.elementwise.plan import cleared_temporary
from anygfx.compute.ops.expressions import nodes
from anygfx.compute.ops.expressions.arithmetic import subtract
from anygfx.compute.ops.expressions.schedule import plan_store
from anygfx.compute.ops.operands import on_common_device, reshaped
from anygfx.compute.ops.opinfo import declare
from anygfx.compute.ops.plan import Defines, Plan, Tensor
from anygfx.compute.runtime import dtypes
from anygfx.compute.runtime.backend import Chip
from anygfx.compute.runtime.dtypes import DType
from anygfx.compute.runtime.layout import as_integer, within
from anygfx.compute.runtime.stream import Stream

_DIGITS = 256  # as in kernels/thread/sort_keys.h
_SHORT_ITEMS = 8
_LONGEST_SHORT_LINE = 512 * _SHORT_ITEMS
_LONGEST_NARROW_LINE = 2**30 - 2**20  # a look-back status word keeps two bits for its state
_PASS_THREADS = _DIGITS
_LDS_FOR_SCANS = 256  # bytes
_MOST_LDS_BYTES = 48 * 1024
_COUNT_THREADS, _COUNT_UNROLL = 512, 8
_COUNT_LDS_WORDS = 8192
_MOST_IN_A_COPY = 2**16 - 1
_LEAST_COUNT_STEPS = 4  # fewer would not repay clearing and summing the copies
_COUNTERS_PER_UNIT = 4


class RadixTile(NamedTuple):
    items: int  # for each thread
    look_back: int  # how many earlier tiles' status words are read at once
    occupancy: int  # workgroups that a compute unit should have room for


def default_tile(chip: Chip, key_bytes: int, counter_bytes: int, has_origins: bool) -> RadixTile:
    """As long as LDS allows, since a digit's run of keys should fill whole cache lines."""
    # An AMD compute unit should hold two workgroups, so that one works while the other waits.
    budget = min(chip.lds_bytes // 2, _MOST_LDS_BYTES) if chip.target else _MOST_LDS_BYTES
    bookkeeping = _DIGITS * (4 * _PASS_THREADS // chip.wave_size + counter_bytes) + _LDS_FOR_SCANS
    item_bytes = max(key_bytes, counter_bytes if has_origins else 4)
    items = (budget - bookkeeping) // (_PASS_THREADS * item_bytes)
    return RadixTile(items, 4, 2 if has_origins else 3)


def plan_sort(
    plan: Plan, x: Tensor, axis: int, keys: Tensor | None, indices: Tensor | None, places: int | None = None
) -> None:
    """Fills `keys`, `indices` or both. With `places`, the elements differ only in that many low bytes."""
    if not x.layout.size:
        return
    # The kernels take lines that lie one after another. Any other layout goes through a copy.
    order = [*(other for other in x.layout.memory_order() if other != axis), axis]

    def lined_up(tensor: Tensor) -> Tensor:
        flat = tensor.layout.permuted(order).reshaped((tensor.layout.size,))
        is_lined_up = flat is not None and (flat.strides == (1,) or flat.size == 1)
        return tensor if is_lined_up else plan.temporary(tensor.shape, tensor.dtype, order)

    source = lined_up(x)
    results = [tensor and lined_up(tensor) for tensor in (keys, indices)]
    if source is not x:
        plan_copy(plan, x, source)
    lines = _Lines(source, x.layout.size // x.shape[axis], x.shape[axis], *results)
    if lines.length <= _LONGEST_SHORT_LINE:
        _plan_merges(plan, lines)
    else:
        _plan_radix_passes(plan, lines, places or x.dtype.itemsize)
    for result, wanted in zip(results, (keys, indices), strict=True):
        if result and wanted and result is not wanted:
            plan_copy(plan, result, wanted)


class _Lines(NamedTuple):
    source: Tensor
    number: int
    length: int
    keys: Tensor | None
    indices: Tensor | None

    @property
    def key_type(self) -> DType:
        return dtypes.UINT8 if self.source.dtype == dtypes.BOOL else self.source.dtype


def _plan_merges(plan: Plan, lines: _Lines) -> None:
    room_log2 = (lines.length - 1).bit_length()
    threads = max((1 << room_log2) // _SHORT_ITEMS, 256)
    parameters = Parameters(lines.source)
    parameters.add(lines.number, lines.length, room_log2)
    defines: Defines = {"KEY_TYPE": lines.key_type, "THREADS": threads, "ITEMS": _SHORT_ITEMS}
    workgroups = divide_up(lines.number << room_log2, threads * _SHORT_ITEMS)
    arguments = (lines.source, lines.keys, lines.indices)
    plan.launch("sort_short", defines, workgroups, threads, arguments, parameters)


def _plan_radix_passes(plan: Plan, lines: _Lines, places: int) -> None:
    source, size = lines.source, lines.source.layout.size
    wide = Parameters(source, wide=lines.length >= _LONGEST_NARROW_LINE).wide
    counter = dtypes.UINT64 if wide else dtypes.UINT32
    has_origins = lines.indices is not None
    tile = default_tile(plan.chip, source.dtype.itemsize, counter.itemsize, has_origins)
    tiles = divide_up(lines.length, _PASS_THREADS * tile.items)
    # Each line's totals of digits, then the tickets, then each tile's status words.
    workspace = cleared_temporary(plan, (lines.number * (places + tiles) + 1) * _DIGITS, counter)
    _plan_digit_counts(plan, lines, places, workspace, wide)

    # The passes write to two buffers in turn. A result serves as the one that the last pass writes.
    def buffers(result: Tensor | None, dtype: DType) -> list[Tensor | None]:
        last = result or (plan.temporary((size,), dtype) if places > 2 else None)
        return [last, plan.temporary((size,), dtype) if places > 1 else None]

    keys = buffers(lines.keys, source.dtype)
    origins = buffers(lines.indices, counter) if lines.indices else [None, None]
    defines: Defines = {
        "KEY_TYPE": lines.key_type,
        "ORIGINS": has_origins,
        "THREADS": _PASS_THREADS,
        "ITEMS": tile.items,
        "LOOK_BACK": tile.look_back,
        "OCCUPANCY": tile.occupancy,
    }
    inputs: tuple[Tensor | None, ...] = (source, None)
    for place in range(places):
        left = places - 1 - place
        outputs = (keys[left % 2], origins[left % 2], None) if left else (lines.keys, None, lines.indices)
        parameters = Parameters(wide=wide)
        parameters.add_divisors(tiles)
        parameters.add(lines.number, lines.length, place, places)
        arguments = (*inputs, *outputs, workspace)
        plan.launch("radix_pass", defines, lines.number * tiles, _PASS_THREADS, arguments, parameters)
        inputs = outputs[:2]


def _plan_digit_counts(plan: Plan, lines: _Lines, places: int, totals: Tensor, wide: bool) -> None:
    step = _COUNT_THREADS * _COUNT_UNROLL
    copies = _COUNT_LDS_WORDS // _DIGITS // power_of_two_above(divide_up(places, 2))
    wanted = divide_up(plan.chip.compute_units * _COUNTERS_PER_UNIT, lines.number)
    wanted *= divide_up(lines.length, wanted * (copies * _MOST_IN_A_COPY - step))
    share_length = max(divide_up(lines.length, wanted * step), _LEAST_COUNT_STEPS) * step
    shares = divide_up(lines.length, share_length)
    parameters = Parameters(wide=wide)
    parameters.add_divisors(shares)
    parameters.add(lines.number, lines.length, share_length)
    defines: Defines = {
        "KEY_TYPE": lines.key_type,
        "PLACES": places,
        "THREADS": _COUNT_THREADS,
        "UNROLL": _COUNT_UNROLL,
        "COPIES": copies,
    }
    workgroups = lines.number * shares
    plan.launch("radix_count", defines, workgroups, _COUNT_THREADS, (lines.source, totals), parameters)


def sort(
    x: Any,
    axis: int | None = -1,
    *,
    descending: bool = False,
    stable: bool = True,
    out: Any = None,
    stream: Stream | None = None,
) -> Array:
    """In rising order along `axis`, or flattened for None. NaNs are greatest, and ties keep their order."""
    return _sort(x, axis, (False, bool(descending)), out, stream)


def argsort(
    x: Any,
    axis: int | None = -1,
    *,
    descending: bool = False,
    stable: bool = True,
    out: Any = None,
    stream: Stream | None = None,
) -> Array:
    """The positions from which `sort` takes its elements, as int64."""
    return _sort(x, axis, (True, bool(descending)), out, stream)


def _sort(x: Any, axis: int | None, options: tuple[bool, bool], out: Any, stream: Stream | None) -> Array:
    if axis is None:
        (x,) = on_common_device({"x": x}, out, stream)
        x, axis = reshaped(x, (x.size,), stream), 0
    return SORT((x, out), (), (as_integer("axis", axis), *options), stream)[0]


def _plan(
    plan: Plan, x: Tensor, out: Tensor | None, axis: int, wants_indices: bool, descending: bool = False
) -> tuple[Tensor]:
    if x.dtype.kind == "c":
        raise BadType(f"x has dtype {x.dtype}, whose values have no order; expected a real type")
    axis = within("axis", axis, len(x.shape))
    out = written = plan.destination(out, x.shape, dtypes.INT64 if wants_indices else x.dtype)
    if descending:  # reading backwards and writing backwards leaves ties in their order
        x, written = (tensor.indexed(*[slice(None)] * axis, slice(None, None, -1)) for tensor in (x, out))
    plan_sort(plan, x, axis, *((None, written) if wants_indices else (written, None)))
    if descending and wants_indices:
        plan_store(plan, subtract(x.shape[axis] - 1, nodes.Input(out)), out)
    return (out,)


SORT = Operation(_plan, ("x", "out"), required=1)


def sort_case(x: Input, axis: int = -1, indices: bool = False, out: Storage = DENSE) -> Case:
    def reference(values: Values, axis: int) -> Values:
        # ml_dtypes gives bfloat16 no order for NaNs.
        order = np.argsort(values if dtypes.is_integer(x.dtype) else exact(values), axis, stable=True)
        return order if indices else np.take_along_axis(values, order, axis)

    function = argsort if indices else sort
    what = f"{function.__name__} of {x.dtype} {spelled(x.shape)} along axis {axis}"
    title = described(what, *x.storage.note("x"))
    return SampleCase("sort", function, reference, Sample(x, axis, out=out), title)


def _cases(compute_units: int) -> list[Case]:
    return [
        sort_case(Input((25_003,))),
        sort_case(Input((2, 5001)), indices=True),
        sort_case(Input((4500, 2), dtypes.INT8), axis=0),
        sort_case(Input((6001,), dtypes.FLOAT64), indices=True),
        sort_case(Input((3, 1500))),
        sort_case(Input((700, 5)), indices=True),
        sort_case(Input((67, 9), dtypes.bfloat16()), axis=0, out=Storage(pad=1)),
    ]


declare("sort", sort, argsort, cases=_cases)
