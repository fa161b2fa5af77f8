"""Makes one launch of many that share a kernel and don't depend on one another, as an optimiser's do.

The members' arguments and nests become arrays, and each workgroup looks up the member that it belongs to.
"""

from __future__ import annotations

import struct
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from anygfx.compute.ops.expressions.codegen import Source
from anygfx.compute.ops.expressions.fusion import Group
from anygfx.compute.ops.expressions.terms import Allocation
from anygfx.compute.ops.plan import KernelSource, Launch, Words
from anygfx.compute.runtime.layout import Layout

_LEAST_MEMBERS = 8  # fewer are not worth compiling another kernel for
_MOST_MEMBERS = 64
_MOST_ARGUMENT_BYTES = 3584  # of 4,096, which HIP's hidden arguments share
_MOST_WORKGROUPS = 1 << 24  # of a member, so that a batch's count fits 32 bits


class Planned(NamedTuple):
    group: Group
    source: Source
    launch: Launch


def batched(run: Sequence[Planned]) -> list[Launch]:
    """Launches that do what `run` does in its order."""
    if len(run) < _LEAST_MEMBERS:
        return [planned.launch for planned in run]
    alike: defaultdict[tuple[int, KernelSource, int], list[Planned]] = defaultdict(list)
    counts: Counter[tuple[int, KernelSource]] = Counter()
    for level, planned in sorted(zip(_levels(run), run, strict=True), key=lambda pair: pair[0]):
        alike[level, planned.launch.kernel, planned.launch.threads].append(planned)
        counts[level, planned.launch.kernel] += 1
    if max(counts.values()) < _LEAST_MEMBERS:
        return [planned.launch for planned in run]
    launches: list[Launch] = []
    for (level, kernel, _), members in alike.items():
        singles = [member.launch for member in members]
        fits = all(launch.workgroups <= _MOST_WORKGROUPS for launch in singles)
        is_worthwhile = counts[level, kernel] >= _LEAST_MEMBERS
        launches += _batches(members[0].source, singles) if fits and is_worthwhile else singles
    return launches


def _levels(run: Sequence[Planned]) -> Iterator[int]:
    """Each launch depends only on launches of lower levels."""
    written: Counter[Allocation] = Counter()
    read: Counter[Allocation] = Counter()
    filled_to: dict[Allocation, float] = {}
    for group, _, _ in run:
        leaves = [*group.reads, *(access for _, target in group.stores for access in list(target.leaves)[1:])]
        sources = {access.source for access in leaves if isinstance(access.source, Allocation)}
        after = [written[source] for source in sources]
        for store in group.stores:
            low, high, allocation = -float("inf"), float("inf"), store.allocation
            if store.target.formula == "load":
                _, _, strides, offset, dtype = store.target.detail
                low, high = (
                    (offset + end) * dtype.itemsize for end in Layout(group.shape, strides, dtype).extent()
                )
            # The parts of a concatenation lie one after another, and may be written in any order.
            end = filled_to.get(allocation, low)
            after += [read[allocation], written[allocation] if low < end else 0]
            filled_to[allocation] = max(end, high)
        level = max(after) + 1
        for source in sources:
            read[source] = max(read[source], level)
        for store in group.stores:
            written[store.allocation] = max(written[store.allocation], level)
        yield level


def _batches(source: Source, launches: list[Launch]) -> Iterator[Launch]:
    kernel, threads, nest_bytes = launches[0].kernel, launches[0].threads, len(launches[0].parameters)
    words, index = len(launches[0].arguments), "q" if dict(kernel.defines)["WIDE_INDEX"] else "i"
    room = min(_MOST_ARGUMENT_BYTES // (8 * words + nest_bytes + 8), _MOST_MEMBERS)
    if room < 2:
        yield from launches
        return
    kernel = KernelSource(f"{kernel.name}_batch", (*kernel.defines, ("MEMBERS", room)), _text(source))
    for first in range(0, len(launches), room):
        members, starts = launches[first : first + room], [0]
        for member in members:
            starts.append(starts[-1] + member.workgroups)
        spare, total = room - len(members), starts.pop()
        fields = (
            *(argument for member in members for argument in member.arguments),
            *[None] * (words * spare),
        )
        parameters = struct.pack(f"<{room}{index}", *starts, *[2**31 - 1] * spare)
        parameters += b"".join(member.parameters for member in members) + bytes(nest_bytes * spare)
        yield Launch(kernel, total, threads, (Words(fields),), parameters)


def _text(source: Source) -> str:
    return "\n".join(
        [
            *source.preamble,
            '#include "anygfx/block/batch.h"',
            f"struct Arguments {{ {'; '.join(source.parameters)}; }};",
            f'extern "C" __global__ void __launch_bounds__(MOST_THREADS) {source.name}_batch(',
            "    Members<Arguments> arguments, Batch batch) {",
            "const int member = batch.member_of(workgroup_index());",
            *(f"{field} = arguments[member].{field.split()[-1]};" for field in source.parameters),
            "Cursor cursor(batch.nests[member], workgroup_index() - batch.starts[member]);",
            *source.body,
        ]
    )
