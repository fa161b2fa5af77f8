"""Runs experiments on both sides, and holds the registers against each other."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anygfx._support.errors import KernelFault
from anygfx.compute.array.creation import asarray
from anygfx.compute.runtime.device import Device
from anygfx.compute.runtime.opening import device
from anygfx.compute.verify.probe.experiment import FIRST_REGISTER, LANES, Experiment, Rows
from anygfx.compute.verify.probe.kernels import KERNEL, build
from anygfx.compute.verify.probe.plan import Plan
from anygfx.compute.verify.probe.values import FLOATS
from anygfx.prove.engine.build import usable_cores

_MOST_EXAMPLES = 4


@dataclass
class Evidence:
    """Each entry of a list is an object of the report."""

    experiments: int = 0
    differences: list[dict[str, Any]] = field(default_factory=list)
    approximations: list[dict[str, Any]] = field(default_factory=list)
    not_run: list[dict[str, Any]] = field(default_factory=list)


def findings(plan: Plan, card: Device, evidence: Evidence) -> Iterator[None]:
    """Adds to `evidence`, and yields after each of the plan's batches."""
    virtual = device(f"virtual:{plan.target}", wave=card.wave_size, compiler="clang")
    pool = ThreadPoolExecutor(usable_cores())
    try:
        codes = pool.map(partial(build, plan.target, card.wave_size), plan.batches)
        for experiments, code in zip(plan.batches, codes, strict=True):
            _compare(experiments, code, card, virtual, evidence)
            yield
    finally:
        pool.shutdown(cancel_futures=True)


def _compare(
    experiments: Sequence[Experiment], code: bytes, card: Device, virtual: Device, evidence: Evidence
) -> None:
    """The virtual GPU goes first, and what faults there never reaches the card."""
    inputs = [each.inputs() for each in experiments]
    start = np.zeros((len(experiments), LANES, experiments[0].registers), np.uint32)
    for records, rows in zip(start, inputs, strict=True):
        records[:, : len(rows)] = rows.T
    safe = []
    ours, theirs = _Side(virtual, code, start), _Side(card, code, start)
    for index, experiment in enumerate(experiments):
        try:
            ours.run(index)
        except KernelFault as fault:
            evidence.not_run.append({**_named(experiment), "problems": [f"on the virtual GPU: {fault}"]})
        else:
            theirs.run(index)
            safe.append(index)
    on_card, on_virtual = theirs.rows(), ours.rows()
    for index in safe:
        _judge(experiments[index], inputs[index], on_card[index], on_virtual[index], card.wave_size, evidence)


class _Side:
    def __init__(self, device: Device, code: bytes, start: NDArray[np.uint32]) -> None:
        self._kernel, self._wave = device.load(code).kernel(KERNEL), device.wave_size
        self._memory = asarray(start.view(np.int32), device)

    def run(self, index: int) -> None:
        self._kernel(LANES // self._wave, self._wave, self._memory, np.int32(index))

    def rows(self) -> NDArray[np.uint32]:
        return self._memory.numpy().view(np.uint32).transpose(0, 2, 1)


def _named(experiment: Experiment) -> dict[str, Any]:
    return {"instruction": experiment.instruction, "condition": experiment.condition}


def _judge(
    experiment: Experiment, inputs: Rows, card: Rows, virtual: Rows, wave: int, evidence: Evidence
) -> None:
    evidence.experiments += 1
    differs = card != virtual
    if experiment.result_type in FLOATS and differs.any():
        result = slice(experiment.result.start - FIRST_REGISTER, experiment.result.stop - FIRST_REGISTER)
        ulps, is_close = _distances(experiment, card[result], virtual[result])
        differs[result] &= ~is_close
        if ulps:
            evidence.approximations.append({**_named(experiment), "largest_ulps": ulps})
    lanes = np.flatnonzero(differs.any(axis=0)).tolist()
    if not lanes:
        return
    examples = [
        {
            "wave": lane // wave,
            "lane": lane % wave,
            "inputs": _listing(inputs, np.ones(len(inputs), bool), slice(lane, lane + 1)),
            "card": _listing(card, differs[:, lane], slice(lane, lane + 1)),
            "virtual": _listing(virtual, differs[:, lane], slice(lane, lane + 1)),
        }
        for lane in lanes[:: -(-len(lanes) // _MOST_EXAMPLES)]
    ]
    difference = {**_named(experiment), "lanes": len(lanes), "of_lanes": LANES, "examples": examples}
    if experiment.crosses_lanes:  # enough to work out the card's layout
        whole = slice(lanes[0] // wave * wave, (lanes[0] // wave + 1) * wave)
        difference["whole_wave"] = {
            "inputs": _listing(inputs, np.any(inputs != 0, axis=1), whole),
            "card": _listing(card, differs.any(axis=1), whole),
            "virtual": _listing(virtual, differs.any(axis=1), whole),
        }
    evidence.differences.append(difference)


def _distances(experiment: Experiment, card: Rows, virtual: Rows) -> tuple[int, NDArray[np.bool_]]:
    """The largest distance that is allowed, in ULPs, and which dwords hold only such. NaNs are all alike."""
    a, b = (np.ascontiguousarray(rows.T).view(FLOATS[experiment.result_type]) for rows in (card, virtual))
    first, second = _ranks(a), _ranks(b)
    ulps = np.maximum(first, second) - np.minimum(first, second)
    with np.errstate(all="ignore"):
        numbers = ~np.isnan(a) & ~np.isnan(b)
        near = np.abs(a.astype(np.float64) - b.astype(np.float64)) < experiment.absolute_error
        allowed = numbers & ((ulps <= experiment.ulps) | near)
        close = allowed | (np.isnan(a) & np.isnan(b))
    by_dword = close.repeat(a.itemsize, axis=1).reshape(LANES, -1, 4).all(axis=2).T
    return int(ulps[allowed].max(initial=0)), by_dword


def _ranks(floats: NDArray[Any]) -> NDArray[Any]:
    """Unsigned numbers in the floats' order, with neighbours one apart."""
    bits = floats.view(f"u{floats.itemsize}")
    sign = bits.dtype.type(1 << 8 * floats.itemsize - 1)
    return np.where(bits & sign, ~bits, bits | sign)


def _listing(rows: Rows, chosen: NDArray[np.bool_], lanes: slice) -> dict[str, str]:
    return {
        f"v{FIRST_REGISTER + row}": " ".join(f"{value:08x}" for value in rows[row, lanes])
        for row in np.flatnonzero(chosen)
    }
