"""How two traced runs of a program differ.

Order doesn't count, since threads, streams and processes take their turns by chance. It serves only to say
which difference came first.
"""

from __future__ import annotations

import re
from collections import defaultdict, deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from anygfx._support.wording import counted
from anygfx.enable.port.trial.rounding import Rounding, rounding_between
from anygfx.prove.driver import Run
from anygfx.prove.driver.trace import Digest, Shape

_LONGEST_NAME = 160
_QUALIFIER = re.compile(r"(\b\w+|\(anonymous namespace\))::")
_EXCERPT_BEFORE, _EXCERPT_AFTER = 30, 40


@dataclass(frozen=True)
class Difference:
    kind: Literal["launch", "output", "result", "fault", "status"]
    how: str
    kernel: str | None = None
    launch: int | None = None
    """Which of the program's launches it is, counted from 1."""

    def __str__(self) -> str:
        where = f"Launch {self.launch:,}, " if self.launch else ""
        return f"{where}{_bare_name(self.kernel)}: {self.how}" if self.kernel else self.how


class Unmatched(NamedTuple):
    """The positions, in each run, of what the other run has no counterpart for."""

    expected: list[int]
    actual: list[int]

    def __bool__(self) -> bool:
        return bool(self.expected or self.actual)


class Comparison:
    """`sides` says where each run was, as in "on gfx1030"."""

    def __init__(self, expected: Run, actual: Run, sides: tuple[str, str]) -> None:
        self.expected, self.actual, self._sides = expected, actual, sides
        self._launches = expected.trace.launches, actual.trace.launches
        self._results = expected.trace.results, actual.trace.results

    @cached_property
    def launches(self) -> Unmatched:
        return _unmatched(*([(launch.shape, Digest()) for launch in run] for run in self._launches))

    @cached_property
    def outputs(self) -> Unmatched:
        """Of the launches that have a counterpart of the same shape."""
        stored = ([(launch.shape, launch.output or Digest()) for launch in run] for run in self._launches)
        unmatched = _unmatched(*stored)
        in_step = {position for position in unmatched.expected if position < self._in_step}
        in_step &= set(unmatched.actual)
        unfinished = [
            (position, launch.shape)
            for run in self._launches
            for position, launch in enumerate(run)
            if launch.output is None
        ]
        in_step -= {position for position, _ in unfinished}
        odd = self._odd_shapes | {shape for _, shape in unfinished}
        expected, actual = (
            [position for position in positions if position in in_step or run[position].shape not in odd]
            for run, positions in zip(self._launches, unmatched, strict=True)
        )
        return Unmatched(expected, actual)

    @cached_property
    def _in_step(self) -> int:
        """How many launches both runs begin with."""
        return _common_length(*([launch.shape for launch in run] for run in self._launches))

    @cached_property
    def _odd_shapes(self) -> set[Shape]:
        """Those that one run launched more often than the other."""
        pairs = zip(self._launches, self.launches, strict=True)
        return {run[position].shape for run, positions in pairs for position in positions}

    @cached_property
    def results(self) -> Unmatched:
        return _unmatched(*([(None, result.digest) for result in run] for run in self._results))

    def unmatched_symbols(self) -> set[str]:
        return {shape.symbol for shape in self._odd_shapes}

    def launch_difference(self, symbols: set[str]) -> Difference | None:
        """The first among these kernels."""
        expected, actual = (
            next((position for position in positions if run[position].shape.symbol in symbols), None)
            for run, positions in zip(self._launches, self.launches, strict=True)
        )
        parting = [run[self._in_step].shape for run in self._launches if self._in_step < len(run)]
        if len(parting) == 2 and all(
            shape in self._odd_shapes and shape.symbol in symbols for shape in parting
        ):
            expected = actual = self._in_step
        if expected is None and actual is None:
            return None
        if actual is None or expected is None:
            side, position = (0, expected) if actual is None else (1, actual)
            assert position is not None
            shape = self._launches[side][position].shape
            how = f"this launch was made {self._sides[side]}, and not {self._sides[1 - side]}."
            return Difference("launch", how, shape.kernel, position + 1)
        shapes = self._launches[0][expected].shape, self._launches[1][actual].shape
        return Difference("launch", self._how_shapes_differ(*shapes), shapes[0].kernel, expected + 1)

    def output_difference(self, position: int) -> Difference:
        launch = self._launches[0][position]
        counterparts = [
            other for other in self.outputs.actual if self._launches[1][other].shape == launch.shape
        ]
        other = self._launches[1][min(counterparts, key=lambda other: abs(other - position))]
        assert launch.output is not None
        assert other.output is not None
        how = f"launched alike, it stored {self._how_bytes_differ(launch.output, other.output)}."
        return Difference("output", how, launch.shape.kernel, position + 1)

    def result_difference(self) -> Difference | None:
        if not self.results:
            return None
        expected, actual = (
            run[positions[0]] if positions else None
            for run, positions in zip(self._results, self.results, strict=True)
        )
        result = expected or actual
        assert result is not None
        launches = self._launches[0 if expected else 1][: result.launches_before]
        digests = expected.digest if expected else Digest(), actual.digest if actual else Digest()
        how = f"after it, the host received {self._how_bytes_differ(*digests)}."
        if not launches:
            return Difference("result", how.replace("after it", "Before any launch"))
        return Difference("result", how, launches[-1].shape.kernel, len(launches))

    def rounding(self) -> Rounding | None:
        """The worst, if it explains every result that differs."""
        if len(self.results.expected) != len(self.results.actual):
            return None
        roundings = []
        for positions in zip(*self.results, strict=True):
            pair = [run[position] for run, position in zip(self._results, positions, strict=True)]
            is_whole = all(len(result.kept) == result.digest.size for result in pair)
            if not (rounding := is_whole and rounding_between(pair[0].kept, pair[1].kept)):
                return None
            roundings.append(rounding)
        return max(roundings, default=None)

    def ending_difference(self) -> Difference | None:
        if self.actual.faults and not self.expected.faults:
            return fault_of(self.actual, self._sides[1])
        if self.actual.program_status == self.expected.program_status:
            return None
        return Difference(
            "status", f"It ended with {self._both(*map(_ending, (self.expected, self.actual)))}."
        )

    def _both(self, expected: object, actual: object) -> str:
        return f"{expected} {self._sides[0]}, and {actual} {self._sides[1]}"

    def _how_shapes_differ(self, expected: Shape, actual: Shape) -> str:
        ways = []
        if expected.symbol != actual.symbol:
            ways.append(f"the kernel is {self._both(*_excerpts(expected.kernel, actual.kernel))}")
        for noun, sizes in (
            ("grid", (expected.grid, actual.grid)),
            ("workgroup", (expected.workgroup, actual.workgroup)),
        ):
            if sizes[0] != sizes[1]:
                ways.append(f"the {noun} has {self._both(_size(sizes[0]) + ' work-items', _size(sizes[1]))}")
        if expected.lds_bytes != actual.lds_bytes:
            ways.append(
                f"it has {self._both(f'{expected.lds_bytes:,} bytes of LDS', f'{actual.lds_bytes:,}')}"
            )
        return f"{'; '.join(ways)}."

    def _how_bytes_differ(self, expected: Digest, actual: Digest) -> str:
        if expected.size != actual.size:
            return self._both(
                *(counted(digest.size, "byte") if digest.size else "nothing" for digest in (expected, actual))
            )
        if expected.start == actual.start:
            return f"{counted(expected.size, 'byte')} that differ after the first {len(expected.start)}"
        verb = "start with" if expected.size > len(expected.start) else "are"
        return f"{counted(expected.size, 'byte')} that {verb} {self._both(_words(expected), _words(actual))}"


def fault_of(run: Run, side: str) -> Difference:
    fault = run.faults[0]
    running = [
        (launch, number) for number, launch in enumerate(run.trace.launches, 1) if launch.output is None
    ]
    if fault.kind == "timeout" and running:
        launch, number = running[0]
        return Difference(
            "fault", f"it was running {side} when {fault.message}.", launch.shape.kernel, number
        )
    if fault.kernel is None:
        return Difference("fault", f"{side.capitalize()}, {fault.message}.")
    reason = fault.message.partition(f"{fault.kernel}: ")[2].partition("\n")[0]
    numbers = (number for launch, number in running if launch.shape.kernel == fault.kernel)
    return Difference("fault", f"it faulted {side}: {reason}.", fault.kernel, next(numbers, None))


def short_name(kernel: str) -> str:
    name, bracket, arguments = kernel.partition("<")
    text = name + bracket + _QUALIFIER.sub("", arguments)
    return text if len(text) <= _LONGEST_NAME else f"{text[:_LONGEST_NAME]}..."


def _bare_name(kernel: str) -> str:
    return short_name(re.split(r"[<(]", _QUALIFIER.sub("", kernel.removeprefix("void ")))[0])


def _unmatched(
    expected: Sequence[tuple[Hashable, Digest]], actual: Sequence[tuple[Hashable, Digest]]
) -> Unmatched:
    same = {
        position
        for position, (first, second) in enumerate(zip(expected, actual, strict=False))
        if first == second
    }
    left = Unmatched(
        *([position for position in range(len(run)) if position not in same] for run in (expected, actual))
    )
    for hash_name in ("exact", "relocated"):
        waiting: defaultdict[Hashable, deque[int]] = defaultdict(deque)
        for position in left.actual:
            label, digest = actual[position]
            waiting[label, digest.size, getattr(digest, hash_name)].append(position)
        lacking = []
        for position in left.expected:
            label, digest = expected[position]
            if counterparts := waiting.get((label, digest.size, getattr(digest, hash_name))):
                counterparts.popleft()
            else:
                lacking.append(position)
        left = Unmatched(lacking, sorted(position for rest in waiting.values() for position in rest))
    return left


def _common_length(first: Sequence[object], second: Sequence[object]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((position for position, (a, b) in pairs if a != b), min(len(first), len(second)))


def _excerpts(first: str, second: str) -> list[str]:
    """Two instances of a template may agree for a thousand characters."""
    names = [_QUALIFIER.sub("", name) for name in (first, second)]
    if names[0] == names[1]:
        names = [first, second]
    parting = _common_length(*names)
    start, end = max(parting - _EXCERPT_BEFORE, 0), parting + _EXCERPT_AFTER
    return [
        f"`{'...' if start else ''}{name[start:end]}{'...' if end < len(name) else ''}`" for name in names
    ]


def _size(sizes: Sequence[int]) -> str:
    return f"{sizes[0]:,}" if set(sizes[1:]) == {1} else " x ".join(f"{size:,}" for size in sizes)


def _words(digest: Digest) -> str:
    words = (digest.start[offset : offset + 4] for offset in range(0, len(digest.start), 4))
    return " ".join(f"0x{word[::-1].hex()}" for word in words)


def _ending(run: Run) -> str:
    return f"signal {run.signal}" if run.signal else f"exit status {run.program_status}"
