"""The kernels' HIP C++, in folders by layer. A file includes only its own layer and those below it.

Headers are pasted into the source, so a compiler needs no include path and the cache key covers them.
"""

import functools
import re
from pathlib import Path

from anygfx._support.errors import CompileError
from anygfx.compiler.sources import line_marker, lines_of

LAYERS = ("platform", "thread", "wave", "block", "device")
_FOLDER = Path(__file__).parent
# The layer is optional, as in "anygfx/block.h". The compiler supplies language.h itself.
_INCLUDE = re.compile(r'\s*#\s*include\s*["<]anygfx/(?!language\.h)((?:\w+/)?\w+\.h)[">]')


@functools.cache
def kernel_source(name: str) -> str:
    """The kernel in device/`name`, with its headers."""
    return with_headers(kernel_text(name), f"anygfx/device/{name}")


@functools.cache
def kernel_text(name: str) -> str:
    """The kernel in device/`name`, as it is written."""
    return (_FOLDER / "device" / name).read_text(encoding="utf-8")


def with_headers(source: str, name: str) -> str:
    """Replaces each include of an anygfx header by its text. Diagnostics keep their file and line."""
    lines: list[str] = []
    included: set[str] = set()

    def add(text: str, origin: str) -> None:
        lines.append(line_marker(1, origin))
        for number, line in enumerate(lines_of(text), start=1):
            if not (match := _INCLUDE.match(line)):
                lines.append(line)
                continue
            if match[1] not in _headers():
                raise CompileError(f"{origin}:{number}: error: there is no header anygfx/{match[1]}")
            header, content = _headers()[match[1]]
            if header not in included:
                included.add(header)
                add(content, header)
            lines.append(line_marker(number + 1, origin))

    add(source, name)
    return "\n".join(lines)


@functools.cache
def _headers() -> dict[str, tuple[str, str]]:
    """Each header's full name and text, by its name with and without the layer."""
    return {
        name: (f"anygfx/{layer}/{path.name}", path.read_text(encoding="utf-8"))
        for layer in LAYERS
        for path in (_FOLDER / layer).glob("*.h")
        for name in (path.name, f"{layer}/{path.name}")
    }
