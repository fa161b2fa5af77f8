"""Target ids, the labels on GPU code: a processor and, for some chips, its xnack and sramecc settings."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from anygfx.targets.features import Feature, Generation
from anygfx.targets.names import by_elf_machine, lookup
from anygfx.targets.table import TARGETS
from anygfx.targets.target import Target

SPIRV = "amdgcnspirv"
SETTINGS = {"sramecc": Feature.SRAMECC, "xnack": Feature.XNACK}

# A chip's name inside a path, with the settings that build tools append to it.
CHIP_IN_TEXT = re.compile(
    r"(?<![a-z0-9])(gfx\d{2,3}[0-9a-f])(?![A-Za-z0-9])((?:[-_:](?:sramecc|xnack)[+-])*)"
)

# Where e_flags keeps each setting, and what its two bits mean.
_FLAG_SHIFTS = {"xnack": 8, "sramecc": 10}
_ANY, _OFF, _ON = 1, 2, 3
_V3_BITS = {"xnack": 0x100, "sramecc": 0x200}

_GENERIC_MACHINES = {
    0x51: "gfx9-generic",
    0x52: "gfx10-1-generic",
    0x53: "gfx10-3-generic",
    0x54: "gfx11-generic",
    0x59: "gfx12-generic",
    0x5F: "gfx9-4-generic",
}


@dataclass(frozen=True)
class TargetId:
    """A setting of None means that the code suits either mode, or that a GPU's mode isn't known."""

    processor: str
    sramecc: bool | None = None
    xnack: bool | None = None

    @classmethod
    def parse(cls, text: str) -> TargetId:
        modes = {name: sign == "+" for name, sign in re.findall(r"(sramecc|xnack)([+-])", text)}
        return cls(re.split(r":|[-_](?=sramecc|xnack)", text)[0], **modes)

    @classmethod
    def of_gpu(cls, text: str) -> TargetId:
        """Takes any name that a person may give to a GPU."""
        written = cls.parse(text.lower()) if isinstance(text, str) else cls("")
        return cls(lookup(text).name, written.sramecc, written.xnack)

    @classmethod
    def from_elf_flags(cls, flags: int, code_object_version: int) -> TargetId:
        machine = flags & 0xFF
        row = by_elf_machine(machine)
        processor = row.name if row else _GENERIC_MACHINES.get(machine, f"unknown-{machine:#x}")
        if code_object_version < 4:
            present = [name for name, feature in SETTINGS.items() if row and feature in row.features]
            return cls(processor, **{name: bool(flags & _V3_BITS[name]) for name in present})
        modes = {name: flags >> shift & 3 for name, shift in _FLAG_SHIFTS.items()}
        return cls(processor, **{name: mode == _ON for name, mode in modes.items() if mode >= _OFF})

    def elf_flags(self, code_object_version: int) -> int:
        flags = self.row.elf_machine
        for name, feature in SETTINGS.items():
            mode = self.setting(name)
            if code_object_version < 4:
                flags |= _V3_BITS[name] if mode else 0
            elif feature in self.row.features:
                flags |= (_ANY if mode is None else _ON if mode else _OFF) << _FLAG_SHIFTS[name]
        return flags

    def __str__(self) -> str:
        return ":".join([self.processor, *self.modes])

    @property
    def modes(self) -> list[str]:
        known = [name for name in SETTINGS if self.setting(name) is not None]
        return [name + "-+"[bool(self.setting(name))] for name in known]

    @property
    def has_row(self) -> bool:
        return self.processor in TARGETS

    @property
    def row(self) -> Target:
        return TARGETS[self.processor]

    def setting(self, name: str) -> bool | None:
        return self.xnack if name == "xnack" else self.sramecc

    def clashes(self, other: TargetId) -> list[str]:
        """The settings that both ids specify, with different values."""
        return [name for name in SETTINGS if {self.setting(name), other.setting(name)} == {True, False}]


def generic_processor(target: Target) -> str | None:
    """The generic target, of code object version 6, that covers a chip."""
    if Feature.CDNA3_INSTS in target.features:
        return "gfx9-4-generic"
    if Feature.MFMA in target.features or target.generation is Generation.GFX8:
        return None
    return f"{target.generation.label.replace('.', '-')}-generic"


def override_version(target: Target) -> str:
    """The value of HSA_OVERRIDE_GFX_VERSION that makes ROCm report this chip."""
    return f"{target.name[3:-2]}.{target.name[-2]}.{int(target.name[-1], 16)}"


def chip_order(name: str) -> tuple[int, str]:
    """A sort key that puts gfx906 before gfx1030."""
    return len(re.split("[:-]", name)[0]), name


def chips(names: Iterable[object]) -> str:
    return ", ".join(sorted(set(map(str, names)), key=chip_order))
