"""Describes where an image ends and its padding begins, for kernels/thread/window.h."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from anygfx.compute.runtime.layout import Shape


class Span(NamedTuple):
    """The coordinates that a kernel visits along one axis of an image."""

    origin: int
    lowest: int
    highest: int
    length: int  # of the image


class Window(NamedTuple):
    origin: int = 0
    lengths: int = 0
    top_bits: int = 0  # none, where nothing is outside the image

    @classmethod
    def over(cls, spans: Sequence[Span]) -> tuple[Window, Shape]:
        """Also gives what one step along each axis adds to a position: 0 where the axis has no padding."""
        origin = lengths = top_bits = shift = 0
        units = []
        for span in spans:
            is_padded = span.lowest < 0 or span.highest >= span.length
            units.append(1 << shift if is_padded else 0)
            if is_padded:
                bits = max(span.length - min(span.lowest, 0), span.highest + 1).bit_length()
                origin += (span.origin + (1 << bits)) << shift
                lengths += span.length << shift
                top_bits += 1 << (shift + bits)
                shift += bits + 1
        return cls(origin, lengths, top_bits), tuple(units)

    @property
    def is_wide(self) -> bool:
        return self.top_bits >= 2**31
