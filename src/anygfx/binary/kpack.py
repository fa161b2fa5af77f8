"""kpack archives, in which newer ROCm builds keep the code that they took out of their libraries."""

from __future__ import annotations

import struct
from collections.abc import Iterable
from typing import Any, BinaryIO

import msgpack

from anygfx._support import limits
from anygfx._support.errors import BadBinary
from anygfx.binary import compression
from anygfx.binary.messagepack import interpreting, typed, value_in
from anygfx.binary.region import Region, overwrite

MAGIC = b"KPAK"
_VERSION = 1
_HEADER = "<4sIQ"
_DATA_OFFSET = 64
_PLAIN, _ZSTD = "none", "zstd-per-kernel"


class Kpack:
    """`units` maps each library's bundle, such as `lib/libx.so#0`, to the targets that it has code for."""

    def __init__(self, data: Region) -> None:
        _, version, toc_offset = data.unpack(_HEADER, 0)
        if version != _VERSION:
            raise BadBinary(f"a kpack archive of version {version}, which anygfx doesn't know")
        with interpreting("the kpack archive's table of contents is damaged"):
            self._fields: dict[str, Any] = value_in(data.part(toc_offset))
            msgpack.packb(self._fields)  # a port writes back the fields that it doesn't know
            self._compressed = typed(self._fields["compression_scheme"], str) == _ZSTD
            blobs = self._blobs(data)
            self._stored = {
                (typed(unit, str), typed(target, str)): self._stored_at(row, blobs)
                for unit, targets in self._fields["toc"].items()
                for target, row in targets.items()
            }
        # Rows may share a code object, so each can look modest while the sum is not.
        compression.refuse_bomb(len(data), sum(size for _, size in self._stored.values()))
        self.units: dict[str, list[str]] = {}
        for unit, target in self._stored:
            self.units.setdefault(unit, []).append(target)

    def code(self, unit: str, target: str) -> Region:
        stored, size = self._stored[unit, target]
        return Region.of(compression.unzstd(stored, size)[0]) if self._compressed else stored

    def write_like(
        self, file: BinaryIO, codes: Iterable[tuple[str, str, Region]], family: str | None
    ) -> None:
        """Writes an archive of this one's group and scheme that holds the given unit, target and code."""
        file.write(bytes(_DATA_OFFSET + (4 if self._compressed else 0)))
        toc: dict[str, dict[str, Any]] = {}
        blobs: list[dict[str, int]] = []
        for unit, target, code in codes:
            row = {"type": "hsaco", "ordinal": len(blobs), "original_size": len(code)}
            toc.setdefault(unit, {})[target] = row
            blobs.append({"offset": file.tell(), "size": len(code)})
            if self._compressed:
                frame = compression.zstd(code.read())
                file.write(struct.pack("<I", len(frame)) + frame)
            else:
                code.copy_to(file)
        fields = self._fields | {"toc": toc, "gfx_arches": sorted({t for row in toc.values() for t in row})}
        if family is not None:
            fields["gfx_arch_family"] = family
        if self._compressed:
            overwrite(file, _DATA_OFFSET, "<I", len(blobs))
            fields |= {"zstd_offset": _DATA_OFFSET, "zstd_size": file.tell() - _DATA_OFFSET}
        else:
            fields["blobs"] = blobs
        overwrite(file, 0, _HEADER, MAGIC, _VERSION, file.tell())
        file.write(msgpack.packb(fields))

    def _stored_at(self, row: dict[str, Any], blobs: list[Region]) -> tuple[Region, int]:
        """A code object's bytes in the archive, and its size."""
        blob = blobs[_natural(row["ordinal"])]
        return blob, _natural(row["original_size"]) if self._compressed else len(blob)

    def _blobs(self, data: Region) -> list[Region]:
        fields = self._fields
        if fields["compression_scheme"] == _PLAIN:
            limits.KPACK_OBJECTS.check(len(fields["blobs"]), "the kpack archive")
            return [data.part(_natural(blob["offset"]), _natural(blob["size"])) for blob in fields["blobs"]]
        if not self._compressed:
            raise BadBinary(f"a kpack scheme that anygfx doesn't know: {fields['compression_scheme']!r:.100}")
        frames = data.part(_natural(fields["zstd_offset"]), _natural(fields["zstd_size"]))
        (count,) = frames.unpack("<I", 0)
        limits.KPACK_OBJECTS.check(count, "the kpack archive")
        blobs, at = [], 4
        for _ in range(count):
            (size,) = frames.unpack("<I", at)
            blobs.append(frames.part(at + 4, size))
            at += 4 + size
        return blobs


def search_paths(reference: Region) -> list[str]:
    """Where a library looks for the archives that hold its code."""
    with interpreting("the reference to a kpack archive is damaged"):
        paths = typed(value_in(reference)["kpack_search_paths"], list)
        limits.LINKED_LIBRARIES.check(len(paths), "what it links to")
        return [typed(path, str) for path in paths]


def _natural(value: Any) -> int:
    if typed(value, int) < 0:
        raise ValueError(f"{value} in place of a size")
    return int(value)
