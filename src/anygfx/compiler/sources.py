"""Joins the defines, HIP's keywords and a source into the one text that every compiler sees."""

import re
from collections.abc import Mapping
from pathlib import Path

Defines = Mapping[str, int | str]

_PRELUDE = Path(__file__).with_name("language.h").read_text(encoding="utf-8")
# The prelude, and the library that users' kernels get, stand in for these headers.
_INCLUDES_PRELUDE = re.compile(
    r"""\s*\#\s*include\s*["<](
        anygfx/language\.h | hip/hip_(runtime|fp16|bf16|bfloat16)\.h | cuda(_runtime|_fp16|_bf16)?\.h
        | (math|float|limits|stdint|stddef)\.h | c(math|float|limits|stdint|stddef)
    )[">]""",
    re.VERBOSE,
)


def lines_of(source: str) -> list[str]:
    """Splits as a C++ compiler does. `str.splitlines` also splits at form feeds and Unicode separators."""
    return re.split(r"\r\n|\r|\n", source.removeprefix("\ufeff"))


def line_marker(number: int, name: str) -> str:
    quotable = name.replace("\\", "/").replace('"', "'").replace("\n", " ")
    return f'#line {number} "{quotable}"'


def define_lines(defines: Defines) -> list[str]:
    return [
        f"#define {key} {int(value) if isinstance(value, bool) else value}" for key, value in defines.items()
    ]


def translation_unit(source: str, name: str, defines: Defines) -> str:
    lines = [*define_lines(defines), line_marker(1, "anygfx/language.h"), _PRELUDE, line_marker(1, name)]
    lines += ["" if _INCLUDES_PRELUDE.match(line) else line for line in lines_of(source)]
    return "\n".join(lines) + "\n"
