"""The tunable constants that an operation declares, such as a block size, and the values a plan gets."""

import itertools
from contextvars import ContextVar
from typing import NamedTuple

from anygfx.compute.ops import store
from anygfx.compute.ops.opinfo import DECLARED
from anygfx.compute.ops.plan import Plan, Tensor


class Override(NamedTuple):
    """The tuner's candidates, which replace the stored ones, and what it learns in return. Both go by key."""

    candidates: dict[str, str]
    planned: dict[str, tuple[Plan, Tensor]]


OVERRIDE = ContextVar[Override | None]("override", default=None)


def combinations(operation: str) -> dict[str, dict[str, int]]:
    """Every combination of values by its name in the store, the default first."""
    constants = DECLARED[operation].tuning
    if isinstance(constants, str):
        raise TypeError(f"{operation} declares no tunable constants")
    rows = (dict(zip(constants, values, strict=True)) for values in itertools.product(*constants.values()))
    return {",".join(f"{name}={value}" for name, value in row.items()): row for row in rows}


def tuned(operation: str, plan: Plan, operand: Tensor) -> dict[str, int]:
    """The stored values, or the defaults. Operands of one type share them up to each power of two in size."""
    key = f"{operation}; {operand.dtype}; up to {1 << max(operand.layout.size - 1, 0).bit_length()} elements"
    if override := OVERRIDE.get():
        override.planned[key] = plan, operand
        choice = override.candidates.get(key, "")
    else:
        choice = entry.choice if (entry := store.load(plan.chip, key)) else ""
    offered = combinations(operation)
    return offered.get(choice) or next(iter(offered.values()))
