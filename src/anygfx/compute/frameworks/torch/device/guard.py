"""Keeps Python out of the device guard, which PyTorch asks for the current device and stream.

The guard that PyTorch offers to Python devices calls Python from C++ functions that may not throw. So Ctrl-C
during training, or an exception in an autograd hook, aborts the process. All those calls have the same
answer, device 0 and stream 0, so the guard's table of virtual methods gets a function that only returns that.
"""

from __future__ import annotations

import ctypes
import mmap
import platform
import struct

import torch

from anygfx.compute.frameworks.torch.device import internals
from anygfx.compute.frameworks.torch.device.libc10 import find_libc10

# The first virtual methods of c10::impl::DeviceGuardImplInterface, in order, and whether each is replaced.
METHODS = {
    "type": True,
    "exchangeDevice": True,
    "getDevice": True,
    "setDevice": False,
    "uncheckedSetDevice": False,
    "getStream": True,
    "getDefaultStream": True,
    "getStreamFromGlobalPool": True,
    "getNewStream": True,
    "exchangeStream": True,
}
_FIRST_UNCHECKED_RELEASE = "2.15"  # whose methods may lie in another order
_REGISTRY = "_ZN3c104impl26device_guard_impl_registryE"  # an array of guards, by device type
_HEADER_WORDS, _TABLE_WORDS = 2, 32  # the type's description lies before the methods, which number about 26


def _constant_function(value: int) -> bytes | None:
    """Returns `value` and 0 in two registers. A DeviceType, a Device and a Stream all read those as ours."""
    return {
        "x86_64": struct.pack("<BI2sB", 0xB8, value, b"\x31\xd2", 0xC3),  # mov eax, value; xor edx, edx; ret
        "aarch64": struct.pack("<3I", 0xD2800000 | value << 5, 0xD2800001, 0xD65F03C0),  # mov x0; mov x1; ret
    }.get(platform.machine())


def answer_without_python() -> None:
    """Leaves the guard as it is on a system or release that is not known to suit."""
    device_type, library = int(internals.DEVICE_TYPE), find_libc10()
    code, registry = _constant_function(device_type), library and library.address_of(_REGISTRY)
    if not (code and registry) or torch.__version__ >= f"{_FIRST_UNCHECKED_RELEASE}.dev0":
        return
    if function := _executable(code):
        guard = ctypes.cast(registry, ctypes.POINTER(ctypes.c_void_p))[device_type]
        _replace_methods(ctypes.c_size_t.from_address(guard), function)


def _replace_methods(table_pointer: ctypes.c_size_t, function: int) -> None:
    """PyTorch's table is read-only, so the guard gets a copy."""
    header_bytes = _HEADER_WORDS * ctypes.sizeof(ctypes.c_size_t)
    table = (ctypes.c_size_t * _TABLE_WORDS).from_address(_permanent_page())
    ctypes.memmove(table, table_pointer.value - header_bytes, ctypes.sizeof(table))
    for place, is_replaced in enumerate(METHODS.values(), _HEADER_WORDS):
        if is_replaced:
            table[place] = function
    table_pointer.value = ctypes.addressof(table) + header_bytes


def _executable(code: bytes) -> int | None:
    """None where the system forbids it."""
    page = _permanent_page()
    ctypes.memmove(page, code, len(code))
    protection = mmap.PROT_READ | mmap.PROT_EXEC
    return None if ctypes.CDLL(None).mprotect(ctypes.c_void_p(page), mmap.PAGESIZE, protection) else page


def _permanent_page() -> int:
    """PyTorch uses its guard after Python has freed its objects, so this memory is C's."""
    allocate = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_size_t)(("valloc", ctypes.CDLL(None)))
    return int(allocate(mmap.PAGESIZE))
