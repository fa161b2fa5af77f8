"""Reads an AMD code object: its target, its kernels and what each needs."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from anygfx._support.errors import BadBinary
from anygfx.binary.elf import MACHINE_AMDGPU, SHARED_OBJECT, Elf
from anygfx.binary.messagepack import fields_in, interpreting, items_in, typed
from anygfx.binary.region import Region
from anygfx.targets import Generation, Target, by_elf_machine

VERSIONS = range(3, 7)
DAMAGED_METADATA = "the code object's metadata is damaged"

_OS_ABI_HSA = 64
_NOTE_METADATA = 32
_DESCRIPTOR = struct.Struct("<II8xq24xIIH6x")
_PROPERTY_WAVE32 = 1 << 10


class Descriptor(NamedTuple):
    """The 64 bytes that tell a GPU how to start a kernel."""

    lds_bytes: int
    scratch_bytes: int
    code_distance: int
    resources1: int
    resources2: int
    properties: int

    @classmethod
    def at(cls, elf: Elf, address: int) -> Descriptor:
        return cls(*_DESCRIPTOR.unpack(elf.read_at_address(address, _DESCRIPTOR.size)))

    def wave_size(self, target: Target) -> int:
        return 32 if target.generation >= Generation.GFX10_1 and self.properties & _PROPERTY_WAVE32 else 64


@dataclass(frozen=True)
class KernelArgument:
    offset: int
    size: int
    kind: str
    """The metadata's `.value_kind`: `by_value`, `global_buffer`, `hidden_block_count_x` and so on."""

    @property
    def hidden(self) -> bool:
        """Whether the runtime fills it in, not the caller."""
        return self.kind.startswith("hidden_")


@dataclass(frozen=True)
class KernelInfo:
    """Wave size, LDS and scratch come from the descriptor, which is what a card obeys."""

    name: str
    wave_size: int
    vgprs: int
    sgprs: int
    lds_bytes: int
    scratch_bytes: int
    vgpr_spills: int
    sgpr_spills: int
    max_workgroup_size: int
    kernarg_bytes: int
    arguments: tuple[KernelArgument, ...]
    uses_dynamic_stack: bool
    descriptor_address: int
    code_address: int


class CodeObject:
    """A linked code object of version 3 to 6. Anything else raises `BadBinary`."""

    def __init__(self, data: bytes) -> None:
        self.data = bytes(data)
        self.elf = Elf(Region.of(self.data))
        if (self.elf.machine, self.elf.os_abi) != (MACHINE_AMDGPU, _OS_ABI_HSA):
            raise BadBinary("not a code object: this ELF file isn't for an AMD GPU under HSA")
        if self.elf.kind != SHARED_OBJECT:
            raise BadBinary("the code object isn't linked: pass it through `ld.lld -shared`")
        self.version = self.elf.abi_version + 2
        if self.version not in VERSIONS:
            raise BadBinary(f"code object version {self.version} isn't supported; versions 3 to 6 are")
        if (target := by_elf_machine(machine := self.elf.flags & 0xFF)) is None:
            raise BadBinary(f"the code object is for an unknown GPU (processor number {machine:#x})")
        self.target = target
        self.symbols = {symbol.name: symbol for symbol in self.elf.symbols() if symbol.defined}
        with interpreting(DAMAGED_METADATA):
            kernels = [self._read_kernel(entry) for entry in kernel_metadata(self.elf)]
        self.kernels = {kernel.name: kernel for kernel in kernels}

    def __repr__(self) -> str:
        return f"<CodeObject v{self.version} for {self.target.name}, {len(self.kernels)} kernels>"

    def _read_kernel(self, entry: dict[str, Any]) -> KernelInfo:
        symbol = self.symbols.get(typed(entry[".symbol"], str))
        if symbol is None:
            raise BadBinary(f"the code object is damaged: the descriptor {entry['.symbol']} is missing")
        descriptor = Descriptor.at(self.elf, symbol.address)
        kernarg_bytes = int(entry[".kernarg_segment_size"])
        arguments = tuple(
            KernelArgument(
                int(argument[".offset"]), int(argument[".size"]), typed(argument[".value_kind"], str)
            )
            for argument in entry.get(".args", ())
        )
        if any(min(argument.offset, argument.size) < 0 for argument in arguments):
            raise BadBinary(f"the code object is damaged: an argument of {symbol.name} has no place")
        return KernelInfo(
            name=symbol.name.removesuffix(".kd"),
            wave_size=descriptor.wave_size(self.target),
            vgprs=int(entry[".vgpr_count"]),
            sgprs=int(entry[".sgpr_count"]),
            lds_bytes=descriptor.lds_bytes,
            scratch_bytes=descriptor.scratch_bytes,
            vgpr_spills=int(entry.get(".vgpr_spill_count", 0)),
            sgpr_spills=int(entry.get(".sgpr_spill_count", 0)),
            max_workgroup_size=int(entry[".max_flat_workgroup_size"]),
            kernarg_bytes=max([kernarg_bytes, *(argument.offset + argument.size for argument in arguments)]),
            arguments=arguments,
            uses_dynamic_stack=bool(entry.get(".uses_dynamic_stack", False)),
            descriptor_address=symbol.address,
            code_address=symbol.address + descriptor.code_distance,
        )


def metadata_notes(elf: Elf) -> Iterator[Region]:
    """A library linked from assembled kernels has one note for each."""
    return (note.content for note in elf.notes() if (note.owner, note.kind) == (b"AMDGPU", _NOTE_METADATA))


def kernel_metadata(elf: Elf) -> Iterator[Any]:
    for note in metadata_notes(elf):
        if kernels := fields_in(note).get("amdhsa.kernels"):
            yield from items_in(kernels)
