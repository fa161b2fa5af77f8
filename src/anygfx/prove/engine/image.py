"""Lays a code object out as a loader does."""

from __future__ import annotations

from anygfx._support.errors import LoadError
from anygfx.binary.elf import Elf

_LARGEST_IMAGE = 1 << 32
_RELATIVE = 13
# By relocation type: which bits of the address are stored, as the lowest and their number.
_STORED_BITS = {1: (0, 32), 2: (32, 32), 3: (0, 64), 6: (0, 32), _RELATIVE: (0, 64)}


def image_size(elf: Elf) -> int:
    size = max((segment.address + segment.memory_size for segment in elf.loaded_segments), default=0)
    if size > _LARGEST_IMAGE:
        raise LoadError(f"the code object asks for {size} bytes of memory; it may be damaged")
    return size


def read_only_size(elf: Elf) -> int:
    """Linkers put constants and code first, then what kernels may write."""
    writable = (segment.address for segment in elf.loaded_segments if segment.writable)
    return min(writable, default=image_size(elf))


def lay_out(elf: Elf, base: int, image: memoryview) -> None:
    """Fill `image`, which is zeroed and will be at GPU address `base`."""
    for segment in elf.loaded_segments:
        image[segment.address : segment.address + segment.file_size] = elf.read(
            segment.offset, segment.file_size
        )
    for address, kind, symbol, addend in elf.relocations():
        if kind not in _STORED_BITS:
            raise LoadError(f"the code object has a relocation of type {kind}, which loaders don't apply")
        if kind != _RELATIVE and not symbol.defined:
            raise LoadError(f"the code object needs {symbol.name}, which it doesn't define")
        low, bits = _STORED_BITS[kind]
        if address + bits // 8 > len(image):
            raise LoadError("the code object is damaged: a relocation lies outside it")
        value = base + addend + (0 if kind == _RELATIVE else symbol.address)
        image[address : address + bits // 8] = (value >> low & (1 << bits) - 1).to_bytes(bits // 8, "little")
