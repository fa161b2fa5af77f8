"""Someone else's code object: whom it is for, what its kernels need, and a copy under another label.

Unlike `CodeObject` this accepts any target, and reads no more of the file than the question takes.
"""

from __future__ import annotations

import bisect
import itertools
import re
import struct
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from anygfx._support.errors import BadBinary
from anygfx.binary.code_object import DAMAGED_METADATA, Descriptor, kernel_metadata, metadata_notes
from anygfx.binary.elf import MACHINE_AMDGPU, MAGIC, Elf, Symbol
from anygfx.binary.messagepack import interpreting
from anygfx.binary.region import Region
from anygfx.targets import Feature, Generation
from anygfx.targets.ids import TargetId

HEADER_START = MAGIC + b"\x01\x40"  # version 1, for HSA

_FLAGS_OFFSET = 48
# LLVM sorts a note's keys, so these two lie at its ends, and megabytes between them needn't be read.
_NOTE_END_BYTES = 256
_NO_KERNELS = b"amdhsa.kernels\x90"
_NOTED_TARGET = re.compile(rb"amdhsa\.target.{1,2}amdgcn-amd-amdhsa-\w*-(gfx[0-9a-f]+)(?![-\w])", re.DOTALL)


class KernelNeeds(NamedTuple):
    name: str
    address: int
    wave_size: int
    vgprs: int
    lds_bytes: int
    largest_workgroup: int
    whole_processor: bool
    """Whether a workgroup may spread over both compute units of a workgroup processor."""
    initial_sgprs: int


def is_code_object(start: bytes) -> bool:
    return start.startswith(MAGIC) and start[18:20] == struct.pack("<H", MACHINE_AMDGPU)


class DeviceCode:
    def __init__(self, data: Region) -> None:
        if not is_code_object(data[:20]):
            raise BadBinary(f"not machine code for an AMD GPU: it starts with {data[:8]!r}")
        self.data = data
        self._elf = Elf(data)
        self.version = self._elf.abi_version + 2
        self.target = TargetId.from_elf_flags(self._elf.flags, self.version)

    def kernels(self) -> list[KernelNeeds]:
        with interpreting(DAMAGED_METADATA):
            sizes = {
                entry[".symbol"]: int(entry[".max_flat_workgroup_size"])
                for entry in kernel_metadata(self._elf)
            }
        descriptors = {
            symbol.name: symbol.address
            for symbol in self._symbols
            if symbol.defined and symbol.name.endswith(".kd")
        }
        return [self._needs(name, address, sizes.get(name, 1024)) for name, address in descriptors.items()]

    @property
    def has_kernels(self) -> bool:
        return any(_NO_KERNELS not in note[:_NOTE_END_BYTES] for note in metadata_notes(self._elf))

    @property
    def built_for(self) -> str:
        """The chip that the compiler was told of. It isn't the target's if the code has been ported."""
        note = next(metadata_notes(self._elf), None)
        match = _NOTED_TARGET.search(note[-_NOTE_END_BYTES:]) if note else None
        return match[1].decode() if match else self.target.processor

    def functions(self, kernels: Iterable[KernelNeeds]) -> Iterator[tuple[int, Region]]:
        """All the machine code, cut at the start of each kernel and function, with each piece's address."""
        starts = {kernel.address for kernel in kernels}
        starts |= {symbol.address for symbol in self._symbols if symbol.is_function and symbol.size}
        ordered = sorted(starts)
        for section in self._elf.code_sections():
            first, end = section.address, section.address + section.size
            inside = ordered[bisect.bisect_right(ordered, first) : bisect.bisect_left(ordered, end)]
            for start, stop in itertools.pairwise([first, *inside, end]):
                yield start, self.data.part(section.offset + start - first, stop - start)

    def retargeted(self, target: TargetId, patches: Mapping[int, bytes]) -> Region:
        """Loaders go by e_flags alone, so the note keeps the name of the chip that the code was built for.

        `patches` holds instructions to write over the code, by address.
        """
        copy = bytearray(self.data.read())
        struct.pack_into("<I", copy, _FLAGS_OFFSET, target.elf_flags(self.version))
        for address, patch in patches.items():
            offset = self._elf.offset_of(address, len(patch))
            copy[offset : offset + len(patch)] = patch
        return Region.of(copy)

    @cached_property
    def _symbols(self) -> list[Symbol]:
        return self._elf.symbols()

    def _needs(self, symbol: str, address: int, largest_workgroup: int) -> KernelNeeds:
        descriptor, row = Descriptor.at(self._elf, address), self.target.row
        wave_size = descriptor.wave_size(row)
        resources1, resources2 = descriptor.resources1, descriptor.resources2
        block = 8 if wave_size == 32 or Feature.CDNA2_INSTS in row.features else 4
        return KernelNeeds(
            name=symbol.removesuffix(".kd"),
            address=address + descriptor.code_distance,
            wave_size=wave_size,
            vgprs=((resources1 & 0x3F) + 1) * block,
            lds_bytes=descriptor.lds_bytes,
            largest_workgroup=largest_workgroup,
            whole_processor=row.generation >= Generation.GFX10_1 and bool(resources1 >> 29 & 1),
            initial_sgprs=(resources2 >> 1 & 0x1F) + (resources2 >> 7 & 0xF).bit_count(),
        )
