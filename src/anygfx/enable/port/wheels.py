"""Wheels and other zip files: unpacking what may hold GPU code, and packing a ported copy."""

from __future__ import annotations

import base64
import contextlib
import csv
import errno
import hashlib
import io
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path, PureWindowsPath
from typing import BinaryIO

from anygfx._support import limits
from anygfx._support.errors import BadBinary, Error
from anygfx.binary import compression
from anygfx.binary.region import CHUNK_BYTES, Region
from anygfx.enable.knowledge import is_named_only
from anygfx.enable.port.disk import require_room
from anygfx.enable.port.recognition import SNIFFED_BYTES, may_hold_code
from anygfx.enable.port.rocblas import is_member_name

_RECORD = re.compile(r"[^/]+\.dist-info/RECORD")
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OverflowError)
_ZIP64_END = b"PK\x06\x06"
_END_BYTES = 1 << 17  # the closing records, and the longest comment
_SIGNATURES = re.compile(r"[^/]+\.dist-info/RECORD\.(jws|p7s)")


def is_zip(path: Path) -> bool:
    return Region.of(path)[:4] in (b"PK\x03\x04", b"PK\x05\x06") or path.suffix in (".whl", ".zip")


def unpack(wheel: Path, folder: Path) -> None:
    """Members that matter only by their names become empty files; those that don't matter are left out."""
    with _opened(wheel) as archive:
        members = [member for member in archive.infolist() if not member.filename.endswith("/")]
        # Members may overlap, so each can look modest while the sum is not.
        compression.refuse_bomb(wheel.stat().st_size, sum(member.file_size for member in members))
        named = [member for member in members if is_named_only(member.filename)]
        wanted = [
            member for member in members if not is_named_only(member.filename) and _matters(archive, member)
        ]
        require_room(folder, sum(member.file_size for member in wanted))
        for member in named + wanted:
            (folder / member.filename).parent.mkdir(parents=True, exist_ok=True)
            (folder / member.filename).touch()
        for member in wanted:
            with archive.open(member) as source, open(folder / member.filename, "wb") as copy:
                shutil.copyfileobj(source, copy, CHUNK_BYTES)


def repack(wheel: Path, changed: Mapping[str, Path], file: BinaryIO) -> None:
    """Members keep their order, dates and modes, so the same input always gives the same wheel."""
    with _opened(wheel) as archive, zipfile.ZipFile(file, "w") as ported:
        members = {member.filename: member for member in archive.infolist()}
        record = next((name for name in members if _RECORD.fullmatch(name)), None)
        some = next(iter(members.values()))
        added = [name for name in changed if name not in members]
        in_dist_info = [name for name in members if ".dist-info/" in name]
        for name in [*(name for name in members if name not in in_dist_info), *added, *in_dist_info]:
            if _SIGNATURES.fullmatch(name):
                continue  # it signed the old RECORD
            old = members.get(name)
            new = zipfile.ZipInfo(name, (old or some).date_time)
            new.create_system = old.create_system if old else 3
            new.external_attr = old.external_attr if old else 0o100644 << 16
            new.compress_type = old.compress_type if old else zipfile.ZIP_DEFLATED
            if name == record:
                ported.writestr(new, updated_record(archive.read(name), changed))
                continue
            new.file_size = changed[name].stat().st_size if name in changed else members[name].file_size
            with (
                open(changed[name], "rb") if name in changed else archive.open(name) as source,
                ported.open(new, "w") as copy,
            ):
                shutil.copyfileobj(source, copy, CHUNK_BYTES)


def recorded_names(record: bytes) -> list[str]:
    return [row[0] for row in _rows(record)]


def updated_record(record: bytes, changed: Mapping[str, Path]) -> bytes:
    rows = {row[0]: row for row in _rows(record)}
    for name, path in changed.items():
        with open(path, "rb") as file:
            digest = base64.urlsafe_b64encode(hashlib.file_digest(file, "sha256").digest()).rstrip(b"=")
        rows[name] = [name, f"sha256={digest.decode()}", str(path.stat().st_size)]
    text = io.StringIO()
    csv.writer(text, lineterminator="\r\n" if b"\r\n" in record else "\n").writerows(rows.values())
    return text.getvalue().encode(errors="surrogateescape")


def _rows(record: bytes) -> list[list[str]]:
    try:
        lines = io.StringIO(record.decode(errors="surrogateescape"), newline="")
        return [row for row in csv.reader(lines) if row]
    except csv.Error as error:
        raise BadBinary(f"the package's RECORD is damaged: {error}") from error


def _matters(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bool:
    name = member.filename.rpartition("/")[2]
    with archive.open(member) as content:
        return is_member_name(name) or may_hold_code(name, content.read(SNIFFED_BYTES))


def _check_member(member: zipfile.ZipInfo) -> None:
    name = member.filename
    path = PureWindowsPath(name)  # which splits at both kinds of slash
    if path.anchor or ".." in path.parts or not (path.parts or name.endswith("/")):
        raise BadBinary(f"the member {name!r:.200} would land outside the folder that it is unpacked in")
    # `zipfile` puts no bound on what the other methods unpack to.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise BadBinary("a kind of compression that anygfx doesn't open: unpack it, and give the folder")
    limits.WHEEL_DEPTH.check(len(path.parts), "a member's path")
    compression.refuse_bomb(member.compress_size, member.file_size)


def _claimed_members(wheel: Path) -> int:
    """`zipfile` tells only when it has read every name. Past 65,535 there is a Zip64 record."""
    end = Region.of(wheel)[-_END_BYTES:]
    at = end.rfind(_ZIP64_END)
    return int.from_bytes(end[at + 32 : at + 40], "little") if at >= 0 else 0


@contextlib.contextmanager
def _opened(wheel: Path) -> Iterator[zipfile.ZipFile]:
    limits.WHEEL_MEMBERS.check(_claimed_members(wheel), "the archive")
    try:
        with zipfile.ZipFile(wheel) as archive:
            limits.WHEEL_MEMBERS.check(len(archive.filelist), "the archive")
            for member in archive.filelist:
                _check_member(member)
            yield archive
    except Error:
        raise
    except (OSError, *_DAMAGE) as error:
        if isinstance(error, OSError) and error.errno != errno.EINVAL:  # which a false offset gives
            raise
        raise BadBinary(f"the archive is cut short or damaged: {error}") from error
