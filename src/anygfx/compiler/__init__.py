"""From header-free source to a code object, through a disk cache."""

from anygfx.compiler.clang import Clang

__all__ = ["Clang"]
