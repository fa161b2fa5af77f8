"""Running sums along one axis."""

from __future__ import annotations

import math
from typing import NamedTuple

from anygfx.compute.ops.axes import (
    Axis,
    Parameters,
    count_of,
    divide_up,
    merged,
    power_of_two_above,
    shared_axes,
    widest_vector,
)
from anygfx.compute.ops.elementwise import cleared_temporary
from anygfx.compute.ops.plan import Plan, Tensor
from anygfx.compute.runtime import dtypes
from anygfx.compute.runtime.backend import Chip
from anygfx.compute.runtime.dtypes import DType
from anygfx.compute.runtime.layout import WIDEST_ACCESS

Defines = dict[str, int | str | DType]

_THREADS = 256
_SHORTEST_TILED_LINE = 4096
_SHORTEST_CHUNK = 64
_NARROW_ROWS = 16  # where the layout rules out the widest accesses
_THREADS_TO_FILL_A_UNIT = 1024
_TICKET_ROOM = 32  # mailboxes, so that the counter has a cache line to itself


class ScanTile(NamedTuple):
    threads: int
    rows: int  # of 16 bytes, that each thread holds in registers
    occupancy: int  # workgroups that a compute unit should have room for
    ahead: int  # the distance, in tiles, at which elements are prefetched


def default_tile(chip: Chip, total: DType) -> ScanTile:
    """A workgroup reads nothing while it waits for earlier ones, so registers should hold all they can."""
    if chip.target is not None or total.itemsize > 4:
        return ScanTile(256, 8, 2 if total.itemsize > 8 else 3, 0 if chip.target else 192)
    return ScanTile(384, 12, 2, 130)


def sum_dtype(result: DType) -> DType:
    """Unsigned arithmetic wraps as NumPy's does; signed overflow would be undefined."""
    wide = dtypes.widened(result)
    return dtypes.as_dtype("dtype", f"u{wide.itemsize}") if dtypes.is_integer(wide) else wide


class _Scan(NamedTuple):
    x: Tensor
    out: Tensor
    out_start: int  # the offset of the first sum
    along: Axis
    lines: list[Axis]

    @property
    def total(self) -> DType:
        return sum_dtype(self.out.dtype)

    def defines(self, vector: int, rows: int) -> Defines:
        return {
            "IN_TYPE": self.x.dtype,
            "OUT_TYPE": self.out.dtype,
            "SUM_TYPE": self.total,
            "VECTOR": vector,
            "ROWS": rows,
            "RAGGED": self.along.length % vector > 0,
        }


def plan_scan(plan: Plan, x: Tensor, axis: int, out: Tensor) -> None:
    """`out` may be `x`. If it is longer along `axis`, the sums fill its end."""
    if not x.layout.size:
        return
    along = Axis(x.shape[axis], (x.strides[axis], out.strides[axis]))
    others = [each for each in range(len(x.shape)) if each != axis]
    lines = shared_axes(x.shape, others, [x.strides, out.strides])
    scan = _Scan(x, out, (out.shape[axis] - along.length) * out.strides[axis], along, lines)
    if any(0 < abs(each.strides[0]) < abs(along.strides[0]) for each in lines):
        _plan_across(plan, scan)
        return

    # A line may end within a vector, so its length doesn't limit the width.
    vector = math.gcd(WIDEST_ACCESS // max(x.dtype.itemsize, scan.total.itemsize), scan.out_start)
    for operand, tensor in enumerate((x, out)):
        vector = widest_vector(tensor.layout, operand, along._replace(length=vector), lines, vector)
    if along.length >= _SHORTEST_TILED_LINE:
        _plan_tiles(plan, scan, vector)
    else:
        rows = 4 if vector > 1 else 8
        lanes = min(power_of_two_above(divide_up(2 * along.length, rows * vector)), plan.chip.wave_size)
        _launch_lines(plan, scan, scan.defines(vector, rows), lanes)


def _plan_tiles(plan: Plan, scan: _Scan, vector: int) -> None:
    tile, along, lines = default_tile(plan.chip, scan.total), scan.along, count_of(scan.lines)
    is_full_width = vector * scan.total.itemsize == WIDEST_ACCESS
    rows = tile.rows if is_full_width else _NARROW_ROWS
    tiles = divide_up(along.length, tile.threads * rows * vector)
    nodes = tiles + tiles // (plan.chip.wave_size - 1)
    workspace = None
    if tiles > 1:  # a mailbox takes a 64-bit word for each 32 bits of a sum
        words = (_TICKET_ROOM + lines * nodes) * scan.total.itemsize // 4
        workspace = cleared_temporary(plan, words, dtypes.UINT64)
    parameters = Parameters(scan.x, scan.out)
    parameters.add_axes(scan.lines)
    parameters.add_divisors(tiles)
    parameters.add(lines, along.length, *along.strides, scan.out_start, nodes)
    defines = scan.defines(vector, rows) | {
        "WIDE_INDEX": parameters.wide,
        "RANK": len(scan.lines),
        "THREADS": tile.threads,
        "OCCUPANCY": tile.occupancy if is_full_width else 1,
        "AHEAD": tile.ahead if along.strides[0] == 1 else 0,
        "TICKET_ROOM": _TICKET_ROOM,
    }
    arguments = (scan.x, scan.out, workspace)
    plan.launch("scan", defines, lines * tiles, tile.threads, arguments, parameters.packed())


def _plan_across(plan: Plan, scan: _Scan) -> None:
    """Neighbours in memory belong to different lines, so each thread walks a line of its own."""
    defines, length = scan.defines(1, min(64 // scan.total.itemsize, _NARROW_ROWS)), scan.along.length
    wanted = plan.chip.compute_units * _THREADS_TO_FILL_A_UNIT // count_of(scan.lines)
    if wanted < 4 or length < 4 * _SHORTEST_CHUNK:
        _launch_lines(plan, scan, defines)
        return
    chunk_length = divide_up(length, 2 * wanted * _SHORTEST_CHUNK) * _SHORTEST_CHUNK
    shape = (divide_up(length, chunk_length), *(axis.length for axis in reversed(scan.lines)))
    carries = plan.temporary(shape, scan.total)
    _launch_lines(plan, scan, defines | {"TOTALS": True}, 1, carries, chunk_length)
    plan_scan(plan, carries, 0, carries)
    _launch_lines(plan, scan, defines, 1, carries, chunk_length)


def _launch_lines(
    plan: Plan,
    scan: _Scan,
    defines: Defines,
    lanes: int = 1,
    carries: Tensor | None = None,
    chunk_length: int = 0,
) -> None:
    along = scan.along
    chunk_length = chunk_length or along.length
    carry_stride, *carry_strides = carries.strides if carries else [0] * (len(scan.lines) + 1)
    axes = [
        Axis(length, (*strides, carry, 0))
        for (length, strides), carry in zip(scan.lines, reversed(carry_strides), strict=True)
    ]
    chunk_strides = (*(chunk_length * stride for stride in along.strides), carry_stride, 1)
    axes = merged([*axes, Axis(divide_up(along.length, chunk_length), chunk_strides)], len(chunk_strides))
    parameters = Parameters(scan.x, scan.out)
    parameters.add_axes(axes)
    parameters.add(count_of(axes), along.length, chunk_length, *along.strides, scan.out_start, carry_stride)
    launch = {"WIDE_INDEX": parameters.wide, "RANK": len(axes), "THREADS": _THREADS, "LANES": lanes}
    plan.launch(
        "scan_lines",
        {"TOTALS": False, **defines, **launch},
        divide_up(count_of(axes) * lanes, _THREADS),
        _THREADS,
        (scan.x, scan.out, carries),
        parameters.packed(),
    )
