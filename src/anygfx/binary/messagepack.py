"""MessagePack that anyone may have written, read a piece at a time.

One of Tensile's indexes is over 100 MB, and six times that as objects. A hostile one is seventy times.
msgpack does the decoding, but it limits only the length of one list, so the total is counted here.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sized
from typing import Any, TypeVar

import msgpack

from anygfx._support import limits
from anygfx._support.collector import collector_paused
from anygfx._support.errors import BadBinary, Error
from anygfx.binary.region import Region, RegionFile

T = TypeVar("T")

_READ_BYTES = 1 << 20
_MISSHAPEN = (ValueError, TypeError, LookupError, AttributeError, OverflowError, msgpack.UnpackException)


@contextlib.contextmanager
def interpreting(complaint: str) -> Iterator[None]:
    """Reports a misshapen document as BadBinary. Values that leave the block must pass through `typed`."""
    try:
        yield
    except Error:
        raise
    except msgpack.StackError:
        raise limits.MESSAGEPACK_DEPTH.refusal("the nesting of its MessagePack") from None
    except _MISSHAPEN as error:
        if "exceeds max_" in str(error):  # msgpack's words for a list or map that is too long
            raise limits.MESSAGEPACK_VALUES.refusal("a table") from None
        raise BadBinary(f"{complaint}: {error!r:.100}") from error


def typed(value: Any, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise TypeError(f"{type(value).__name__} in place of {kind.__name__}")
    return value


def value_in(data: Region) -> Any:
    return _Reader(data).value()


def items_in(data: Region) -> Iterator[Any]:
    """The values of a list."""
    reader = _Reader(data)
    for _ in range(reader.unpacker.read_array_header()):
        yield reader.value()


def fields_in(data: Region) -> dict[Any, Region]:
    """Where each value of a map lies."""
    reader, fields = _Reader(data), {}
    count = reader.unpacker.read_map_header()
    limits.MESSAGEPACK_VALUES.check(count, "a table")
    for _ in range(count):
        key, start = reader.value(), reader.unpacker.tell()
        reader.unpacker.skip()
        fields[key] = data.part(start, reader.unpacker.tell() - start)
    return fields


class _Reader:
    def __init__(self, data: Region) -> None:
        read_size = min(len(data) + 1, _READ_BYTES)
        # A list is allocated as soon as its length is read, so first prove every length true.
        msgpack.Unpacker(RegionFile(data), read_size=read_size).skip()
        self._room = limits.MESSAGEPACK_VALUES.most
        self.unpacker = msgpack.Unpacker(
            RegionFile(data),
            read_size=read_size,
            strict_map_key=False,
            max_array_len=self._room,
            max_map_len=self._room,
            list_hook=self._counted,
            object_hook=self._counted,
        )

    def value(self) -> Any:
        self._room = limits.MESSAGEPACK_VALUES.most
        with collector_paused():
            return self.unpacker.unpack()

    def _counted(self, collection: Sized) -> Sized:
        self._room -= 1 + len(collection)
        if self._room < 0:
            raise limits.MESSAGEPACK_VALUES.refusal("a table")
        return collection
