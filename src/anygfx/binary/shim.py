"""The shim that a port puts into a library or program, as the file holds it. `shim.c` is its code."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from anygfx._support.errors import BadBinary

CODE_SECTION, SLOTS_SECTION, ALIASES_SECTION = ".anygfx.text", ".anygfx.got", ".anygfx.aliases"
SLOTS_BYTES = 512
CODE_DISTANCE = (64 << 10) + SLOTS_BYTES
"""The distance from the slots to the code, which puts them in different pages on every machine."""

_VERSION = 1
_MOST_ALIASES = 31
_HEADER = struct.Struct("<II")
_ALIAS = struct.Struct("<16s16sIBBBB")
ALIASES_BYTES = _HEADER.size + _MOST_ALIASES * _ALIAS.size


class Alias(NamedTuple):
    """The name under which one file's host code knows a GPU. The same as Alias in shim.c."""

    gpu: str
    donor: str
    # The donor's version, as HIP reports it
    number: int
    major: int
    minor: int
    # The chips' ELF numbers. The donor's is 0 unless all of its code suits the GPU.
    gpu_machine: int
    donor_machine: int


@dataclass(frozen=True)
class Shim:
    """Position-independent code. Its offsets count from the start of its slots."""

    code: bytes
    """The table of aliases follows it."""
    hooks: Mapping[str, int]
    """What a file calls in place of each of these functions."""
    resolvers: Mapping[str, int]
    """Functions that return the hooks' addresses."""
    slots: Mapping[str, int]
    """For each function that it calls, where it expects the address."""


def pack_aliases(aliases: Sequence[Alias]) -> bytes:
    if len(aliases) > _MOST_ALIASES:
        raise BadBinary(f"one file can be ported to at most {_MOST_ALIASES} GPUs")
    rows = [_ALIAS.pack(alias.gpu.encode(), alias.donor.encode(), *alias[2:]) for alias in aliases]
    return b"".join([_HEADER.pack(_VERSION, len(rows)), *rows]).ljust(ALIASES_BYTES, b"\0")


def unpack_aliases(table: bytes) -> list[Alias]:
    version, count = _HEADER.unpack_from(table.ljust(_HEADER.size, b"\0"))
    if version != _VERSION:
        raise BadBinary(f"its port has version {version}, and needs another release of anygfx")
    if len(table) != ALIASES_BYTES or count > _MOST_ALIASES:
        raise BadBinary("the file is damaged: its port's table of names has the wrong size")
    rows = _ALIAS.iter_unpack(table[_HEADER.size :][: count * _ALIAS.size])
    return [Alias(_text(gpu), _text(donor), *numbers) for gpu, donor, *numbers in rows]


def _text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode("latin-1")
