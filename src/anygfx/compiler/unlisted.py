"""Chips that the compiler knows and the target table does not."""

import contextlib
import dataclasses
import warnings

from anygfx.compiler.clang import Clang
from anygfx.errors import AnygfxWarning, CompileError, UnknownGpu
from anygfx.targets import TARGETS, Target, adopt, chip_name, generation_of, lookup

_ELF_MACHINE_OFFSET = 48


def resolve_target(text: str) -> Target:
    """Like `lookup`, but a chip with no row gets what all of its generation have, and a warning."""
    try:
        return lookup(text)
    except UnknownGpu:
        name = chip_name(text)
        if name is not None and name not in TARGETS and (target := _from_generation(name)):
            warnings.warn(
                f"{name} is not in anygfx's target table; it gets only the features that every "
                f"{target.generation.label} chip has",
                AnygfxWarning,
                stacklevel=2,
            )
            return target
        raise


def _from_generation(name: str) -> Target | None:
    generation = generation_of(name)
    if generation is None:
        return None
    relatives = [row for row in TARGETS.values() if row.generation == generation]
    shared = frozenset.intersection(*(row.features for row in relatives))
    guess = Target(name, generation, 0, shared, min(row.compute_units for row in relatives))
    with contextlib.suppress(CompileError):
        probe = Clang(guess, guess.wave_sizes[0]).build("__global__ void probe() {}", "probe.hip")
        return adopt(dataclasses.replace(guess, elf_machine=probe[_ELF_MACHINE_OFFSET]))
    return None
