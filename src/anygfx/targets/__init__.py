"""What each AMD GPU is and can do. Chip names appear in this package and nowhere else."""

from anygfx.targets.features import Feature, Generation
from anygfx.targets.names import adopt, by_elf_machine, chip_name, family_of, lookup
from anygfx.targets.table import DEFAULT_VIRTUAL_TARGET, TARGETS
from anygfx.targets.target import Target

__all__ = [
    "DEFAULT_VIRTUAL_TARGET",
    "TARGETS",
    "Feature",
    "Generation",
    "Target",
    "adopt",
    "by_elf_machine",
    "chip_name",
    "family_of",
    "lookup",
]
