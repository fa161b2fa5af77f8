"""Links the shim into a Windows file, between the file's own code and the functions that it imports.

The file's table of imports stays as it is, and gains entries that fill the shim's slots. Each instruction
that went through a hooked function's slot now goes to the shim, as a linker relaxes a call.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from anygfx.binary import shim
from anygfx.binary.region import CHUNK_BYTES, Region
from anygfx.binary.shim import Shim

TARGET = "x86_64-pc-windows-elf"
CODE_SECTION, SLOTS_SECTION = ".anytext", ".anygot"
SLOTS_SECTION_BYTES = shim.CODE_DISTANCE - shim.SLOTS_BYTES
DESCRIPTOR = struct.Struct("<I8xII")  # the addresses of a list of names, the library's name and the slots

# Every Windows has this C library.
_C_LIBRARY, _C_FUNCTIONS = "msvcrt.dll", {"malloc": "malloc", "free": "free", "access": "_access"}
# call [rip+d], jmp [rip+d] and mov r64, [rip+d]
_THROUGH_A_SLOT = re.compile(
    rb"(?=(\xff[\x15\x25]|[\x48\x4c]\x8b[\x05\x0d\x15\x1d\x25\x2d\x35\x3d])(....))", re.S
)
_LONGEST_INSTRUCTION = 7


class Import(NamedTuple):
    library: str
    slot: int
    is_delayed: bool


class Use(NamedTuple):
    """An instruction that reads an imported function's slot."""

    function: str
    offset: int
    address: int
    opcode: bytes

    def redirected(self, target: int) -> bytes:
        """An instruction of the same length that goes straight to `target`."""
        distance = target - (self.address + len(self.opcode) + 4)
        if self.opcode == b"\xff\x15":
            return b"\x67\xe8" + struct.pack("<i", distance)
        if self.opcode == b"\xff\x25":
            return b"\xe9" + struct.pack("<i", distance + 1) + b"\x90"
        return self.opcode.replace(b"\x8b", b"\x8d") + struct.pack("<i", distance)  # lea in place of mov


def uses_in(code: Region, address: int, imports: Mapping[str, Import]) -> Iterator[Use]:
    functions = {entry.slot: name for name, entry in imports.items()}
    for start in range(0, len(code), CHUNK_BYTES):
        for match in _THROUGH_A_SLOT.finditer(code[start : start + CHUNK_BYTES + _LONGEST_INSTRUCTION]):
            slot = address + start + match.end(2) + int.from_bytes(match[2], "little", signed=True)
            if slot in functions and match.start() < CHUNK_BYTES:
                at = start + match.start()
                yield Use(functions[slot], code.start + at, address + at, match[1])


def slots_section(
    code: Shim, imports: Mapping[str, Import], descriptors: Iterable[bytes], address: int
) -> tuple[bytes, int, int]:
    """The section, which will be at `address`, and the address and size of the new table of imports in it."""
    wanted = {name: (imports[name].library, name) for name in code.hooks if name in imports}
    if hip := next((library for library, name in wanted.values() if name.startswith("hipGet")), None):
        wanted["hipGetDevice"] = hip, "hipGetDevice"
    wanted |= {name: (_C_LIBRARY, spelling) for name, spelling in _C_FUNCTIONS.items()}
    content, table = bytearray(shim.SLOTS_BYTES), list(descriptors)

    def placed(piece: bytes) -> int:
        start = address + len(content)
        content.extend(piece + bytes(-len(piece) % 8))
        return start

    for name, (library, spelling) in wanted.items():
        entry = struct.pack("<Q", placed(b"\0\0" + spelling.encode() + b"\0"))
        content[code.slots[name] : code.slots[name] + 8] = entry  # the loader skips a slot that is zero
        names, library_name = placed(entry + bytes(8)), placed(library.encode("latin-1") + b"\0")
        table.append(DESCRIPTOR.pack(names, library_name, address + code.slots[name]))
    directory = b"".join(table) + bytes(DESCRIPTOR.size)
    start = placed(directory)
    return bytes(content), start, len(directory)
