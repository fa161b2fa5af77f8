"""C++ names as people write them, by the demangler in whichever C++ library this machine has."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Callable
from functools import cache

_LIBRARIES = ("libstdc++.so.6", "libc++abi.so.1")


@cache
def _demangler() -> Callable[..., int | None] | None:
    for name in _LIBRARIES:
        with contextlib.suppress(OSError, AttributeError):
            function = ctypes.CDLL(name)["__cxa_demangle"]
            function.restype = ctypes.c_void_p
            return function
    return None


@cache
def demangled(symbol: str) -> str:
    """The symbol itself if it isn't mangled, or can't be read."""
    demangle = _demangler() if symbol.startswith("_Z") else None
    # An old library doesn't know _Float16, but knows the `half` that has the same place in the grammar.
    for spelling in (symbol, symbol.replace("DF16_", "Dh")) if demangle else ():
        if demangle and (text := demangle(spelling.encode(), None, None, None)):
            name = ctypes.string_at(text).decode(errors="replace")
            ctypes.CDLL(None).free(ctypes.c_void_p(text))
            return name
    return symbol
