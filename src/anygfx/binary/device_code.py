"""Someone else's code object: whom it is for, what its kernels need, and a copy under another label.

Unlike `CodeObject` this accepts any target, and reads no more of the file than the question takes.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgpack

from anygfx.binary.code_object import MACHINE_AMDGPU, kernel_metadata
from anygfx.binary.elf import Elf
from anygfx.binary.opcodes import mnemonics_of
from anygfx.binary.region import Region
from anygfx.errors import BadBinary
from anygfx.targets import Feature, Generation, Target
from anygfx.targets.ids import TargetId

HEADER_START = b"\x7fELF\x02\x01\x01\x40"  # 64 bits, little-endian, HSA
RETARGETABLE_VERSIONS = range(3, 7)

_FLAGS_OFFSET = 48
_DESCRIPTOR = "<I12xq24xIIH6x"  # LDS, the distance to the code, RSRC1, RSRC2, the code's properties
_SOPP = 0xBF800000
_ABORT_TRAP = 2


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
    return start[:6] == HEADER_START[:6] and start[18:20] == struct.pack("<H", MACHINE_AMDGPU)


class DeviceCode:
    def __init__(self, data: Region) -> None:
        if not is_code_object(data[:20]):
            raise BadBinary(f"not machine code for an AMD GPU: it starts with {data[:8]!r}")
        self.data = data
        self._elf = Elf(data)
        self.version = self._elf.abi_version + 2
        self.target = TargetId.from_elf_flags(self._elf.flags, self.version)

    def kernels(self) -> list[KernelNeeds]:
        try:
            sizes = {
                entry[".symbol"]: int(entry[".max_flat_workgroup_size"])
                for entry in kernel_metadata(self._elf)
            }
        except BadBinary:
            raise
        except (ValueError, TypeError, KeyError, AttributeError, msgpack.UnpackException) as error:
            raise BadBinary(f"the code object's metadata is damaged: {error!r}") from error
        descriptors = {
            symbol.name: symbol.address
            for symbol in self._elf.symbols()
            if symbol.defined and symbol.name.endswith(".kd")
        }
        return [self._needs(name, address, sizes.get(name, 1024)) for name, address in descriptors.items()]

    def functions(self, kernels: Iterable[KernelNeeds]) -> Iterator[tuple[int, Region]]:
        """All the machine code, cut at the start of each kernel and function, with each piece's address."""
        starts = {kernel.address for kernel in kernels}
        starts |= {symbol.address for symbol in self._elf.symbols() if symbol.is_function and symbol.size}
        for section in self._elf.sections:
            if section.executable:
                end = section.address + section.size
                cuts = sorted({section.address, *(at for at in starts if section.address < at < end)})
                for start, stop in zip(cuts, [*cuts[1:], end], strict=True):
                    yield start, self.data.part(section.offset + start - section.address, stop - start)

    def retargeted(self, target: TargetId, stopped: Iterable[int] = ()) -> Region:
        """Loaders go by e_flags alone, so the note keeps the name of the chip that the code was built for.

        The kernels at the `stopped` addresses will trap at once, rather than run wrongly.
        """
        copy = bytearray(self.data.read())
        struct.pack_into("<I", copy, _FLAGS_OFFSET, target.elf_flags(self.version))
        for address in stopped:
            trap = _sopp(target.row, "s_trap", _ABORT_TRAP) + _sopp(target.row, "s_endpgm", 0)
            offset = self._elf.offset_of(address, len(trap))
            copy[offset : offset + len(trap)] = trap
        return Region.of(copy)

    def _needs(self, symbol: str, address: int, largest_workgroup: int) -> KernelNeeds:
        descriptor = self._elf.read_at_address(address, 64)
        lds_bytes, distance, resources1, resources2, properties = struct.unpack(_DESCRIPTOR, descriptor)
        row = self.target.row
        is_rdna = row.generation >= Generation.GFX10_1
        wave32 = is_rdna and bool(properties >> 10 & 1)
        block = 8 if wave32 or Feature.CDNA2_INSTS in row.features else 4
        return KernelNeeds(
            name=symbol.removesuffix(".kd"),
            address=address + distance,
            wave_size=32 if wave32 else 64,
            vgprs=((resources1 & 0x3F) + 1) * block,
            lds_bytes=lds_bytes,
            largest_workgroup=largest_workgroup,
            whole_processor=is_rdna and bool(resources1 >> 29 & 1),
            initial_sgprs=(resources2 >> 1 & 0x1F) + (resources2 >> 7 & 0xF).bit_count(),
        )


def _sopp(target: Target, mnemonic: str, operand: int) -> bytes:
    number = next(key[1] for key, name in mnemonics_of(target).items() if name == mnemonic)
    return struct.pack("<I", _SOPP | number << 16 | operand)
