"""Joins a source and the kernel headers it includes into one text.

Every compiler then sees the same characters, needs no include path, and the cache key covers them all.
"""

import functools
import re
from collections.abc import Mapping
from pathlib import Path

from anygfx._support.errors import CompileError

Defines = Mapping[str, int | str]

KERNELS = Path(__file__).resolve().parent.parent / "compute" / "kernels"
_PRELUDE = "language.h"
_INCLUDE = re.compile(r'\s*#\s*include\s*["<](?:anygfx/(\w+\.h)|hip/hip_runtime\.h)[">]')


@functools.cache
def kernel_source(name: str) -> str:
    return (KERNELS / name).read_text(encoding="utf-8")


def translation_unit(source: str, name: str, defines: Defines) -> str:
    lines = [
        f"#define {key} {int(value) if isinstance(value, bool) else value}" for key, value in defines.items()
    ]
    included: set[str] = set()

    def include(header: str) -> None:
        if header not in included:
            included.add(header)
            add(kernel_source(header), f"anygfx/{header}")

    def add(text: str, origin: str) -> None:
        quoted = '"' + origin.replace("\\", "/").replace('"', "'").replace("\n", " ") + '"'
        lines.append(f"#line 1 {quoted}")
        for number, line in enumerate(re.split(r"\r\n|\r|\n", text.removeprefix("\ufeff")), start=1):
            if not (match := _INCLUDE.match(line)):
                lines.append(line)
                continue
            header = match[1] or _PRELUDE  # the prelude stands in for HIP's own header
            if not (KERNELS / header).is_file():
                raise CompileError(f"{origin}:{number}: error: there is no header anygfx/{header}")
            include(header)
            lines.append(f"#line {number + 1} {quoted}")

    include(_PRELUDE)
    add(source, name)
    return "\n".join(lines) + "\n"
