"""Find: measuring a convolution's solvers against each other, and remembering the best."""

from __future__ import annotations

import os
import warnings
from collections.abc import Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from anygfx._support.errors import AnygfxWarning, BadValue, CompileError, LaunchError, OutOfMemory
from anygfx.compute.array import array, creation
from anygfx.compute.ops import store
from anygfx.compute.ops.call import PROGRAMS, common_device
from anygfx.compute.ops.conv import choosing
from anygfx.compute.ops.conv.convolution_plans import CONVOLUTIONS, PROBLEMS, Settings
from anygfx.compute.ops.conv.problem import DIRECTIONS, Convolution, Direction
from anygfx.compute.ops.conv.reference import compare_conv
from anygfx.compute.ops.conv.solvers import SOLVERS
from anygfx.compute.ops.plan import Plan, Tensor
from anygfx.compute.ops.program import Program
from anygfx.compute.runtime.buffer import layout_of
from anygfx.compute.runtime.device import Device, chip_of
from anygfx.compute.runtime.layout import Layout, dense
from anygfx.compute.runtime.stream import Stream
from anygfx.compute.runtime.timing import gpu_seconds

SEARCH = "search"
_CONFIGURATIONS = 8  # of each solver
_TIMED_CALLS = 3
_POOL = 100_003  # random values, repeated; a prime, so that no two rows are alike
_HOPELESS = 4  # a solver this many times slower than the best on its first run isn't timed again
_searched: set[Hashable] = set()


@dataclass(frozen=True)
class Candidate:
    solver: str
    objection: str | None = None
    workspace_bytes: int | None = None
    seconds: float | None = None  # on a real GPU
    wave_instructions: int | None = None  # on a virtual one, which are not a card's time

    @property
    def _cost(self) -> float:
        return float(self.seconds or self.wave_instructions or 0)


@dataclass(frozen=True)
class Choice:
    """`solver` may be passed to the convolution. `method` is "heuristic", "timed" or "counted"."""

    solver: str
    method: str
    candidates: tuple[Candidate, ...]


def convolve(
    direction: Direction, operands: Sequence[Any], shape: Any, settings: Settings, stream: Stream | None
) -> array.Array:
    """`shape` is the number of spatial axes, or a gradient's shape."""
    operation = CONVOLUTIONS[direction]
    if settings.solver == SEARCH:
        settings = settings._replace(solver=None)
        device = common_device(operation.operands, operands, stream)
        layouts = [None if each is None else _layout_of(each, device) for each in operands]
        searched = (device, direction, shape, settings, *layouts)
        if searched not in _searched and all(layouts[:2]):
            plan = Plan(chip_of(device))
            problem = PROBLEMS[direction](plan, *map(plan.operand, layouts), shape, settings)
            if not store.load(plan.chip, problem.key()):
                _search(device, problem, settings)
            _searched.add(searched)
    result: array.Array = operation(operands, (), (shape, settings), stream)[0]
    return result


def find(direction: Any, x: Any, weight: Any, settings: Settings, search: bool) -> Choice:
    if direction not in DIRECTIONS:
        raise BadValue(f"direction is {direction!r}; expected one of {', '.join(DIRECTIONS)}")
    device = common_device(("x", "weight"), (x, weight), None)
    plan = Plan(chip_of(device))
    operands = (plan.operand(_layout_of(each, device)) for each in (x, weight))
    problem = replace(PROBLEMS["forward"](plan, *operands, None, None, None, settings), direction=direction)
    candidates = _search(device, problem, settings) if search else _candidates(device, problem, settings, 0)
    return Choice(*choosing.choose(problem, plan.chip, None, settings.workspace_limit), tuple(candidates))


def _layout_of(operand: Any, device: Device) -> Layout:
    return layout_of(creation.operand("an operand", operand, device))


def _candidates(device: Device, problem: Convolution, settings: Settings, most: int) -> list[Candidate]:
    chip = chip_of(device)
    limit = choosing.WORKSPACE_LIMIT if settings.workspace_limit is None else settings.workspace_limit
    names = [
        each for name, solver in SOLVERS.items() for each in solver.forms(problem, chip)[:most] or [name]
    ]
    return [
        Candidate(name, reason)
        if (reason := choosing.objection(problem, chip, name, limit))
        else Candidate(name, workspace_bytes=choosing.workspace_bytes(problem, chip, name))
        for name in names
    ]


class Contest:
    """The problem on random data, so that nothing of the user's is read or written."""

    def __init__(self, device: Device, problem: Convolution, settings: Settings) -> None:
        self._device, self._problem, self._settings = device, problem, settings
        pool = (np.random.default_rng(0).random(_POOL) - 0.5).astype(problem.x.dtype)

        def random_like(tensor: Tensor) -> Any:
            layout = dense(tensor.shape, tensor.dtype, tensor.layout.memory_order())
            values = np.resize(pool, layout.size)
            return np.ndarray(
                layout.shape, layout.dtype, values, 0, [s * values.itemsize for s in layout.strides]
            )

        self._host = [random_like(each) for each in (problem.x, problem.weight, problem.y)]
        x, weight, y = self._arrays = [creation.asarray(each, device) for each in self._host]
        self._operands, self._shape = {
            "forward": ((x, weight, None, y), None),
            "backward_input": ((y, weight, x), x.shape),
            "backward_weight": ((y, x, weight), weight.shape),
        }[problem.direction]

    def run(self, solver: str) -> None:
        options = (self._shape, self._settings._replace(solver=solver))
        CONVOLUTIONS[self._problem.direction](self._operands, (), options, None)

    def compiled(self, candidate: Candidate) -> Candidate:
        plan = Plan(chip_of(self._device))
        try:
            if not candidate.objection:
                choosing.plan_with(plan, self._problem, candidate.solver)
                Program(self._device, plan)
        except CompileError as error:
            return replace(candidate, objection=str(error))
        return candidate

    def measured(self, candidate: Candidate, best: float) -> Candidate:
        device, before = self._device, self._device.counts
        run = partial(self.run, candidate.solver)
        try:
            run()
            if before is not None and device.counts is not None:
                return replace(candidate, wave_instructions=(device.counts - before).wave_instructions)
            seconds = gpu_seconds(run, device, calls=1, rounds=1)
            return replace(
                candidate,
                seconds=seconds if seconds > _HOPELESS * best else gpu_seconds(run, device, _TIMED_CALLS),
            )
        except (LaunchError, OutOfMemory) as error:
            return replace(candidate, objection=str(error))

    def mistake_of(self, solver: str) -> str | None:
        out: Any = self._operands[-1]
        out[...] = np.nan  # or another solver's result would pass for this one's
        self.run(solver)
        x, weight, y = (
            out.numpy() if ours is out else host for ours, host in zip(self._arrays, self._host, strict=True)
        )
        growth = SOLVERS[solver.partition(":")[0]].error_growth
        return compare_conv(
            self._problem.direction, self._problem.geometry, x, weight, y, None, growth
        ).problem


def _search(device: Device, problem: Convolution, settings: Settings) -> list[Candidate]:
    """The candidates, the best first."""
    problem = replace(problem, bias=None)
    candidates = _candidates(device, problem, settings, _CONFIGURATIONS)
    if not all(each.layout.size for each in (problem.x, problem.weight, problem.y)):
        return candidates
    contest, ranked = Contest(device, problem, settings), list[Candidate]()
    with ThreadPoolExecutor(os.cpu_count()) as compilers:
        candidates = list(compilers.map(contest.compiled, candidates))
    for candidate in reversed(candidates):  # the direct solver last, when it is known what it has to beat
        best = min((each._cost for each in ranked if not each.objection), default=np.inf)
        ranked.append(candidate if candidate.objection else contest.measured(candidate, best))
    ranked.sort(key=lambda each: (bool(each.objection), each._cost))
    for place, winner in enumerate(ranked):
        if winner.objection:
            break
        if mistake := contest.mistake_of(winner.solver):
            warnings.warn(
                f"solver {winner.solver} is wrong on {device}: {mistake}", AnygfxWarning, stacklevel=1
            )
            ranked[place] = replace(winner, objection=mistake)
            continue
        method = "counted" if device.is_virtual else "timed"
        store.save(chip_of(device), problem.key(), store.Entry(winner.solver, method, winner._cost))
        PROGRAMS[device].clear()  # their plans may rest on the old choice
        break
    del contest
    device.release_pooled_memory()  # or a framework's own allocator could never have it
    return ranked
