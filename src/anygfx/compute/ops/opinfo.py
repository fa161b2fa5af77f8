"""The one declaration of an operation, from which `anygfx`, Array and the commands all take it."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from anygfx.compute.array.array import FUNCTIONS
from anygfx.compute.array.dispatch import load_operations
from anygfx.compute.ops.cases import Case, Reference, Sample, SampleCase

Function = Callable[..., Any]
Constants = Mapping[str, Sequence[int]]  # the values of each, the default first

# Reports list these operations first, and the others after them by name.
_LISTED_FIRST = """gemm conv batch_norm reduce fft sparse primitives copy
    elementwise scan take compress dynamic_partition sort"""


class OpInfo(NamedTuple):
    """The fields are `declare`'s arguments."""

    name: str
    functions: Sequence[Function]
    reference: Reference | None
    samples: Sequence[Sample]
    cases: Callable[[int], list[Case]] | str | None
    tuning: Constants | str
    aliases: Sequence[str]
    suite: str
    namespace: str

    def cases_for(self, compute_units: int) -> list[Case]:
        make = importlib.import_module(self.cases).cases if isinstance(self.cases, str) else self.cases
        sampled = [
            SampleCase(self.suite, self.functions[0], self.reference, sample)
            for sample in self.samples
            if self.reference
        ]
        return [*sampled, *(make(compute_units) if make else ())]


DECLARED: dict[str, OpInfo] = {}


def declare(
    name: str,
    *functions: Function,
    reference: Reference | None = None,
    samples: Sequence[Sample] = (),
    cases: Callable[[int], list[Case]] | str | None = None,
    tuning: Constants | str = "",
    methods: Sequence[Function] = (),
    aliases: Sequence[str] = (),
    suite: str | None = None,
    namespace: str = "anygfx",
) -> None:
    """Declares an operation, whose `functions` become public in `namespace`.

    `samples` are calls of the first function, and are checked against `reference`.
    `cases` are for what samples can't express. They are made from the GPU's number of compute units, by a
    function, or by the `cases` function of a named module, which then loads only for a check.
    `tuning` gives constants that the planner reads with `constants.tuned`. Each value must be right for any
    size. Or it names a module, loaded only to tune, whose `problem_of` makes a case a `TuningProblem`.
    `methods` are private functions that Array calls by name.
    Commands know the operation by its name, its functions' names and its `aliases`, and report it under
    `suite`, which by default is its name.
    """
    if bool(samples) != bool(reference) or not (samples or cases):
        raise TypeError(f"{name} can't be checked; expected samples with a reference, or cases")
    table = {function.__name__: function for function in (*functions, *methods) if namespace == "anygfx"}
    if taken := sorted(DECLARED.keys() & {name} | FUNCTIONS.keys() & table.keys()):
        raise TypeError(f"{', '.join(taken)} is declared twice")
    FUNCTIONS.update(table)
    DECLARED[name] = OpInfo(
        name, functions, reference, samples, cases, tuning, aliases, suite or name, namespace
    )


def operations() -> list[OpInfo]:
    load_operations()
    first = _LISTED_FIRST.split()
    return [DECLARED[name] for name in (*first, *sorted(DECLARED.keys() - first))]


def public_functions(namespace: str = "anygfx") -> dict[str, Function]:
    exported = (op.functions for op in operations() if op.namespace == namespace)
    return {function.__name__: function for functions in exported for function in functions}


def suites() -> list[str]:
    return list(dict.fromkeys(op.suite for op in operations()))


def suite_named(name: str) -> str | None:
    key = name.lower().replace("-", "_")
    for op in operations():
        if key in (op.name, *op.aliases, *(function.__name__ for function in op.functions)):
            return op.suite
    return None
