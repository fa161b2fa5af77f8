"""Tensile's logic files: for one chip and problem type, its solutions and the sizes at which each won."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from anygfx.errors import BadValue
from anygfx.tensile.yaml_files import parse_yaml, read_yaml

FALLBACK = "fallback"  # the architecture of logic that suits any chip
OUR_TILE = "AnygfxTile"  # a solution's field, where `anygfx tune` wrote it
_ITEMS = {
    "ScheduleName": 1,
    "ArchitectureName": 2,
    "ProblemType": 4,
    "Solutions": 5,
    "ExactLogic": 7,
    "Fp16AltImpl": 11,
}
_HEADER_BYTES = 1 << 16
_TOP_ITEM = re.compile(rb"^- ", re.MULTILINE)


@dataclass(frozen=True)
class Header:
    path: Path
    schedule: str
    architecture: str
    is_for_one_product: bool
    problem_type: dict[str, Any]


class Solution(NamedTuple):
    name: str
    macro_tile: tuple[int, int]  # along m and n
    depth: int
    splits: int
    fields: dict[str, Any]

    @property
    def tile(self) -> str:
        return f"{self.macro_tile[0]}x{self.macro_tile[1]}x{self.depth}"


class Row(NamedTuple):
    m: int
    n: int
    batch: int
    k: int
    solution: int
    speed: float


@dataclass(frozen=True)
class Logic:
    header: Header
    solutions: list[Solution]
    table: list[Row]
    is_alternative: bool  # for MI200's other way with float16


def logic_files(logic: Path) -> list[Path]:
    if not logic.exists():
        raise BadValue(f"{logic} does not exist; expected a folder of logic files")
    files = sorted(logic.rglob("*.yaml")) if logic.is_dir() else [logic]
    if not files:
        raise BadValue(f"{logic} holds no .yaml logic files. Leave it out to build from anygfx's defaults.")
    return files


def read_header(path: Path) -> Header:
    """rocBLAS's logic is a gigabyte of YAML, most of it for other chips, so this reads only the start."""
    with path.open("rb") as file:
        start = file.read(_HEADER_BYTES)
    items = [match.start() for match in _TOP_ITEM.finditer(start)]
    solutions = _ITEMS["Solutions"]
    document = parse_yaml(start[: items[solutions]], path) if len(items) > solutions else None
    if not (isinstance(document, list) and len(document) == solutions):
        document = read_yaml(path)
    with _understanding(path):
        return _header(path, document)


def read_logic(path: Path) -> Logic:
    document = read_yaml(path)
    with _understanding(path):
        header = _header(path, document)
        solutions = [_solution(number, fields) for number, fields in enumerate(_item(document, "Solutions"))]
        places = {each.fields.get("SolutionIndex", place): place for place, each in enumerate(solutions)}
        table = [
            Row(int(m), int(n), int(batch), int(k), places[index], float(speed))
            for (m, n, batch, k, *_), (index, speed) in _item(document, "ExactLogic") or ()
        ]
        if any(not 0 <= size < 2**63 for row in table for size in row[:4]):
            raise ValueError("a size is out of range")
        return Logic(header, solutions, table, bool(_item(document, "Fp16AltImpl")))


@contextlib.contextmanager
def _understanding(path: Path) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, KeyError, AttributeError, OverflowError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise BadValue(f"{path} is not a Tensile logic file: {reason}") from None


def _item(document: Any, name: str) -> Any:
    if isinstance(document, dict):
        return document.get(name)
    if not isinstance(document, list):
        raise ValueError("expected a list that starts with a version, a schedule and an architecture")
    return document[_ITEMS[name]] if _ITEMS[name] < len(document) else None


def _header(path: Path, document: Any) -> Header:
    architecture, problem_type = _item(document, "ArchitectureName"), _item(document, "ProblemType")
    if not architecture or not isinstance(problem_type, dict):
        raise ValueError("it names no architecture or no problem type")
    details = architecture if isinstance(architecture, dict) else {"Architecture": architecture}
    is_for_one_product = details.get("CUCount") is not None or details.get("IsAPU") is not None
    return Header(
        path,
        str(_item(document, "ScheduleName")),
        str(details["Architecture"]),
        is_for_one_product,
        problem_type,
    )


def _solution(number: int, fields: dict[str, Any]) -> Solution:
    thread_m, thread_n = map(int, fields["ThreadTile"])
    if "MacroTile0" in fields:
        macro_tile = int(fields["MacroTile0"]), int(fields["MacroTile1"])
    else:
        macro_tile = thread_m * int(fields["WorkGroup"][0]), thread_n * int(fields["WorkGroup"][1])
    depth = int(fields["DepthU"])
    if min(*macro_tile, thread_m, thread_n, depth) < 1:
        raise ValueError(f"solution {number} has a tile with no elements")
    name = str(fields.get("SolutionNameMin", f"solution {number}"))
    return Solution(name, macro_tile, depth, int(fields.get("GlobalSplitU", 1)), fields)
