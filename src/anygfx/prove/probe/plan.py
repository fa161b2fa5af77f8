"""Which experiments a chip gets, and why the rest of its instructions get none."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass

from anygfx.isa.opcodes import mnemonics_of
from anygfx.isa.semantics import definition_of
from anygfx.isa.semantics.definition import TYPE_BITS, Definition
from anygfx.prove.probe import alu, forms, kernels, matrix
from anygfx.prove.probe.experiment import Experiment
from anygfx.targets import Target

_BATCH = 200
_REFUSED = "the assembler refuses the probe's spelling of it"


@dataclass(frozen=True)
class Plan:
    target: Target
    wave: int
    batches: list[list[Experiment]]
    """Each is one kernel."""
    instructions: int
    """How many of the chip's mnemonics the experiments cover."""
    skipped: dict[str, list[str]]
    """The other mnemonics, by reason."""


def plan_for(target: Target, wave: int) -> Plan:
    mnemonics = sorted(set(mnemonics_of(target).values()))
    candidates, reasons = list(forms.experiments(wave)), {}
    for mnemonic in mnemonics:
        definition = definition_of(mnemonic, target.generation)
        if definition is None:
            reasons[mnemonic] = "the virtual GPU doesn't model it"
        elif reason := _reason_to_skip(mnemonic, definition, wave):
            reasons[mnemonic] = reason
        else:
            kind = matrix if definition.instruction_class == "matrix" else alu
            candidates += kind.experiments(target, wave, mnemonic, definition)

    lines = dict.fromkeys(line for experiment in candidates for line in experiment.lines)
    refused = kernels.refusals(target, wave, list(lines))
    by_size: dict[int, list[Experiment]] = defaultdict(list)
    covered = set()
    for experiment in candidates:
        if refused.keys().isdisjoint(experiment.lines):
            by_size[experiment.registers].append(experiment)
            covered.update(re.findall(r"(\w+?)(?:_e64|_dpp|_sdwa)*\b", experiment.instruction))
    skipped = defaultdict(list)
    for mnemonic in mnemonics:
        if mnemonic not in covered:
            skipped[reasons.get(mnemonic, _REFUSED)].append(mnemonic)
    batches = [group[at : at + _BATCH] for group in by_size.values() for at in range(0, len(group), _BATCH)]
    return Plan(target, wave, batches, len(covered.intersection(mnemonics)), dict(skipped))


def _reason_to_skip(mnemonic: str, definition: Definition, wave: int) -> str | None:
    if definition.instruction_class in ("scalar_memory", "vector_memory", "lds"):
        return "it works on memory, where a mistake could harm other programs"
    if definition.instruction_class in ("branch", "other"):
        return "it steers, delays or stops the wave, where a mistake could hang the card"
    if definition.instruction_class != "matrix" and not definition.handlers:
        return "it is no function of its operands"
    if mnemonic.startswith("v_dual_") and wave != 32:
        return "it needs wave32"
    if any(origin == "exec" and TYPE_BITS[kind] > wave for kind, origin in definition.sources):
        return "it needs wave64"
    return None
