"""Loads C that calls CPython's stable ABI, and lays out the data that it reads."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
import sysconfig
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from anygfx._support.errors import AnygfxWarning, Error
from anygfx.compiler.host import library_path

FOLDER = Path(__file__).parent
_VARIABLE = "ANYGFX_PURE_PYTHON"


def load(*sources: Path) -> ctypes.PyDLL | None:
    """None where Python must do the work."""
    if sys.platform != "linux" or sysconfig.get_config_var("Py_GIL_DISABLED"):
        return None
    if os.environ.get(_VARIABLE, "0") not in ("", "0"):
        return None
    try:
        return ctypes.PyDLL(str(library_path(sources, FOLDER)))
    except (Error, OSError) as error:
        warnings.warn(
            f"each call will cost the host more time, since anygfx can't use its C for that: {error}. "
            f"{_VARIABLE}=1 accepts that.",
            AnygfxWarning,
            stacklevel=1,
        )
        return None


def call(library: ctypes.PyDLL, name: str, *arguments: object) -> Any:
    """Calls a function that takes and returns Python objects."""
    function = library[name]
    function.restype = ctypes.py_object
    return function(*map(ctypes.py_object, arguments))


def pinned(structure: ctypes.Structure) -> tuple[int, object]:
    """A structure's address, together with what keeps it and all that it points to alive."""
    return ctypes.addressof(structure), structure


@functools.cache
def span_type(item: Any) -> Any:
    """python.h's SPAN."""

    class Span(ctypes.Structure):
        _fields_ = (("items", ctypes.POINTER(item)), ("count", ctypes.c_size_t))

    return Span


def span(item: Any, items: Iterable[Any]) -> Any:
    listed = list(items)
    return span_type(item)((item * len(listed))(*listed), len(listed)) if listed else span_type(item)()


def byte_span(data: bytes) -> Any:
    return span_type(ctypes.c_char)(ctypes.create_string_buffer(data, len(data)), len(data))
