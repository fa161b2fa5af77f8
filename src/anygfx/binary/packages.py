"""Debian and RPM packages, read as one stream of members. Their scripts are passed over."""

from __future__ import annotations

import hashlib
import itertools
import os
import re
import stat
import struct
import tarfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple, cast

from anygfx._support import limits
from anygfx._support.errors import BadBinary, Error
from anygfx.binary.payload import Payload
from anygfx.binary.region import Region, round_up

SUFFIXES = (".deb", ".udeb", ".ddeb", ".rpm")

_AR, _RPM = b"!<arch>\n", b"\xed\xab\xee\xdb"
_DEBIAN = _AR + b"debian-binary"
_AR_HEADER = struct.Struct("16s32x10s2s")
_MOST_AR_MEMBERS = 100  # dpkg writes three

_RPM_LEAD_BYTES = 96
_RPM_HEADER = b"\x8e\xad\xe8\x01"
_RPM_INTEGERS = {3: "H", 4: "I", 5: "Q"}
_FILE_SIZES, _FILE_MODES, _FILE_FLAGS, _FILE_DEVICES, _FILE_INODES = 1028, 1030, 1037, 1095, 1096
_FOLDER_INDEXES, _BASE_NAMES, _FOLDER_NAMES, _LONG_FILE_SIZES, _PAYLOAD_DIGEST = 1116, 1117, 1118, 5008, 5092
_GHOST = 1 << 6  # a file that the package owns and doesn't hold

_CPIO, _STRIPPED_CPIO, _CPIO_END = (b"070701", b"070702"), b"07070X", "TRAILER!!!"


class Member(NamedTuple):
    name: str
    kind: Literal["file", "hard link", "symbolic link", "other"]
    size: int = 0
    content: Iterator[bytes] = iter(())
    """It can be read only until the next member is asked for."""
    target: str = ""


def starts_as_package(start: bytes) -> bool:
    return start.startswith((_DEBIAN, _RPM))


def members(package: Path) -> Iterator[Member]:
    """Damage may show only after the last member, so read them all."""
    data = Region.of(package)
    if not starts_as_package(data[: len(_DEBIAN)]):
        raise BadBinary("named as a Debian or RPM package, but cut short, damaged or something else")
    try:
        found = _of_rpm(data) if data[: len(_RPM)] == _RPM else _of_deb(data)
        for count, member in enumerate(found, 1):
            limits.WHEEL_MEMBERS.check(count, "the package")
            yield member
    except Error:
        raise
    except (tarfile.TarError, struct.error, ValueError, LookupError, TypeError, RecursionError) as error:
        raise BadBinary(f"the package is damaged: {error}") from error


def _of_deb(data: Region) -> Iterator[Member]:
    at = len(_AR)
    for _ in range(_MOST_AR_MEMBERS):
        name, size, end = _AR_HEADER.unpack(data.read(at, _AR_HEADER.size))
        if end != b"`\n":
            break
        content = data.part(at + _AR_HEADER.size, int(size))
        if name.startswith(b"data.tar"):
            return _of_tar(Payload(content))
        at = round_up(at + _AR_HEADER.size + len(content), 2)
    raise BadBinary("the package is damaged: it has no data.tar")


def _of_tar(payload: Payload) -> Iterator[Member]:
    archive = tarfile.TarFile(fileobj=cast(IO[bytes], payload))
    while entry := archive.next():
        if entry.issparse() or entry.size < 0:
            raise BadBinary(f"the package is damaged: {entry.name!r:.200} is sparse or has a false size")
        if entry.isreg():
            yield Member(entry.name, "file", entry.size, payload.chunks(entry.size))
        elif entry.islnk() or entry.issym():
            yield Member(entry.name, "hard link" if entry.islnk() else "symbolic link", target=entry.linkname)
        else:
            yield Member(entry.name, "other")
    # `tarfile` takes a damaged or missing header for the end, so the end must be seen to be zeros.
    payload.finish()
    if payload.tell() < archive.offset + tarfile.BLOCKSIZE or payload.zeros_from > archive.offset:
        raise BadBinary("the package is cut short or damaged: its list of files breaks off")


class _RpmHeader:
    def __init__(self, data: Region, at: int) -> None:
        magic, count, size = data.unpack(">4s4xII", at)
        if magic != _RPM_HEADER:
            raise BadBinary("the package is damaged: an RPM header is missing")
        self._index = data.part(at + 16, 16 * count)
        self._values = data.part(at + 16 + 16 * count, size)
        self.end = at + 16 + 16 * count + size

    def __getitem__(self, wanted: int) -> Sequence[Any]:
        """Empty if there is no such tag."""
        for tag, kind, offset, count in struct.iter_unpack(">4I", self._index.read()):
            if tag == wanted:
                limits.WHEEL_MEMBERS.check(count, "the package")
                if kind in _RPM_INTEGERS:
                    return self._values.unpack(f">{count}{_RPM_INTEGERS[kind]}", offset)
                return [os.fsdecode(text) for text in self._values.read(offset).split(b"\0", count)[:count]]
        return ()


class _CpioEntry(NamedTuple):
    name: str
    mode: int
    size: int
    identity: tuple[int, ...]
    links: int


def _of_rpm(data: Region) -> Iterator[Member]:
    signatures = _RpmHeader(data, _RPM_LEAD_BYTES)
    header = _RpmHeader(data, round_up(signatures.end, 8))
    packed = data.part(header.end)
    # Not every kind of compression has a checksum of its own.
    for promised in header[_PAYLOAD_DIGEST][:1]:
        sha256 = hashlib.sha256()
        for chunk in packed.chunks():
            sha256.update(chunk)
        if len(promised) == len(sha256.hexdigest()) and promised != sha256.hexdigest():
            raise BadBinary("the package is cut short or damaged: its checksum is wrong")
    return _of_cpio(Payload(packed), header)


def _of_cpio(payload: Payload, header: _RpmHeader) -> Iterator[Member]:
    """If a file has several hard links, its content comes with the last one."""
    waiting: dict[tuple[int, ...], list[str]] = defaultdict(list)
    listed: list[_CpioEntry] = []
    for count in itertools.count():
        limits.WHEEL_MEMBERS.check(count, "the package")
        payload.seek(round_up(payload.tell(), 4))
        magic = payload.exactly(6)
        if magic == _STRIPPED_CPIO:  # as in packages with a file of 4 GiB, and in all of RPM's format 6
            listed = listed or _listed_in(header)
            entry = listed[_hexadecimal(payload, 1)[0]]
        elif magic in _CPIO:
            inode, mode, _, _, links, _, size, major, minor, _, _, name_bytes, _ = _hexadecimal(payload, 13)
            name = os.fsdecode(payload.exactly(name_bytes).partition(b"\0")[0])
            entry = _CpioEntry(name, mode, size, (major, minor, inode), links)
        else:
            raise BadBinary("the package is damaged: its list of files breaks off")
        if entry.name == _CPIO_END:
            break
        start, others = round_up(payload.tell(), 4), waiting[entry.identity]
        payload.seek(start)
        if stat.S_ISLNK(entry.mode):
            yield Member(entry.name, "symbolic link", target=os.fsdecode(payload.exactly(entry.size)))
        elif not stat.S_ISREG(entry.mode):
            yield Member(entry.name, "other")
        elif len(others) + 1 < entry.links and (magic == _STRIPPED_CPIO or not entry.size):
            others.append(entry.name)
        else:
            yield Member(entry.name, "file", entry.size, payload.chunks(entry.size))
            payload.seek(start + entry.size)
            yield from (Member(name, "hard link", target=entry.name) for name in waiting.pop(entry.identity))
    if name := next(itertools.chain(*waiting.values()), ""):
        raise BadBinary(f"the package is damaged: the content of {name!r:.200} is missing")
    payload.finish()


def _hexadecimal(payload: Payload, count: int) -> list[int]:
    numbers = re.findall(rb"[0-9a-fA-F]{8}", payload.exactly(8 * count))
    if len(numbers) < count:
        raise BadBinary("the package is damaged: its list of files breaks off")
    return [int(number, 16) for number in numbers]


def _listed_in(header: _RpmHeader) -> list[_CpioEntry]:
    folders, sizes = header[_FOLDER_NAMES], header[_LONG_FILE_SIZES] or header[_FILE_SIZES]
    identities = list(zip(header[_FILE_DEVICES], header[_FILE_INODES], strict=True))
    held = zip(identities, header[_FILE_FLAGS], strict=True)
    links = Counter(identity for identity, flags in held if not flags & _GHOST)
    rows = zip(
        header[_FOLDER_INDEXES], header[_BASE_NAMES], header[_FILE_MODES], sizes, identities, strict=True
    )
    return [
        _CpioEntry(f"./{folders[folder]}{name}", mode, size, identity, links[identity])
        for folder, name, mode, size, identity in rows
    ]
