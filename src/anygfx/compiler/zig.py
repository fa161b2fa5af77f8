"""The clang and lld inside the `ziglang` package."""

import contextlib
import functools
import importlib.util
import os
from pathlib import Path

from anygfx._support import files
from anygfx._support.errors import CompileError
from anygfx.compiler.tools import run_tool, workspace

_CACHE_VARIABLES = ("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR")


@functools.cache
def zig_executable() -> Path:
    package = importlib.util.find_spec("ziglang")
    if package is None or package.origin is None:
        raise CompileError("AMD targets need the bundled clang: pip install ziglang")
    return Path(package.origin).with_name("zig.exe" if os.name == "nt" else "zig")


@functools.cache
def zig_version() -> str:
    return run_zig("clang", "--version").splitlines()[0] + " in zig " + run_zig("version").strip()


def run_zig(*arguments: str, source: str = "") -> str:
    """Standard output of one of zig's tools, or a CompileError with its diagnostics."""
    # `zig cc` can't work without a cache, which it keeps in the home folder.
    needs_cache = arguments[0] == "cc" and not _has_writable_cache()
    with workspace() if needs_cache else contextlib.nullcontext() as folder:
        environment = dict.fromkeys(_CACHE_VARIABLES, str(folder)) if folder else {}
        result = run_tool([zig_executable(), *arguments], source, environment)
    if result.returncode:
        raise CompileError(
            result.stderr.strip() or f"zig {arguments[0]} ended with status {result.returncode}"
        )
    return result.stdout


def _has_writable_cache() -> bool:
    if os.name == "nt" or os.environ.get("ZIG_GLOBAL_CACHE_DIR"):
        return True
    home = os.environ.get("HOME")
    if not (caches := os.environ.get("XDG_CACHE_HOME") or (home and Path(home, ".cache"))):
        return False
    try:
        Path(caches, "zig").mkdir(parents=True, exist_ok=True)
        with files.scratch_folder(Path(caches, "zig")):
            return True
    except OSError:
        return False
