"""`MIOpenDriver conv` lines."""

from __future__ import annotations

import math
from dataclasses import replace

from anygfx._support.errors import BadValue
from anygfx.compute.ops.case_data import DENSE, Storage
from anygfx.compute.ops.conv.cases import ConvCase, channels_last
from anygfx.compute.ops.conv.problem import DIRECTIONS
from anygfx.compute.ops.conv.reference import is_sampled
from anygfx.compute.runtime.dtypes import as_dtype
from anygfx.compute.runtime.layout import Shape
from anygfx.compute.verify.lines.flags import Flags
from anygfx.compute.verify.lines.line import Line

CONV_TYPES = {"conv": "float32", "convfp16": "float16", "convbfp16": "bfloat16"}
CONV_FLAGS = (
    "batchsize/n in_channels/c out_channels/k in_d in_h/H in_w/W fil_d fil_h/y fil_w/x pad_d pad_h/p pad_w/q "
    "conv_stride_d conv_stride_h/u conv_stride_w/v dilation_d dilation_h/l dilation_w/j spatial_dim "
    "group_count/g mode/m pad_mode/z forw/F bias/b in_layout/I out_layout/O fil_layout/f iter/i search/s "
    "trans_output_pad_d trans_output_pad_h/Y trans_output_pad_w/X "
    # These steer MIOpen or its driver, and leave the problem as it is.
    "verify/V time/t wall/w printconv/P solution/S dump_output/o verification_cache/C gpualloc/G"
)
IS_CHANNELS_LAST = {"NCHW": False, "NCDHW": False, "NHWC": True, "NDHWC": True}


def conv_line(data: str, flags: Flags) -> Line:
    axes = flags.choice("spatial_dim", {"2": "hw", "3": "dhw"}, "hw")
    is_transposed = flags.choice("mode", {"conv": False, "trans": True}, False)

    def by_axis(prefix: str, default: int, least: int = 1) -> Shape:
        return tuple(flags.integer(f"{prefix}_{axis}", default, least) for axis in axes)

    batch, groups = flags.integer("batchsize", 100, 1), flags.integer("group_count", 1, 1)
    inputs, outputs = flags.integer("in_channels", 3, 1), flags.integer("out_channels", 32, 1)
    if inputs % groups or outputs % groups:
        raise flags.refusal("group_count", f"a divisor of both -c {inputs} and -k {outputs}")
    lengths, taps, pads = by_axis("in", 32), by_axis("fil", 3), by_axis("pad", 0, least=0)
    stride, dilation = by_axis("conv_stride", 1), by_axis("dilation", 1)
    spans = [gap * (count - 1) + 1 for gap, count in zip(dilation, taps, strict=True)]  # of the filter
    flags.choice("pad_mode", {"default": None}, None)

    def storage(name: str) -> Storage:
        return channels_last(len(axes) + 2) if flags.choice(name, IS_CHANNELS_LAST, False) else DENSE

    case = ConvCase(
        "forward",
        (batch, inputs, *lengths),
        (outputs, inputs // groups, *taps),
        stride,
        tuple((pad, pad) for pad in pads),
        dilation,
        as_dtype("data", data),
        solver="search" if flags.switch("search") else None,
        x=storage("in_layout"),
        weight=storage("fil_layout"),
        y=storage("out_layout"),
    )
    directions = list(DIRECTIONS)
    if is_transposed:  # it is the gradient of a convolution that runs the other way
        sides = zip(lengths, stride, spans, pads, by_axis("trans_output_pad", 0, least=0), strict=True)
        larger = [(side - 1) * step + span - 2 * pad + more for side, step, span, pad, more in sides]
        weight_shape = (inputs, outputs // groups, *taps)
        case = replace(case, x_shape=(batch, outputs, *larger), weight_shape=weight_shape, x=case.y, y=case.x)
        directions[:2] = directions[1::-1]
    if min(*case.y_shape, *case.x_shape) < 1:
        raise BadValue(f"the filter, {taps}, doesn't fit the padded image, {lengths}")

    mask = flags.choice("forw", {str(mask): mask or 7 for mask in range(8)}, 7)
    cases = [
        replace(case, direction=direction, has_bias=direction == "forward" and flags.switch("bias"))
        for bit, direction in enumerate(directions)
        if mask >> bit & 1
    ]
    note = "the result is checked in its first and last groups, and images or channels"
    notes = [note] if is_sampled(case.weight_shape, case.y_shape) else []
    # An image may shrink until it only just holds the filter.
    spare = (max(length - span, 0) for length, span in zip(lengths, spans, strict=True))
    sizes = (batch, groups, *(room + 1 for room in spare))

    def resized(new: Shape) -> Line:
        changes = {"batchsize": new[0], "group_count": new[1]}
        changes |= {"in_channels": inputs // groups * new[1], "out_channels": outputs // groups * new[1]}
        changes |= {
            f"in_{axis}": length - old + size
            for axis, length, old, size in zip(axes, lengths, sizes[2:], new[2:], strict=True)
        }
        return conv_line(data, flags.changed(changes))

    work_each = case.flops // 2 // math.prod(sizes) + 1
    return Line(flags, tuple(cases), flags.integer("iter", 10), tuple(notes), sizes, resized, work_each)
