"""Keeps Python out of the device guard, which PyTorch asks for the current device and stream.

The guard that PyTorch offers to Python devices calls Python from C++ functions that may not throw. So Ctrl-C
during training, or an exception in an autograd hook, aborts the process. All those calls have the same
answer, device 0 and stream 0, so the guard's table of virtual methods gets a function that only returns that.
"""

from __future__ import annotations

import ctypes

import torch

from anygfx.compute.frameworks.torch.device import internals, libtorch, stubs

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


def answer_without_python() -> None:
    """Leaves the guard as it is on a system or release that is not known to suit."""
    device_type, registry = int(internals.DeviceType.PrivateUse1), libtorch.address_of(_REGISTRY)
    if not registry or torch.__version__ >= f"{_FIRST_UNCHECKED_RELEASE}.dev0":
        return
    if function := stubs.returning(device_type):  # a DeviceType, a Device and a Stream all read it as ours
        guard = ctypes.cast(registry, ctypes.POINTER(ctypes.c_void_p))[device_type]
        _replace_methods(ctypes.c_size_t.from_address(guard), function)


def _replace_methods(table_pointer: ctypes.c_size_t, function: int) -> None:
    """PyTorch's table is read-only, so the guard gets a copy."""
    header_bytes = _HEADER_WORDS * ctypes.sizeof(ctypes.c_size_t)
    table = (ctypes.c_size_t * _TABLE_WORDS).from_address(stubs.permanent_page())
    ctypes.memmove(table, table_pointer.value - header_bytes, ctypes.sizeof(table))
    for place, is_replaced in enumerate(METHODS.values(), _HEADER_WORDS):
        if is_replaced:
            table[place] = function
    table_pointer.value = ctypes.addressof(table) + header_bytes
