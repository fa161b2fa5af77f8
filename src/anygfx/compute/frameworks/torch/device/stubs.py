"""Tiny native functions for PyTorch's C++ to call where it can't call Python: without the GIL, or at exit.

Each is given as its address, or as None on a processor or system that does not suit.
"""

from __future__ import annotations

import ctypes
import mmap
import platform
import struct
import sys

from anygfx.compute.frameworks.torch.device.libtorch import protect


def returning(value: int) -> int | None:
    """Returns `value` and 0 in the two result registers."""
    return _load(
        x86_64=struct.pack("<BI3s", 0xB8, value, b"\x31\xd2\xc3"),  # mov eax, value; xor edx, edx; ret
        aarch64=struct.pack("<3I", 0xD2800000 | value << 5, 0xD2800001, 0xD65F03C0),  # mov x0; mov x1; ret
    )


def comparing_with(value: int) -> int | None:
    """Takes a byte, and returns whether it equals `value`."""
    return _load(
        x86_64=struct.pack("<3sB4s", b"\x40\x80\xff", value, b"\x0f\x94\xc0\xc3"),  # cmp dil; sete al; ret
        # uxtb w0; cmp w0, value; cset w0, eq; ret
        aarch64=struct.pack("<4I", 0x53001C00, 0x7100001F | value << 10, 0x1A9F17E0, 0xD65F03C0),
    )


def permanent_page() -> int:
    """PyTorch runs on after Python has freed its objects, so this memory is C's."""
    allocate = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_size_t)(("valloc", ctypes.CDLL(None)))
    return int(allocate(mmap.PAGESIZE))


def _load(**code_by_processor: bytes) -> int | None:
    code = code_by_processor.get(platform.machine())
    if code is None or sys.platform != "linux":
        return None
    page = permanent_page()
    ctypes.memmove(page, code, len(code))
    return page if protect(page, mmap.PROT_READ | mmap.PROT_EXEC) else None
