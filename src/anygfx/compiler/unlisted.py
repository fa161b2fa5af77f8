"""Chips that the compiler knows and the target table does not."""

import contextlib
import dataclasses
import warnings

from anygfx._support.errors import AnygfxWarning, CompileError, UnknownGpu
from anygfx.compiler.clang import Clang
from anygfx.targets import TARGETS, Target, adopt, chip_name, family_of, lookup

_ELF_MACHINE_OFFSET = 48


def resolve_target(text: str) -> Target:
    """Like `lookup`, but a chip with no row gets what all of its family have, and a warning."""
    try:
        return lookup(text)
    except UnknownGpu:
        name = chip_name(text)
        if name is not None and name not in TARGETS and (target := _from_family(name)):
            warnings.warn(
                f"{name} is not in anygfx's target table; it gets only the features that every "
                f"{name[:-1]}x chip has",
                AnygfxWarning,
                stacklevel=2,
            )
            return target
        raise


def _from_family(name: str) -> Target | None:
    relatives = family_of(name)
    if not relatives:
        return None
    shared = frozenset.intersection(*(row.features for row in relatives))
    guess = Target(name, relatives[0].generation, 0, shared, min(row.compute_units for row in relatives))
    with contextlib.suppress(CompileError):
        probe = Clang(guess, guess.wave_sizes[0]).build("__global__ void probe() {}", "probe.hip")
        return adopt(dataclasses.replace(guess, elf_machine=probe[_ELF_MACHINE_OFFSET]))
    return None
