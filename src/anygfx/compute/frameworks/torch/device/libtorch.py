"""PyTorch's C++ libraries as Linux has loaded them into this process."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os
import sys
from pathlib import Path

import numpy as np
import torch

from anygfx._support.errors import BadBinary
from anygfx.binary.elf import SECTION_DYNAMIC_SYMBOLS, Elf
from anygfx.binary.region import Region

# The rows of ELF's tables. `Elf.relocations` makes an object of each, which is slow in a library so large.
_SYMBOL = np.dtype([("name", "<u4"), ("rest", "V20")])
_RELOCATION = np.dtype([("address", "<u8"), ("kind", "<u4"), ("symbol", "<u4"), ("addend", "<i8")])


class _DlInfo(ctypes.Structure):
    _fields_ = (
        ("path", ctypes.c_char_p),
        ("base", ctypes.c_size_t),
        ("symbol", ctypes.c_char_p),
        ("address", ctypes.c_size_t),
    )


def address_of(symbol: str) -> int | None:
    """None if PyTorch does not export it, or on another system."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError, ValueError):
            return ctypes.addressof(ctypes.c_byte.in_dll(ctypes.CDLL(torch._C.__file__), symbol))
    return None


def linkage_entries(caller: str, callee: str) -> list[ctypes.c_size_t]:
    """The pointers through which the library that defines `caller` calls `callee`, made writable."""
    address, library = address_of(caller), _DlInfo()
    if not (address and ctypes.CDLL(None).dladdr(ctypes.c_void_p(address), ctypes.byref(library))):
        return []
    try:
        offsets = _relocated(Elf(Region.of(Path(os.fsdecode(library.path))), "library"), callee)
    except (OSError, BadBinary):
        return []
    places = [library.base + offset for offset in offsets]
    if not all(protect(place, mmap.PROT_READ | mmap.PROT_WRITE) for place in places):
        return []
    return [ctypes.c_size_t.from_address(place) for place in places]


def protect(address: int, protection: int) -> bool:
    """Sets the protection of the page that holds `address`. False where the system forbids it."""
    page = ctypes.c_void_p(address - address % mmap.PAGESIZE)
    return not ctypes.CDLL(None).mprotect(page, ctypes.c_size_t(mmap.PAGESIZE), protection)


def _relocated(elf: Elf, symbol: str) -> list[int]:
    """Where the loader writes the symbol's address."""
    if (table := elf.section_of(SECTION_DYNAMIC_SYMBOLS)) is None:
        return []
    names = elf.linked(table)
    name = elf.read(names.offset, names.size).find(f"{symbol}\0".encode())
    if name < 0:
        return []
    indices = np.flatnonzero(np.frombuffer(elf.read(table.offset, table.size), _SYMBOL)["name"] == name)
    addresses: list[int] = []
    for section in elf.relocation_sections():
        rows = np.frombuffer(elf.read(section.offset, section.size), _RELOCATION)
        addresses += rows["address"][np.isin(rows["symbol"], indices)].tolist()
    return addresses
