"""The clang and lld inside the `ziglang` package."""

import functools
import importlib.util
import os
import subprocess
from pathlib import Path

from anygfx.errors import CompileError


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
    try:
        result = subprocess.run(
            [zig_executable(), *arguments],
            input=source,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
    except OSError as error:
        raise CompileError(f"cannot start {zig_executable()}: {error.strerror}") from error
    if result.returncode:
        raise CompileError(
            result.stderr.strip() or f"zig {arguments[0]} ended with status {result.returncode}"
        )
    return result.stdout
