"""Writes the `.dat` files that tell rocBLAS which kernel solves which problem.

No predicate names a chip: most releases fail to parse, or never match, the newer names.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from anygfx.binary.tensile_index import ALWAYS, Node
from anygfx.enable.tensile.contents import Table
from anygfx.enable.tensile.kernels import Kernel
from anygfx.enable.tensile.problem_types import ProblemType
from anygfx.enable.tensile.releases import Release

ORIGIN = "anygfxOrigin"  # a solution's field, which rocBLAS ignores


def _test(name: str, value: Any, index: int | None = None) -> Node:
    return {"type": name, "value": value} | ({} if index is None else {"index": index})


def _rows(kind: str, rows: Sequence[tuple[Node, Node]]) -> Node:
    return {
        "type": kind,
        "rows": [{"predicate": predicate, "library": library} for predicate, library in rows],
    }


def _is_of_type(kind: ProblemType) -> list[Node]:
    inputs, outputs, _ = kind.types
    return [
        _test("TypesEqual", [inputs.name, inputs.name, outputs.name, outputs.name]),
        _test("HighPrecisionAccumulate", kind.types.accumulates_wider),
        _test("StridedBatched", kind.is_strided),
    ]


def _conditions(kernel: Kernel) -> Iterator[Node]:
    kind, tile = kernel.problem_type, kernel.tile
    yield _test("OperationIdentifierEqual", kind.operation)
    yield from _is_of_type(kind)
    yield from (_test(f"Stride{matrix}Equal", 1, 0) for matrix in "ABCD")
    for name, index, multiple in zip(("Free0", "Free1", "Bound"), (0, 0, -1), kernel.multiples, strict=True):
        if multiple > 1:
            yield _test(f"{name}SizeMultiple", multiple, index)
    # The lines of one slice must lie within 2^31 bytes, and the test is against 2^32.
    lines_a = tile.k if kind.transposes[0] == "N" else tile.n
    lines_b = tile.m if kind.transposes[1] == "N" else tile.k
    reach = {"ShiftPtrElemA": 0, "ShiftPtrElemB": 0, "DUorMT0": 2 * lines_a, "DUorMT1": 2 * lines_b}
    yield _test("BufferLoadOffsetLimitCheck", reach)


def _solution(kernel: Kernel, number: int, origins: list[str], release: Release) -> Node:
    kind, tile = kernel.problem_type, kernel.tile
    inputs, outputs, _ = kind.types
    return {
        "name": kernel.name,
        "index": number,
        "hardwarePredicate": ALWAYS,
        "problemPredicate": _test("And", list(_conditions(kernel))),
        **({"taskPredicate": ALWAYS} if release.has_task_predicates else {}),
        "debugKernel": False,
        "sizeMapping": {
            "workGroup": [tile.threads, 1, 1],
            "macroTile": [tile.n, tile.m, 1],
            "threadTile": [tile.thread_tile_n, tile.thread_tile_m],
            "depthU": tile.k,
            "globalSplitU": 1,
            "workGroupMapping": 1,
            **dict.fromkeys(("staggerU", "staggerStrideShift", "persistentKernel"), 0),
            **dict.fromkeys(("globalAccumulation", "workspaceSizePerElemC"), 0),
            "persistentKernelAlongBatch": False,
            "sourceKernel": True,
        },
        "problemType": {
            "operationIdentifier": kind.operation,
            **dict.fromkeys(("aType", "bType"), inputs.name),
            **dict.fromkeys(("cType", "dType"), outputs.name),
            "useBeta": True,
            "highPrecisionAccumulate": kind.types.accumulates_wider,
            "stridedBatched": kind.is_strided,
        },
        ORIGIN: origins,
    }


class Index:
    """One target's solutions, numbered across all its files."""

    def __init__(self, tables: Mapping[ProblemType, Table], release: Release) -> None:
        self._tables, self._release = tables, release
        kernels = (kernel for table in tables.values() for kernel in table.kernels)
        self._numbers = {kernel: number for number, kernel in enumerate(kernels)}

    def whole(self) -> Node:
        libraries = [(kind, _is_of_type(kind), self._matching(kind)) for kind in self._tables]
        return {"solutions": self._solutions(list(self._tables)), "library": _by_type(libraries)}

    def master(self, prefix_of: Callable[[ProblemType], str]) -> Node:
        """For lazy loading. Each shard has one placeholder, as each would load its own copy."""
        shards = {kind.shard: kind for kind in self._tables}.values()
        libraries = [(kind, _is_of_type(kind)[:2], _test("Placeholder", prefix_of(kind))) for kind in shards]
        return {"solutions": [], "library": _by_type(libraries)}

    def shard(self, kinds: Sequence[ProblemType]) -> Node:
        rows = [(_test("And", _is_of_type(kind)), self._matching(kind)) for kind in kinds]
        return {"solutions": self._solutions(kinds), "library": _rows("Problem", rows)}

    def _solutions(self, kinds: Sequence[ProblemType]) -> list[Node]:
        return [
            _solution(kernel, self._numbers[kernel], self._tables[kind].origins[kernel.tile], self._release)
            for kind in kinds
            for kernel in self._tables[kind].kernels
        ]

    def _matching(self, kind: ProblemType) -> Node:
        """The keys must be in order. Among equal ones the greatest "speed" wins, so ours is a rank."""
        return {
            "type": "Matching",
            "properties": [{"type": name, "index": 0} for name in ("FreeSizeA", "FreeSizeB", "BoundSize")],
            "distance": "Euclidean",
            "table": [
                {"key": size, "index": self._numbers[kernel], "speed": float(len(kernels) - place)}
                for size, kernels in sorted(self._tables[kind].rows.items())
                for place, kernel in enumerate(kernels)
            ],
        }


def _by_type(libraries: Sequence[tuple[ProblemType, list[Node], Node]]) -> Node:
    by_operation: dict[str, list[tuple[Node, Node]]] = {}
    for kind, conditions, library in libraries:
        by_operation.setdefault(kind.operation, []).append((_test("And", conditions), library))
    operations = {operation: _rows("Problem", rows) for operation, rows in by_operation.items()}
    problems = {"type": "ProblemMap", "property": {"type": "OperationIdentifier"}, "map": operations}
    return _rows("Hardware", [(ALWAYS, problems)])
