"""kpack archives, in which newer ROCm builds keep the code that they took out of their libraries."""

from __future__ import annotations

import struct
from collections.abc import Iterable
from typing import Any, BinaryIO

import msgpack

from anygfx.binary import compression
from anygfx.binary.region import Region, overwrite
from anygfx.errors import BadBinary

MAGIC = b"KPAK"
_VERSION = 1
_HEADER = struct.Struct("<4sIQ")
_DATA_OFFSET = 64
_PLAIN, _ZSTD = "none", "zstd-per-kernel"
_MALFORMED = (ValueError, TypeError, KeyError, IndexError, AttributeError, msgpack.UnpackException)


class Kpack:
    """`units` maps each library's bundle, such as `lib/libx.so#0`, to the targets that it has code for."""

    def __init__(self, data: Region) -> None:
        _, version, toc_offset = data.unpack(_HEADER.format, 0)
        if version != _VERSION:
            raise BadBinary(f"a kpack archive of version {version}, which anygfx doesn't know")
        try:
            self._fields: dict[str, Any] = msgpack.unpackb(data.read(toc_offset))
            self._compressed = self._fields["compression_scheme"] == _ZSTD
            blobs = self._blobs(data)
            self._stored: dict[tuple[str, str], tuple[Region, int]] = {
                (str(unit), str(target)): (blobs[row["ordinal"]], int(row.get("original_size", 0)))
                for unit, targets in self._fields["toc"].items()
                for target, row in targets.items()
            }
        except BadBinary:
            raise
        except _MALFORMED as error:
            raise BadBinary(f"the kpack archive's table of contents is damaged: {error!r}") from error
        self.units: dict[str, list[str]] = {}
        for unit, target in self._stored:
            self.units.setdefault(unit, []).append(target)

    def code(self, unit: str, target: str) -> Region:
        stored, size = self._stored[unit, target]
        if not self._compressed:
            return stored
        compression.refuse_bomb(len(stored), size)
        return Region.of(compression.unzstd(stored, size)[0])

    def write_like(
        self, file: BinaryIO, codes: Iterable[tuple[str, str, Region]], family: str | None
    ) -> None:
        """Writes an archive of this one's group and scheme that holds the given unit, target and code."""
        file.write(bytes(_DATA_OFFSET + 4 * self._compressed))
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
            overwrite(file, _DATA_OFFSET, struct.pack("<I", len(blobs)))
            fields |= {"zstd_offset": _DATA_OFFSET, "zstd_size": file.tell() - _DATA_OFFSET}
        else:
            fields["blobs"] = blobs
        overwrite(file, 0, _HEADER.pack(MAGIC, _VERSION, file.tell()))
        file.write(msgpack.packb(fields))

    def _blobs(self, data: Region) -> list[Region]:
        fields = self._fields
        if fields["compression_scheme"] == _PLAIN:
            return [data.part(blob["offset"], blob["size"]) for blob in fields["blobs"]]
        if not self._compressed:
            raise BadBinary(f"a kpack scheme that anygfx doesn't know: {fields['compression_scheme']!r}")
        frames = data.part(fields["zstd_offset"], fields["zstd_size"])
        (count,) = frames.unpack("<I", 0)
        if count > len(frames) // 4:
            raise BadBinary(f"the kpack archive is damaged: it claims {count} code objects")
        blobs, at = [], 4
        for _ in range(count):
            (size,) = frames.unpack("<I", at)
            blobs.append(frames.part(at + 4, size))
            at += 4 + size
        return blobs


def read_reference(section: Region) -> tuple[str, list[str]]:
    """The name under which a library's code is filed, and the paths at which it looks for archives."""
    reader = msgpack.Unpacker()
    reader.feed(section[: 1 << 16])
    try:
        fields = reader.unpack()
        return str(fields["kernel_name"]), [str(path) for path in fields["kpack_search_paths"]]
    except _MALFORMED as error:
        raise BadBinary(f"the reference to a kpack archive is damaged: {error!r}") from error
