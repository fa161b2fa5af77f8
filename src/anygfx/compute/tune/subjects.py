"""The problems that can be tuned: their candidates, and how one is run and checked."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from anygfx.compute.array.creation import asarray
from anygfx.compute.ops.bounds import Values, exact
from anygfx.compute.ops.cases import poison
from anygfx.compute.ops.conv import choosing
from anygfx.compute.ops.conv.cases import ConvCase
from anygfx.compute.ops.conv.convolution_plans import PROBLEMS, Settings
from anygfx.compute.ops.conv.finding import Contest
from anygfx.compute.ops.conv.problem import Convolution
from anygfx.compute.ops.conv.solvers import SOLVERS
from anygfx.compute.ops.elementwise import functions as elementwise
from anygfx.compute.ops.gemm.choices import key_of, tiles_by_name, tiling_named
from anygfx.compute.ops.gemm.planner import plan_gemm_by_rule
from anygfx.compute.ops.gemm.problem import Gemm
from anygfx.compute.ops.gemm.tiled import estimated_cycles, stored_along_n, tilings_of
from anygfx.compute.ops.plan import Plan
from anygfx.compute.ops.program import Program
from anygfx.compute.ops.reduce.functions import sum as total
from anygfx.compute.runtime.backend import Chip
from anygfx.compute.runtime.buffer import address_of
from anygfx.compute.runtime.device import Device, chip_of
from anygfx.compute.runtime.dtypes import DType, widened
from anygfx.compute.runtime.layout import Layout, dense

DEFAULT = "default"  # the candidate that a call gets with nothing tuned
_PERIODS = (251, 241)  # of a's rows and b's columns; primes, so that no tile is a multiple


class Candidate(NamedTuple):
    name: str
    estimate: float  # in any unit
    place: tuple[float, ...]  # candidates that lie near each other are likely to be misjudged alike


class Bench(Protocol):
    def run(self, candidate: str) -> None: ...

    def mistake_of(self, candidate: str) -> str | None: ...


@dataclass(frozen=True)
class Subject(ABC):
    name: str = field(default="", kw_only=True, compare=False)  # the user's own

    @property
    @abstractmethod
    def flops(self) -> int: ...

    @abstractmethod
    def describe(self) -> str: ...

    @abstractmethod
    def key(self) -> str:
        """In the store of choices."""

    @abstractmethod
    def candidates(self, chip: Chip) -> list[Candidate]:
        """Those that fit the chip's registers and LDS."""

    @abstractmethod
    def plan(self, chip: Chip, candidate: str) -> Plan: ...

    @abstractmethod
    def bench(self, device: Device) -> Bench: ...

    def for_tensile(self) -> dict[str, Any] | None:
        return None


@dataclass(frozen=True)
class GemmSubject(Subject):
    """Column-major, as in BLAS."""

    dtype: DType
    result_type: DType
    transposes: str
    m: int
    n: int
    k: int
    batch: int = 1

    @property
    def flops(self) -> int:
        return (8 if self.dtype.kind == "c" else 2) * math.prod((self.m, self.n, self.k, self.batch))

    def describe(self) -> str:
        types = " to ".join(dict.fromkeys((self.dtype.name, self.result_type.name)))
        return f"gemm {types} {self.transposes} {self.m}x{self.n}x{self.k}" + f", batch {self.batch}" * (
            self.batch > 1
        )

    def for_tensile(self) -> dict[str, Any]:
        sizes = [self.m, self.n, self.batch, self.k]
        return {
            "inputs": self.dtype.name,
            "outputs": self.result_type.name,
            "transposes": self.transposes,
            "sizes": sizes,
        }

    def layouts(self) -> list[Layout]:
        """Of op(a), op(b) and the result."""
        sides = ((self.m, self.k), (self.k, self.n), (self.m, self.n))
        types = (self.dtype, self.dtype, self.result_type)
        return [
            dense((self.batch, *shape), dtype, (0, 2, 1) if way == "N" else None)
            for shape, dtype, way in zip(sides, types, self.transposes + "N", strict=True)
        ]

    def _problem(self, plan: Plan) -> Gemm:
        a, b, out = (plan.operand(layout) for layout in self.layouts())
        assert a and b and out  # noqa: PT018
        return Gemm.of(a, b, None, out)

    def key(self) -> str:
        return key_of(self._problem(Plan(_ANY_CHIP)))

    def candidates(self, chip: Chip) -> list[Candidate]:
        problem = stored_along_n(self._problem(Plan(chip)))
        m, n, _ = problem.sizes
        # A tile twice as large as it need be only adds padding.
        tiles = [
            tile
            for tile in tiles_by_name(chip, self.dtype).values()
            if tile.m < max(2 * m, 33) and tile.n < max(2 * n, 33)
        ]
        return [
            Candidate(
                str(each),
                estimated_cycles(problem, chip, each),
                tuple(np.log2([*each.tile[:5], each.tile.buffers, math.sqrt(each.splits)])),
            )
            for each in tilings_of(problem, chip, tiles)
        ]

    def plan(self, chip: Chip, candidate: str) -> Plan:
        problem = self._problem(plan := Plan(chip))
        plan_gemm_by_rule(
            plan, problem, None if candidate == DEFAULT else tiling_named(candidate, problem, chip)
        )
        return plan

    def bench(self, device: Device) -> Bench:
        return _GemmBench(self, device)


_ANY_CHIP = Chip(32, 1, 0, None)


class _GemmBench:
    """Rows and columns of small integers repeat, so the exact product is cheap. The GPU compares with it."""

    def __init__(self, subject: GemmSubject, device: Device) -> None:
        self._subject, self._device, self._programs = subject, device, dict[str, Program]()
        generator, batches = np.random.default_rng(0), np.arange(subject.batch)[:, None]

        def pool(period: int, length: int) -> tuple[Values, Values]:
            parts = generator.integers(-2, 3, (2, min(period, length + subject.batch), subject.k), np.int8)
            lines = parts[0] + 1j * parts[1] if subject.dtype.kind == "c" else parts[0]
            return lines.astype(subject.dtype), (np.arange(length) + batches) % period

        (rows, row_of), (columns, column_of) = pool(_PERIODS[0], subject.m), pool(_PERIODS[1], subject.n)
        products = (exact(rows) @ exact(columns).T).astype(widened(subject.dtype)).astype(subject.result_type)
        values = rows[row_of], columns[column_of].mT, products[row_of[:, :, None], column_of[:, None, :]]

        def placed(host: Values, layout: Layout) -> Any:
            order = layout.memory_order()
            return asarray(np.ascontiguousarray(host.transpose(order)), device).transpose(
                *np.argsort(order).tolist()
            )

        a, b, self._expected = (placed(*each) for each in zip(values, subject.layouts(), strict=True))
        self._operands = a, b, placed(values[2], subject.layouts()[2])

    def run(self, candidate: str) -> None:
        if candidate not in self._programs:
            self._programs[candidate] = Program(
                self._device, self._subject.plan(chip_of(self._device), candidate)
            )
        self._programs[candidate].run(
            [address_of(each) for each in self._operands], self._device.default_stream
        )

    def mistake_of(self, candidate: str) -> str | None:
        out = self._operands[-1]
        out[...] = poison(out.dtype)
        self.run(candidate)
        wrong = total(elementwise.not_equal(out, self._expected)).item()
        return f"{wrong:,} of {out.size:,} results are wrong" if wrong else None


@dataclass(frozen=True)
class ConvSubject(Subject):
    case: ConvCase

    @property
    def flops(self) -> int:
        return self.case.flops

    def describe(self) -> str:
        return f"conv {self.case.describe()}"

    @property
    def _settings(self) -> Settings:
        return Settings.of(*self.case.geometry, None, None)

    def _problem(self, plan: Plan) -> Convolution:
        case = self.case
        storages = ((case.x, case.x_shape), (case.weight, case.weight_shape), (case.y, case.y_shape))
        x, weight, y = (plan.operand(storage.layout(shape, case.dtype)) for storage, shape in storages)
        forward: Convolution = PROBLEMS["forward"](plan, x, weight, None, y, None, self._settings)
        return replace(forward, direction=case.direction)

    def key(self) -> str:
        return self._problem(Plan(_ANY_CHIP)).key()

    def candidates(self, chip: Chip) -> list[Candidate]:
        problem = self._problem(Plan(chip))
        return [
            Candidate(name, 1 + rank / 20, (10.0 * number, rank))
            for number, solver in enumerate(SOLVERS.values())
            for rank, name in enumerate(solver.forms(problem, chip))
            if not choosing.objection(problem, chip, name, choosing.WORKSPACE_LIMIT)
        ]

    def _solver(self, chip: Chip, candidate: str) -> str:
        return (
            choosing.by_rule(self._problem(Plan(chip)), chip, choosing.WORKSPACE_LIMIT)
            if candidate == DEFAULT
            else candidate
        )

    def plan(self, chip: Chip, candidate: str) -> Plan:
        choosing.plan_with(plan := Plan(chip), self._problem(plan), self._solver(chip, candidate))
        return plan

    def bench(self, device: Device) -> Bench:
        return _ConvBench(self, device)


class _ConvBench:
    def __init__(self, subject: ConvSubject, device: Device) -> None:
        chip = chip_of(device)
        self._contest = Contest(device, subject._problem(Plan(chip)), subject._settings)
        self._default = subject._solver(chip, DEFAULT)

    def run(self, candidate: str) -> None:
        self._contest.run(self._default if candidate == DEFAULT else candidate)

    def mistake_of(self, candidate: str) -> str | None:
        return self._contest.mistake_of(self._default if candidate == DEFAULT else candidate)
