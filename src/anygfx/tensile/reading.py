"""A logic file or a `.dat` as size tables, and the kernel that a size would get from one."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgpack

from anygfx.errors import BadValue
from anygfx.tensile.index import ORIGIN, Node
from anygfx.tensile.logic import read_logic
from anygfx.tensile.problem_types import ELEMENTS, ProblemType

_MOST_BYTES = 1 << 30
_PROPERTIES = {"FreeSizeA": 0, "FreeSizeB": 1, "BatchSize": 2, "BoundSize": 3}
_LETTERS = {element.name: element.letter for element in ELEMENTS}


class Size(NamedTuple):
    m: int
    n: int
    batch: int
    k: int


@dataclass(frozen=True, eq=False)
class Choice:
    name: str
    tile: str
    origins: tuple[str, ...]
    suits: Callable[[Size], bool]


@dataclass(frozen=True)
class SizeTable:
    problem_type: str
    hardware: str
    axes: tuple[int, ...]  # those of a Size that its keys hold
    distance: str
    rows: list[tuple[tuple[int, ...], Choice, float]]

    def pick(self, size: Size) -> tuple[tuple[int, ...], Choice] | None:
        """The nearest key whose kernel suits the size, and of those the fastest."""
        wanted = [size[axis] for axis in self.axes]

        def distance(key: tuple[int, ...]) -> float:
            pairs = list(zip(key, wanted, strict=False))
            if self.distance == "Ratio":
                return sum(abs(math.log(max(one, 1) / max(other, 1))) for one, other in pairs)
            return sum(abs(one - other) ** (1 if self.distance == "Manhattan" else 2) for one, other in pairs)

        rows = [
            row
            for row in self.rows
            if row[1].suits(size) and (self.distance != "Equality" or not distance(row[0]))
        ]
        return min(rows, key=lambda row: (distance(row[0]), -row[2]))[:2] if rows else None


def size_tables(path: Path) -> list[SizeTable]:
    if path.suffix.lower() in (".yaml", ".yml"):
        return [_logic_table(path)]
    try:
        return list(_tables_in(path, "any chip", follow=True))
    except BadValue:
        raise
    except (
        ValueError,
        TypeError,
        KeyError,
        IndexError,
        AttributeError,
        EOFError,
        RecursionError,
        zlib.error,
    ) as error:
        raise BadValue(
            f"{path} is neither a logic file nor a Tensile .dat, or it is damaged: {error!r:.100}"
        ) from None


def _logic_table(path: Path) -> SizeTable:
    logic = read_logic(path)
    try:
        problem_type = str(ProblemType.from_yaml(logic.header.problem_type))
    except BadValue as reason:
        problem_type = f"a problem type that anygfx can't build ({reason})"

    def suits(fields: dict[str, Any]) -> Callable[[Size], bool]:
        m, n, k = (
            fields.get(f"Assert{name}ElementMultiple") or 1 for name in ("Free0", "Free1", "Summation")
        )
        return lambda size: not (size.m % m or size.n % n or size.k % k)

    choices = [Choice(each.name, each.tile, (), suits(each.fields)) for each in logic.solutions]
    rows = [((row.m, row.n, row.k), choices[row.solution], row.speed) for row in logic.table]
    hardware = f"{logic.header.architecture} ({logic.header.schedule})"
    return SizeTable(problem_type, hardware, (0, 1, 3), "Euclidean", list(rows))


def _unpacked(path: Path) -> Any:
    with path.open("rb") as file:
        data = file.read(_MOST_BYTES)
    if path.suffix in (".gz", ".zlib"):
        data = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(data, _MOST_BYTES)
    if len(data) == _MOST_BYTES:
        raise BadValue(f"{path} holds more than {_MOST_BYTES >> 30} GiB")
    return msgpack.unpackb(data, strict_map_key=False)


def _tables_in(path: Path, hardware: str, follow: bool) -> Iterator[SizeTable]:
    """A master's placeholders lead to the shards beside it."""
    document = _unpacked(path)
    solutions = {
        each["index"]: (_problem_type(each["problemType"]), _choice(each)) for each in document["solutions"]
    }

    def walk(node: Node, hardware: str) -> Iterator[SizeTable]:
        for row in node.get("rows", ()):
            yield from walk(row["library"], ", ".join(_processors(row["predicate"])) or hardware)
        for child in node.get("map", {}).values():
            yield from walk(child, hardware)
        if node["type"] == "Placeholder" and follow:
            shard = path.with_name(Path(node["value"]).name + path.name[path.name.rindex(".dat") :])
            yield from _tables_in(shard, hardware, follow=False)
        if node["type"] == "Matching":
            axes = tuple(_PROPERTIES[each["type"]] for each in node["properties"])
            by_type: dict[str, list[Any]] = {}
            for row in node["table"]:
                problem_type, choice = solutions[row.get("value", row)["index"]]
                by_type.setdefault(problem_type, []).append(
                    (tuple(map(int, row["key"])), choice, float(row.get("speed", 0)))
                )
            for problem_type, rows in by_type.items():
                yield SizeTable(problem_type, hardware, axes, node.get("distance", "Euclidean"), rows)

    return walk(document["library"], hardware)


def _processors(predicate: Node) -> Iterator[str]:
    value: Any = predicate.get("value")
    if predicate["type"] == "Processor":
        yield str(value)
    elif predicate["type"] in ("And", "AMDGPU"):
        yield from (
            name for each in (value if isinstance(value, list) else [value]) for name in _processors(each)
        )


def _problem_type(fields: Node) -> str:
    inputs, outputs = (_LETTERS.get(fields[name], fields[name]) for name in ("aType", "dType"))
    is_wider = fields["highPrecisionAccumulate"] or inputs != outputs
    types = f"{inputs}{outputs}{'I' if outputs == 'I' else 'S'}" if is_wider else inputs
    ways = {"Ailk": "N", "Alik": "T", "AlikC": "C", "Bljk": "N", "Bjlk": "T", "BjlkC": "C"}
    transposes = "".join(ways.get(part, "") for part in fields["operationIdentifier"].split("_"))
    return f"{types} {transposes}{'' if fields.get('stridedBatched', True) else ', pointer arrays'}"


def _choice(solution: Node) -> Choice:
    mapping, predicate = solution["sizeMapping"], solution["problemPredicate"]
    tile = f"{mapping['macroTile'][0]}x{mapping['macroTile'][1]}x{mapping['depthU']}"
    _holds(predicate, Size(1, 1, 1, 1))  # so that damage shows now
    return Choice(
        str(solution["name"]), tile, tuple(map(str, solution.get(ORIGIN, ()))), partial(_holds, predicate)
    )


def _holds(predicate: Node, size: Size) -> bool:
    """Conditions on anything but the size, such as strides, are taken to hold."""
    kind, value = predicate["type"], predicate.get("value", 0)
    if kind == "And":
        return all([_holds(each, size) for each in value])  # noqa: C419
    axis = {"Free0": 0, "Free1": 1, "Batch": 2, "Bound": 3}.get(kind.removeprefix("Leading")[:5])
    if axis is None and not kind.startswith("Size"):
        return kind != "MaxProblemSizeGreaterThan" or bool(max(size) > value)
    if kind == "SizeInRange":
        return bool(value.get("min", 0) <= size[predicate["index"]] < value.get("max", math.inf))
    length = size[predicate["index"] if axis is None else axis]
    tests: dict[str, Callable[[], Any]] = {
        "Multiple": lambda: length % max(value, 1) == 0,
        "GreaterOrEqual": lambda: length >= value,
        "Equal": lambda: length == value,
        "GreaterThan": lambda: length > value,
        "LessThan": lambda: length < value,
    }
    return next((bool(test()) for ending, test in tests.items() if kind.endswith(ending)), True)
