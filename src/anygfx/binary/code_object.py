"""Reads an AMD code object: its target, its kernels and what each needs."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from typing import Any

import msgpack

from anygfx.binary.elf import SHARED_OBJECT, Elf
from anygfx.errors import BadBinary
from anygfx.targets import Generation, Target, by_elf_machine

MACHINE_AMDGPU = 224
_OS_ABI_HSA = 64
_NOTE_METADATA = 32
_VERSIONS = range(3, 7)

# Of the 64-byte kernel descriptor: LDS, scratch, the distance to the code, and the code's properties.
_DESCRIPTOR = struct.Struct("<II8xq32xH6x")
_PROPERTY_WAVE32 = 1 << 10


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
        self.elf = Elf(self.data)
        if (self.elf.machine, self.elf.os_abi) != (MACHINE_AMDGPU, _OS_ABI_HSA):
            raise BadBinary("not a code object: this ELF file isn't for an AMD GPU under HSA")
        if self.elf.kind != SHARED_OBJECT:
            raise BadBinary("the code object isn't linked: pass it through `ld.lld -shared`")
        self.version = self.elf.abi_version + 2
        if self.version not in _VERSIONS:
            raise BadBinary(f"code object version {self.version} isn't supported; versions 3 to 6 are")
        self.target = _target_of(self.elf.flags & 0xFF)
        self.symbols = {symbol.name: symbol for symbol in self.elf.symbols() if symbol.defined}
        try:
            kernels = [self._read_kernel(entry) for entry in kernel_metadata(self.elf)]
        except BadBinary:
            raise
        except (ValueError, TypeError, KeyError, AttributeError, msgpack.UnpackException) as error:
            raise BadBinary(f"the code object's metadata is damaged: {error!r}") from error
        self.kernels = {kernel.name: kernel for kernel in kernels}

    def __repr__(self) -> str:
        return f"<CodeObject v{self.version} for {self.target.name}, {len(self.kernels)} kernels>"

    def _read_kernel(self, entry: dict[str, Any]) -> KernelInfo:
        symbol = self.symbols.get(entry[".symbol"])
        if symbol is None:
            raise BadBinary(f"the code object is damaged: the descriptor {entry['.symbol']} is missing")
        descriptor = self.elf.read_at_address(symbol.address, _DESCRIPTOR.size)
        lds_bytes, scratch_bytes, code_distance, properties = _DESCRIPTOR.unpack(descriptor)
        is_wave32 = self.target.generation >= Generation.GFX10_1 and properties & _PROPERTY_WAVE32
        kernarg_bytes = int(entry[".kernarg_segment_size"])
        arguments = tuple(
            KernelArgument(int(argument[".offset"]), int(argument[".size"]), str(argument[".value_kind"]))
            for argument in entry.get(".args", ())
        )
        if any(min(each.offset, each.size) < 0 for each in arguments):
            raise BadBinary(f"the code object is damaged: an argument of {symbol.name} has no place")
        return KernelInfo(
            name=symbol.name.removesuffix(".kd"),
            wave_size=32 if is_wave32 else 64,
            vgprs=int(entry[".vgpr_count"]),
            sgprs=int(entry[".sgpr_count"]),
            lds_bytes=lds_bytes,
            scratch_bytes=scratch_bytes,
            vgpr_spills=int(entry.get(".vgpr_spill_count", 0)),
            sgpr_spills=int(entry.get(".sgpr_spill_count", 0)),
            max_workgroup_size=int(entry[".max_flat_workgroup_size"]),
            kernarg_bytes=max([kernarg_bytes, *(each.offset + each.size for each in arguments)]),
            arguments=arguments,
            uses_dynamic_stack=bool(entry.get(".uses_dynamic_stack", False)),
            descriptor_address=symbol.address,
            code_address=symbol.address + code_distance,
        )


def kernel_metadata(elf: Elf) -> list[dict[str, Any]]:
    # A library linked from assembled kernels has one note for each.
    notes = [note for note in elf.notes() if (note.owner, note.kind) == (b"AMDGPU", _NOTE_METADATA)]
    return [entry for note in notes for entry in msgpack.unpackb(note.content).get("amdhsa.kernels", ())]


def _target_of(elf_machine: int) -> Target:
    target = by_elf_machine(elf_machine)
    if target is None:
        raise BadBinary(f"the code object is for an unknown GPU (processor number {elf_machine:#x})")
    return target
