"""The interface that every compiler has."""

from abc import ABC, abstractmethod

from anygfx.compiler.cache import DiskCache
from anygfx.compiler.sources import Defines, translation_unit


class Builder(ABC):
    name: str

    @abstractmethod
    def build(self, source: str, name: str, defines: Defines | None = None) -> bytes:
        """The code object for `source`, which diagnostics call `name`."""


class Compiler(Builder):
    """A compiler, set up for one GPU and one wave size. What it builds is cached."""

    suffix: str
    options: tuple[str, ...]  # these name the GPU, and are part of the cache key
    platform_defines: Defines  # what the platform layer may ask about the GPU

    @property
    @abstractmethod
    def version(self) -> str: ...

    @abstractmethod
    def _compile(self, unit: str) -> bytes: ...

    def build(self, source: str, name: str, defines: Defines | None = None) -> bytes:
        unit = translation_unit(source, name, {**self.platform_defines, **(defines or {})})
        key = (self.name, self.version, *self.options, unit)
        return DiskCache().content(key, lambda: self._compile(unit), self.suffix)
