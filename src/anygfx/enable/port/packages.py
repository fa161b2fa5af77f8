"""Unpacks a Debian or RPM package for `check`. No symbolic link is made, so none can lead outside."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path, PurePosixPath, PureWindowsPath

from anygfx._support import limits
from anygfx._support.errors import BadBinary, BadValue
from anygfx.binary import compression, packages
from anygfx.binary.region import Region
from anygfx.enable.knowledge import is_named_only
from anygfx.enable.port.disk import require_room
from anygfx.enable.port.recognition import SNIFFED_BYTES
from anygfx.enable.port.rocblas import is_member_name

HOW_TO_PORT = (
    "anygfx checks a package but doesn't rewrite one. Port the build tree before it is packaged, or unpack "
    "the package (`dpkg-deb -R`, or `rpm2cpio` and `cpio`) or install it, and port those files."
)

_MOST_LINKS = 40  # in one path, as Linux has it


def is_package(path: Path) -> bool:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    start = Region.of(path)[:SNIFFED_BYTES]
    return path.name.endswith(packages.SUFFIXES) or packages.starts_as_package(start)


def refuse_to_port(paths: Iterable[Path]) -> None:
    """Unpacking may take minutes, so this comes first."""
    if package := next(filter(is_package, paths), None):
        raise BadValue(f"{package}: {HOW_TO_PORT}")


def unpack(package: Path, folder: Path) -> None:
    """Members that matter only by their names become empty files."""
    symbolic: dict[PurePosixPath, str] = {}
    links: list[tuple[PurePosixPath, PurePosixPath | None]] = []
    try:
        for member in packages.members(package):
            name = _inside(member.name)
            if member.kind == "other":
                continue
            if member.kind == "symbolic link":
                symbolic[name] = member.target
            if is_named_only(str(name)):
                _free_place(folder, name).touch()
            elif member.kind == "hard link":
                links.append((name, _inside(member.target)))
            elif member.kind == "file":
                require_room(folder, member.size)
                with open(_free_place(folder, name), "wb") as file:
                    file.writelines(member.content)
        # Kernel files are loaded by their names. Any other link's file is checked under its own name.
        loaded = [name for name in symbolic if is_member_name(name.name) or name.suffix == ".kpack"]
        links += [(name, _resolved(name, symbolic)) for name in loaded]
        _link(links, folder, package.stat().st_size)
    except (FileExistsError, NotADirectoryError, IsADirectoryError) as error:
        raise BadBinary("the package is damaged: a name in it is both a file and a folder") from error


def _inside(name: str) -> PurePosixPath:
    path = PurePosixPath(name)
    # systemd's unit files have backslashes in their names, which only Windows takes for separators.
    parts = PureWindowsPath(name).parts
    if (
        path.is_absolute()
        or ".." in parts
        or "\0" in name
        or any(Path(part).anchor for part in (name, *path.parts))
    ):
        raise BadBinary(f"the member {name!r:.200} would land outside the folder that it is unpacked in")
    limits.WHEEL_DEPTH.check(len(parts), "a member's path")
    return path


def _free_place(folder: Path, name: PurePosixPath) -> Path:
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).unlink(missing_ok=True)
    return folder / name


def _resolved(link: PurePosixPath, symbolic: dict[PurePosixPath, str]) -> PurePosixPath | None:
    """Where a link leads once the package is installed. None for a loop."""
    place, pending, followed = PurePosixPath(), list(reversed(link.parts)), 0
    while pending and followed <= _MOST_LINKS:
        part = pending.pop()
        if part.startswith("/"):
            place = PurePosixPath()
        elif part == "..":
            place = place.parent
        elif place / part in symbolic:
            target = PurePosixPath(symbolic[place / part]).parts
            limits.WHEEL_DEPTH.check(len(target), "a link's path")
            pending += reversed(target)
            followed += 1
        else:
            place /= part
    return None if pending else _inside(str(place))


def _link(links: list[tuple[PurePosixPath, PurePosixPath | None]], folder: Path, packed_bytes: int) -> None:
    """A link into another package leads nowhere here, and is left out."""
    total = 0
    for name, target in links:
        if target and target != name and (folder / target).is_file():
            total += (folder / target).stat().st_size
            compression.refuse_bomb(packed_bytes, total)  # each name is read as a file of its own
            os.link(folder / target, _free_place(folder, name))
