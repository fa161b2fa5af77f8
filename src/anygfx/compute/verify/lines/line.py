"""A pasted command, understood."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from anygfx.compute.ops.cases import Case
from anygfx.compute.runtime.layout import Shape
from anygfx.compute.verify.lines.flags import Flags


@dataclass(frozen=True)
class Line:
    flags: Flags
    cases: tuple[Case, ...]  # a convolution's line may ask for several directions
    iterations: int
    notes: tuple[str, ...]  # where our run differs from the program's
    sizes: Shape  # the work grows with each; the first is the batch
    resized: Callable[[Shape], Line]
    work_each: int = 1
    gap_bytes: int = 0  # between the operands' elements

    def __str__(self) -> str:
        return str(self.flags)

    @property
    def work(self) -> int:
        return math.prod(self.sizes) * self.work_each

    @property
    def least_bytes(self) -> int:
        return max(case.least_bytes for case in self.cases)

    def within(self, work: float) -> Line:
        """The command with a smaller batch, or if that isn't enough, with its longest sides halved too."""
        if self.work <= work:
            return self
        batch, *sides = self.sizes
        work /= self.work_each
        while math.prod(sides) > max(work, 1):
            sides[sides.index(max(sides))] //= 2
        return self.resized((min(max(int(work / math.prod(sides)), 1), batch), *sides))
