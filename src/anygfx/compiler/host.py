"""Builds small C libraries that include no system header, for this process to load."""

from __future__ import annotations

import importlib.util
import platform
from collections.abc import Sequence
from pathlib import Path

from anygfx._support.errors import CompileError
from anygfx.compiler.cache import DiskCache
from anygfx.compiler.tools import run_tool, workspace
from anygfx.compiler.zig import run_zig

_FLAGS = (
    "-std=gnu11",
    "-O2",
    "-fPIC",
    "-ffreestanding",
    "-nostdinc",
    "-fvisibility=hidden",
    "-fno-stack-protector",
    "-fno-strict-aliasing",
)


def library_path(sources: Sequence[Path], headers: Path) -> Path:
    inputs = [path.read_bytes() for path in (*sources, *sorted(headers.glob("*.h")))]
    key: list[str | bytes] = ["host library", platform.machine(), *_FLAGS, *inputs]
    return DiskCache().file(key, lambda: _build(sources, headers), ".so")


def _build(sources: Sequence[Path], headers: Path) -> bytes:
    unit = "".join(f'#include "{source.name}"\n' for source in sources)
    options = (*_FLAGS, f"-I{sources[0].parent}", f"-I{headers}", "-x", "c", "-")
    with workspace() as folder:
        relocatable, library = str(folder / "library.o"), folder / "library.so"
        if importlib.util.find_spec("ziglang"):
            target = f"--target={platform.machine()}-linux-gnu"
            run_zig("clang", target, *options, "-c", "-o", relocatable, source=unit)
            run_zig("ld.lld", "-shared", relocatable, "-o", str(library))
        else:  # the CUDA backend works without it
            done = run_tool(["cc", *options, "-shared", "-nostdlib", "-o", str(library)], unit, {})
            if done.returncode:
                raise CompileError(done.stderr.strip())
        return library.read_bytes()
