"""A file's owner, mode and extended attributes, which its port and its copied backup must keep."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
import sys
from pathlib import Path

from anygfx._support.errors import BadValue

_CAPABILITIES, _ACL = "security.capability", "system.posix_acl_access"
_SIGNATURES = ("security.ima", "security.evm")  # they hold only for the original's bytes
_SET_ID = stat.S_ISUID | stat.S_ISGID


def is_privileged(path: Path) -> bool:
    return bool(path.stat().st_mode & _SET_ID) or _CAPABILITIES in _extended(path)


def copy_attributes(source: Path, copy: Path) -> list[str]:
    """Names what couldn't be kept. It refuses where the loss would change what the file may do."""
    wanted, lost = source.stat(), []
    # A change of owner clears the set-id bits and the capabilities, so it comes first.
    if sys.platform != "win32":
        for owner, group in ((-1, wanted.st_gid), (wanted.st_uid, -1)):
            with contextlib.suppress(OSError):
                os.chown(copy, owner, group)
    owned = copy.stat()
    for what, bit, is_kept in (
        ("owner", stat.S_ISUID, owned.st_uid == wanted.st_uid),
        ("group", stat.S_ISGID, owned.st_gid == wanted.st_gid),
    ):
        if not is_kept and wanted.st_mode & bit:
            raise _refusal(source, f"set-id bit and {what}")
        if not is_kept:
            lost.append(what)
    lost += _copy_extended(source, copy)
    copy.chmod(stat.S_IMODE(wanted.st_mode))
    if (copy.stat().st_mode ^ wanted.st_mode) & _SET_ID:
        raise _refusal(source, "set-id bit")
    return lost


def _copy_extended(source: Path, copy: Path) -> list[str]:
    lost: list[str] = []
    if sys.platform == "linux":
        names = _extended(source)
        if _ACL in _extended(copy) and _ACL not in names:  # it came from the folder's default
            os.removexattr(copy, _ACL)
        # An ACL may take away the right to write the others, so it comes last.
        for name in sorted(names, key=lambda name: name == _ACL):
            try:
                if name in _SIGNATURES:
                    lost.append(f"attribute {name}")
                else:
                    os.setxattr(copy, name, os.getxattr(source, name))
            except OSError as error:
                if name in (_CAPABILITIES, _ACL):
                    raise _refusal(source, "ACL" if name == _ACL else "capabilities") from error
                lost.append(f"attribute {name}")
    return lost


def _extended(path: Path) -> list[str]:
    if sys.platform == "linux":
        try:
            return os.listxattr(path)
        except OSError as error:
            if error.errno != errno.ENOTSUP:
                raise
    return []


def _refusal(source: Path, what: str) -> BadValue:
    return BadValue(f"a port of {source} would lose its {what}, so nothing was changed: port it as root")
