"""Tensile's `.dat` files, which tell rocBLAS which kernel solves which problem on which GPU."""

from __future__ import annotations

import contextlib
import io
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import msgpack

from anygfx.binary import compression
from anygfx.binary.region import Region
from anygfx.errors import BadBinary

_ALWAYS = {"type": "TruePred"}
_LARGEST_VALUE_BYTES = 1 << 30
_MALFORMED = (ValueError, TypeError, KeyError, AttributeError, RecursionError, msgpack.UnpackException)


def is_index(start: bytes) -> bool:
    """Whether a file starts as a small map whose first key is one of Tensile's."""
    return start[:1] in (b"\x82", b"\x83", b"\x84") and start[1:].startswith(
        (b"\xa9solutions", b"\xa7library")
    )


def shards_named(path: Path, chip: str) -> set[str]:
    """The file prefixes that an index may load on this chip. It raises if the index is damaged."""
    with _reader(path) as reader:
        rows = [row for row in _hardware_rows(reader) if _processors(row) <= {chip}]
        return {node["value"] for node in _nodes(rows) if node.get("type") == "Placeholder"}


def write_for_another_chip(path: Path, donor: str, rename: Callable[[str], str], file: BinaryIO) -> None:
    """Writes what the index offers the donor, with no condition on the chip and with shards renamed.

    A chip's name can't just be swapped in: many releases fail to parse, or never match, the newer names.
    """
    with _reader(path) as reader:
        fields: dict[str, Any] = {}
        for _ in range(reader.read_map_header()):
            key = reader.unpack()
            fields[key] = _read_library(reader, donor, rename) if key == "library" else reader.skip()
    wanted = {node["index"] for node in _nodes(fields["library"]) if isinstance(node.get("index"), int)}
    # Only an index for all chips has solutions to spare, and other kinds of table name theirs differently.
    prune = not _has_chip_in_name(path, donor) and fields["library"].get("type") == "Hardware"
    with _reader(path) as reader:
        for _ in range(reader.read_map_header()):
            key = reader.unpack()
            if key == "library":
                reader.skip()
            elif key == "solutions" and prune and _only_matching_tables(fields["library"]):
                solutions = (reader.unpack() for _ in range(reader.read_array_header()))
                fields[key] = [each for each in solutions if each["index"] in wanted]
            else:
                fields[key] = reader.unpack()
        for solution in fields.get("solutions", ()):
            if isinstance(solution, dict) and _processors(solution, "hardwarePredicate") == {donor}:
                solution["hardwarePredicate"] = _ALWAYS
    packed = msgpack.packb(fields)
    file.write(zlib.compress(packed) if path.suffix == ".zlib" else packed)


def _has_chip_in_name(path: Path, chip: str) -> bool:
    return chip in path.name or path.parent.name.startswith(chip)


def _only_matching_tables(library: Any) -> bool:
    kinds = {node["library"].get("type") for node in _nodes(library) if isinstance(node.get("library"), dict)}
    return kinds <= {"ProblemMap", "Problem", "Matching", "Single", "Placeholder"}


def _read_library(reader: Any, donor: str, rename: Callable[[str], str]) -> dict[str, Any]:
    library: dict[str, Any] = {}
    for _ in range(reader.read_map_header()):
        key = reader.unpack()
        if key == "rows":
            rows = (reader.unpack() for _ in range(reader.read_array_header()))
            library[key] = [row for row in rows if _processors(row) <= {donor}]
        else:
            library[key] = reader.unpack()
    if library.get("type") == "Hardware":
        # A row for a certain number of compute units is for one product; the plain row serves the rest.
        plain = [row for row in library["rows"] if not _is_for_one_product(row)]
        library["rows"] = [row | {"predicate": _ALWAYS} for row in plain]
    for node in _nodes(library):
        if node.get("type") == "Placeholder":
            node["value"] = rename(node["value"])
    return library


def _hardware_rows(reader: Any) -> Iterator[Any]:
    found = False
    for _ in range(reader.read_map_header()):
        if reader.unpack() != "library":
            reader.skip()
            continue
        found = True
        for _ in range(reader.read_map_header()):
            if reader.unpack() == "rows":
                yield from (reader.unpack() for _ in range(reader.read_array_header()))
            else:
                reader.skip()
    if not found:
        raise KeyError("library")


def _processors(holder: dict[str, Any], key: str = "predicate") -> set[str]:
    return {node["value"] for node in _nodes(holder.get(key)) if node.get("type") == "Processor"}


def _is_for_one_product(row: dict[str, Any]) -> bool:
    return any(node.get("type") in ("CUCount", "IsAPU", "PciChipId") for node in _nodes(row["predicate"]))


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    pending = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, dict):
            yield node
            pending.extend(value for key, value in node.items() if key != "key")
        elif isinstance(node, list):
            pending.extend(node)


@contextlib.contextmanager
def _reader(path: Path) -> Iterator[Any]:
    """Reads value by value: one index for all chips is over 100 MB, and many times that as objects."""
    with contextlib.ExitStack() as stack:
        stream: BinaryIO
        if path.suffix == ".zlib":
            packed = Region.of(path)
            raw, _ = compression.inflate(packed, compression.most_plausible_size(len(packed)))
            stream, size = io.BytesIO(raw), len(raw)
        else:
            stream, size = stack.enter_context(open(path, "rb")), path.stat().st_size
        try:
            # No count in the file can exceed its size, so a false one allocates nothing.
            limit = min(max(size, 1), _LARGEST_VALUE_BYTES)
            yield msgpack.Unpacker(stream, max_buffer_size=limit, strict_map_key=False)
        except BadBinary:
            raise
        except _MALFORMED as error:
            raise BadBinary(f"{path.name} is cut short or damaged: {error!r}") from error
