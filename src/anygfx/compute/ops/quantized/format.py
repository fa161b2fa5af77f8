"""How quantised weights are stored. Saved models hold this layout, and docs/reference.md describes it."""

from __future__ import annotations

from typing import Any, NamedTuple

from anygfx._support.errors import BadValue
from anygfx.compute.ops.axes import divide_up
from anygfx.compute.runtime.layout import Shape, as_integer

VERSION = 1
BITS = (4, 8)
GROUP_SIZES = (32, 64, 128, 256)
FLOAT_TYPES = ("float16", "bfloat16", "float32")
_ROW_MULTIPLE = 32  # a row of codes is padded to this many, so that it is read 16 bytes at a time


class Format(NamedTuple):
    bits: int
    group_size: int | None  # None for one group per output

    @classmethod
    def checked(cls, bits: Any, group_size: Any) -> Format:
        bits = as_integer("bits", bits)
        group_size = None if group_size is None else as_integer("group_size", group_size)
        if bits not in BITS:
            raise BadValue(f"bits is {bits}; expected 4 or 8")
        if group_size is not None and group_size not in GROUP_SIZES:
            raise BadValue(
                f"group_size is {group_size}; expected 32, 64, 128, 256, or None for one group per output"
            )
        return cls(bits, group_size)

    @property
    def largest_code(self) -> int:
        return (1 << self.bits) - 1

    @property
    def per_word(self) -> int:
        return 32 // self.bits

    def inputs_per_group(self, inputs: int) -> int:
        return self.group_size or max(padded_inputs(inputs), _ROW_MULTIPLE)

    def codes_shape(self, outputs: int, inputs: int) -> Shape:
        return outputs, padded_inputs(inputs) // self.per_word

    def scales_shape(self, outputs: int, inputs: int) -> Shape:
        return outputs, divide_up(inputs, self.inputs_per_group(inputs))


def padded_inputs(inputs: int) -> int:
    return divide_up(inputs, _ROW_MULTIPLE) * _ROW_MULTIPLE
