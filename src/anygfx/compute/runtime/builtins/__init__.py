"""Builds a user's kernel with the math functions and small types that HIP and CUDA would give it.

A source that mentions none of them is compiled without them.
"""

import contextlib
import functools
import re
from pathlib import Path

from anygfx._support.errors import CompileError
from anygfx.compiler.base import Builder
from anygfx.compiler.sources import Defines, define_lines, line_marker
from anygfx.compute.kernels import with_headers
from anygfx.compute.runtime.builtins.declarations import GROUPS, NAMES, NAMESPACE
from anygfx.compute.runtime.builtins.scanning import code_of, own_names


def build_with_builtins(compiler: Builder, source: str, name: str, defines: Defines) -> bytes:
    # The user's macros come after the library, whose own names they would replace.
    macros = define_lines(defines)
    program = "\n".join([*macros, with_headers(source, name)])
    library = _library_for(code_of("\n".join([*macros, source])))
    try:
        return compiler.build(library + program, name)
    except CompileError:
        # A macro may hide that the source declares one of the library's names.
        if library:
            with contextlib.suppress(CompileError):
                return compiler.build(program, name)
        raise


def _library_for(code: str) -> str:
    offered = NAMES - own_names(code)
    if offered.isdisjoint(re.findall(r"\w+", code)):
        return ""
    lines = [_headers(), line_marker(1, "anygfx/builtins")]
    for group in GROUPS:
        lines.append(f"#if {' && '.join(f'!defined({macro})' for macro in group.built_into) or 1}")
        lines += [declaration for name, declaration in group.declarations.items() if name in offered]
        lines.append("#endif")
    in_std = offered.intersection(re.findall(r"\bstd\s*::\s*(\w+)", code))
    lines += [f"namespace std {{ using ::{name}; }}" for name in sorted(in_std)]
    return "\n".join([*lines, ""])


@functools.cache
def _headers() -> str:
    paths = sorted(Path(__file__).parent.glob("*.h"))
    text = with_headers("\n".join(path.read_text(encoding="utf-8") for path in paths), "anygfx/builtins")
    return f"#define anygfx {NAMESPACE}\n{text}\n#undef anygfx"
