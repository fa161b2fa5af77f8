"""From header-free source to a code object, through a disk cache."""

from anygfx.compiler.base import Compiler, Defines
from anygfx.compiler.clang import Clang
from anygfx.targets import Target

__all__ = ["Clang", "Compiler", "Defines", "compile_source"]


def compile_source(source: str, target: Target, wave: int | None = None, name: str = "kernel.hip") -> bytes:
    """A code object for an AMD target, with no device needed."""
    return Clang(target, wave or target.wave_sizes[0]).build(source, name)
