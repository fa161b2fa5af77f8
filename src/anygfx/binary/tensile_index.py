"""Tensile's `.dat` files, which tell rocBLAS which kernel solves which problem on which GPU."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import msgpack

from anygfx._support import limits
from anygfx.binary import compression
from anygfx.binary.messagepack import fields_in, interpreting, items_in, typed, value_in
from anygfx.binary.region import Region

Node = dict[str, Any]

ALWAYS = {"type": "TruePred"}


def is_index(start: bytes) -> bool:
    """Whether a file starts as a small map whose first key is one of Tensile's."""
    return start[:1] in (b"\x82", b"\x83", b"\x84") and start[1:].startswith(
        (b"\xa9solutions", b"\xa7library")
    )


def fields_of(path: Path) -> dict[Any, Region]:
    """Where an index's `solutions` and `library` lie. Call it while `interpreting`."""
    data = Region.of(path)
    limits.TENSILE_INDEX.check(len(data), path.name)
    if path.suffix in (".zlib", ".gz"):
        data = Region.of(compression.inflate(data, limits.PACKED_TENSILE_INDEX)[0])
    return fields_in(data)


def library_in(data: Region) -> Node:
    """Its `rows` are a one-pass iterator, since an index for all chips has a large row for each."""
    return {key: (items_in if key == "rows" else value_in)(part) for key, part in fields_in(data).items()}


def processors(predicate: Any) -> list[str]:
    """The chips that a predicate names."""
    return [typed(node["value"], str) for node in _nodes(predicate) if node.get("type") == "Processor"]


def shards_named(path: Path, chip: str) -> set[str]:
    """The file prefixes that an index may load on this chip. It raises if the index is damaged."""
    with interpreting(f"{path.name} is cut short or damaged"):
        rows = _rows_for(library_in(fields_of(path)["library"]), chip)
        return {typed(node["value"], str) for row in rows for node in _placeholders(row)}


def write_for_another_chip(path: Path, donor: str, rename: Callable[[str], str], file: BinaryIO) -> None:
    """Writes what the index offers the donor, with no condition on the chip and with shards renamed.

    A chip's name can't just be swapped in: many releases fail to parse, or never match, the newer names.
    """
    with interpreting(f"{path.name} is cut short or damaged"):
        parts = fields_of(path)
        library = _library_for(library_in(parts["library"]), donor, rename)
        # Only an index for all chips has solutions to spare, and other tables name theirs differently.
        is_for_all = not _has_chip_in_name(path, donor) and library.get("type") == "Hardware"
        wanted = _solution_numbers(library) if is_for_all and _only_matching_tables(library) else None
        fields: dict[Any, Any] = {}
        for key, part in parts.items():
            if key == "solutions":
                kept = (entry for entry in items_in(part) if wanted is None or entry["index"] in wanted)
                fields[key] = [_for_any_chip(entry, donor) for entry in kept]
            else:
                fields[key] = library if key == "library" else value_in(part)
        packed = msgpack.packb(fields)
    file.write(zlib.compress(packed) if path.suffix == ".zlib" else packed)


def _has_chip_in_name(path: Path, chip: str) -> bool:
    return chip in path.name or path.parent.name.startswith(chip)


def _only_matching_tables(library: Node) -> bool:
    kinds = {node["library"].get("type") for node in _nodes(library) if isinstance(node.get("library"), dict)}
    return kinds <= {"ProblemMap", "Problem", "Matching", "Single", "Placeholder"}


def _solution_numbers(library: Node) -> set[int]:
    return {node["index"] for node in _nodes(library) if isinstance(node.get("index"), int)}


def _for_any_chip(solution: Node, donor: str) -> Node:
    is_donors = set(processors(solution.get("hardwarePredicate"))) == {donor}
    return solution | {"hardwarePredicate": ALWAYS} if is_donors else solution


def _library_for(library: Node, donor: str, rename: Callable[[str], str]) -> Node:
    if "rows" in library:
        library["rows"] = list(_rows_for(library, donor))
    if library.get("type") == "Hardware":
        # A row for a certain number of compute units is for one product; the plain row serves the rest.
        plain = [row for row in library["rows"] if not _is_for_one_product(row)]
        library["rows"] = [row | {"predicate": ALWAYS} for row in plain]
    for node in _placeholders(library):
        node["value"] = rename(node["value"])
    return library


def _rows_for(library: Node, chip: str) -> Iterator[Node]:
    return (row for row in library.get("rows", ()) if set(processors(row["predicate"])) <= {chip})


def _placeholders(tree: Node) -> Iterator[Node]:
    return (node for node in _nodes(tree) if node.get("type") == "Placeholder")


def _is_for_one_product(row: Node) -> bool:
    return any(node.get("type") in ("CUCount", "IsAPU", "PciChipId") for node in _nodes(row["predicate"]))


def _nodes(tree: Any) -> Iterator[Node]:
    pending = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, dict):
            yield node
            pending.extend(value for key, value in node.items() if key != "key")
        elif isinstance(node, list):
            pending.extend(node)
