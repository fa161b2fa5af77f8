"""Picks the compiler for an AMD target, and the next one when it fails."""

from __future__ import annotations

import os
import warnings

from anygfx._support.errors import AnygfxWarning, BadValue, CompileError
from anygfx.compiler.amd import AmdCompiler
from anygfx.compiler.base import Builder
from anygfx.compiler.clang import Clang
from anygfx.compiler.rocm import Comgr, HipRtc
from anygfx.compiler.sources import Defines
from anygfx.targets import Target

# A compiler falls back to those listed after it.
COMPILERS: dict[str, type[AmdCompiler]] = {kind.name: kind for kind in (HipRtc, Comgr, Clang)}


def compiler_named(given: str | None) -> str:
    """The compiler's name: `given`, else $ANYGFX_COMPILER, else the bundled clang's."""
    name = os.environ.get("ANYGFX_COMPILER") or Clang.name if given is None else given
    if not isinstance(name, str) or name.strip().lower() not in COMPILERS:
        origin = "ANYGFX_COMPILER" if given is None else "compiler"
        raise BadValue(f"{origin} is {name!r}; expected one of {', '.join(COMPILERS)}")
    return name.strip().lower()


class WithFallback(Builder):
    """Tries the compilers in order. Once a later one succeeds where the earlier failed, it takes over."""

    def __init__(self, first: str, target: Target, wave: int, code_object_version: int) -> None:
        kinds = list(COMPILERS.values())[list(COMPILERS).index(first) :]
        self._compilers = [kind(target, wave, code_object_version) for kind in kinds]
        self.name = first

    def build(self, source: str, name: str, defines: Defines | None = None) -> bytes:
        compilers, failures = self._compilers, list[CompileError]()
        for place, compiler in enumerate(compilers):
            try:
                code = compiler.build(source, name, defines)
            except CompileError as error:
                failures.append(error)
                continue
            if failures and self._compilers is compilers:
                self._compilers, self.name = compilers[place:], compiler.name
                reasons = "".join(
                    f"\n{failed.name}: {str(error)[:400]}"
                    for failed, error in zip(compilers, failures, strict=False)
                )
                warnings.warn(
                    f"anygfx falls back to {self.name} from now on.{reasons}", AnygfxWarning, stacklevel=2
                )
            return code
        raise failures[-1]  # all failed, so the source is wrong, and clang's diagnostics say where
