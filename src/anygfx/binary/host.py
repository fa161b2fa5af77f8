"""What the libraries and programs of both operating systems have in common: a section of bundles."""

from __future__ import annotations

import struct
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import BinaryIO, NamedTuple

from anygfx._support.errors import BadBinary
from anygfx.binary.bundle import Bundle, BundleWriter, read_bundles, write_in_a_row
from anygfx.binary.region import Region
from anygfx.binary.shim import Alias, Shim

# A record that registers a bundle with HIP: a magic number, a version, the bundle's address, a spare word.
_RECORD = struct.Struct("<I4x8x8x")
_RECORD_MAGIC = 0x48495046
_POINTER_OFFSET = 8


class Renaming(NamedTuple):
    """The names by which a file's host code is to know GPUs, and the shim for a file that has none yet."""

    aliases: Sequence[Alias]
    shim: Shim


@dataclass
class HostFile:
    data: Region
    fat_binary: Region | None = None
    kpack_reference: Region | None = None
    section_names: list[str] = field(default_factory=list)
    needed: list[str] = field(default_factory=list)
    soname: str | None = None
    search_path: list[str] = field(default_factory=list)
    search_path_wins: bool = False
    """Whether the loader tries `search_path` before LD_LIBRARY_PATH: RPATH does, RUNPATH doesn't."""
    is_program: bool = False
    is_windows: bool = False
    is_signed: bool = False

    @property
    def other_gpu_code(self) -> str | None:
        """The maker's name, if the file has code for another maker's GPUs."""
        if any(name.startswith(".nv_fatb") for name in self.section_names):
            return "NVIDIA"
        if any("sycl-spir" in name or name in (".tgtimg", "__CLANG_") for name in self.section_names):
            return "Intel"
        return None

    @cached_property
    def imports(self) -> frozenset[str]:
        """The functions that it takes from other files."""
        raise NotImplementedError

    @cached_property
    def exports(self) -> frozenset[str]:
        raise NotImplementedError

    @cached_property
    def aliases(self) -> list[Alias]:
        """The aliases that earlier ports have given it."""
        raise NotImplementedError

    @property
    def shim_target(self) -> str:
        """The target for which clang must build its shim."""
        raise NotImplementedError

    def shim_obstacle(self, asking: Collection[str]) -> str | None:
        """Why a shim couldn't answer its calls to these functions."""
        raise NotImplementedError

    def constants(self) -> list[Region]:
        """Where the host code keeps its strings."""
        raise NotImplementedError

    def bundles(self) -> list[Bundle]:
        return read_bundles(self.fat_binary) if self.fat_binary else []

    def rewrite(self, file: BinaryIO, write: BundleWriter | None, renaming: Renaming | None = None) -> None:
        """Writes a copy with the bundles, now longer, in a new section at the end, or with other aliases."""
        try:
            self._rewrite(file, write, renaming)
        except struct.error as error:
            raise BadBinary("the file is damaged: an address or a size in it is out of range") from error

    def _rewrite(self, file: BinaryIO, write: BundleWriter | None, renaming: Renaming | None) -> None:
        raise NotImplementedError

    def _write_bundles(self, file: BinaryIO, write: BundleWriter) -> dict[int, int]:
        """Gives each bundle's offset in the new section, by its offset in the old."""
        assert self.fat_binary is not None
        bundles = self.bundles()
        before = [bundle.stored.start - self.fat_binary.start for bundle in bundles]
        return dict(zip(before, write_in_a_row(file, bundles, write), strict=True))


def pointer_offsets(records: bytes) -> Iterator[int]:
    """Where, in the section of records, the bundles' addresses are."""
    for offset in range(0, len(records) - _RECORD.size + 1, 8):
        if _RECORD.unpack_from(records, offset)[0] == _RECORD_MAGIC:
            yield offset + _POINTER_OFFSET
