"""What one part holds for one GPU: native code, a donor's code that is proved to suit it, or neither."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from anygfx.binary.device_code import DeviceCode
from anygfx.enable.knowledge.hip_runtime import HipRuntime
from anygfx.enable.port.parts import Part, Step, TargetCode
from anygfx.enable.port.proof import Blocked, Proof, labelled, offending_instruction, prove
from anygfx.targets import TARGETS
from anygfx.targets.compatibility import Relation, ranked_donors, relation
from anygfx.targets.ecosystem import is_data_centre
from anygfx.targets.ids import SPIRV, TargetId, generic_processor


@dataclass(frozen=True)
class Request:
    gpu: TargetId
    donor: str | None = None
    """Port from this chip, even where there is native code."""
    most_units: int | None = None
    """For a quick look at a large library."""


@dataclass(frozen=True)
class UnitEvidence:
    """A unit has native code, or proofs, or neither, and then the GPU can't be given it."""

    targets: tuple[TargetId, ...]
    native: TargetId | None = None
    proofs: tuple[Proof, ...] = ()
    failed_proof: Proof | None = None
    origin: str | None = None
    """The chip that the kernels which the GPU will run were built for. None if there are no kernels."""
    ported_from: str | None = None
    """The donor, if the native code came from an earlier port."""

    @property
    def is_lacking(self) -> bool:
        return bool(self.targets) and not (self.native or self.proofs)


@dataclass(frozen=True)
class Evidence:
    request: Request
    runtime: HipRuntime | None = None
    units: tuple[UnitEvidence, ...] = ()
    example: str | None = None
    """An instruction that stands in a port's way."""
    heard: str | None = None
    """The name by which an earlier port makes the host code know the GPU."""

    @cached_property
    def proofs(self) -> dict[int, tuple[Proof, ...]]:
        return {index: unit.proofs for index, unit in enumerate(self.units) if unit.proofs}

    @cached_property
    def relations(self) -> list[Relation]:
        """The donors, the one that serves most units first."""
        used = Counter(proof.relation for proofs in self.proofs.values() for proof in proofs)
        return [between for between, _ in used.most_common()]

    @property
    def blocked(self) -> list[Blocked]:
        return [kernel for proofs in self.proofs.values() for kernel in proofs[0].blocked]

    @property
    def origins(self) -> Counter[str]:
        return Counter(unit.origin for unit in self.units if unit.origin)

    @property
    def ported_from(self) -> str | None:
        return next((unit.ported_from for unit in self.units if unit.ported_from), None)

    @property
    def lacking(self) -> list[UnitEvidence]:
        """The units that the GPU needs and can't be given."""
        return [unit for unit in self.units if unit.is_lacking and not self._is_for_data_centres(unit)]

    @property
    def for_data_centres(self) -> list[UnitEvidence]:
        """The units that it can't be given, and that libraries call only on data-centre chips."""
        return [unit for unit in self.units if unit.is_lacking and self._is_for_data_centres(unit)]

    def _is_for_data_centres(self, unit: UnitEvidence) -> bool:
        return only_for_data_centres(unit.targets, self.request.gpu)


def gather(part: Part, request: Request, runtime: HipRuntime | None, step: Step) -> Evidence:
    """Raises `BadValue` or `OSError` if the part can't be read."""
    mixed = _read(part, request, runtime, step)
    if not (part.needs_origins_name and part.host):
        return mixed
    # Host code can know a GPU by one name, so all of a file's kernels should come from one chip.
    donors = [chip for chip in mixed.origins if chip != request.gpu.processor and len(mixed.origins) > 1]
    single = [_read(part, replace(request, donor=donor), runtime, lambda _: None) for donor in donors]
    whole = [evidence for evidence in single if len(evidence.lacking) <= len(mixed.lacking)]
    best = min(whole, key=lambda evidence: len(evidence.blocked), default=mixed)
    heard = {alias.gpu: alias.donor for alias in part.host.aliases}.get(request.gpu.processor)
    return replace(best, heard=heard)


def only_for_data_centres(targets: Iterable[TargetId], gpu: TargetId) -> bool:
    kinds = [target.has_row and is_data_centre(target.row) for target in targets]
    return bool(kinds) and all(kinds) and not is_data_centre(gpu.row)


def _read(part: Part, request: Request, runtime: HipRuntime | None, step: Step) -> Evidence:
    is_rejected = bool(runtime and runtime.objection(request.gpu.row))
    units: list[UnitEvidence] = []
    example, is_telling = None, False
    for codes in part.units():
        # A sample goes on until it has met kernels, since their origin is part of the verdict.
        if request.most_units and len(units) >= request.most_units and is_telling:
            break
        step(part.path.name)
        by_target = {code.target: code for code in codes}
        unit = UnitEvidence(tuple(by_target)) if is_rejected else _read_unit(by_target, request, runtime)
        if (failed := unit.failed_proof) and failed.obstacles and example is None:
            example = offending_instruction(failed.relation, by_target[failed.relation.donor].objects())
        is_telling = is_telling or unit.origin is not None or unit.is_lacking
        units.append(unit)
    return Evidence(request, runtime, tuple(units), example)


def _read_unit(
    codes: dict[TargetId, TargetCode], request: Request, runtime: HipRuntime | None
) -> UnitEvidence:
    gpu, targets = request.gpu, tuple(codes)
    asked = [target for target in targets if target.processor == request.donor]
    if not asked and (native := _native_target(targets, gpu, runtime)):
        if native.processor == SPIRV:
            return UnitEvidence(targets, native, origin=gpu.processor)
        first = None
        for data in codes[native].objects():
            code = labelled(data, native)
            first = first or code
        built_for = _built_for(first, gpu) if first else gpu.processor
        ported_from = built_for if native.processor == gpu.processor != built_for else None
        return UnitEvidence(targets, native, origin=_origin(first, gpu), ported_from=ported_from)

    donors = ranked_donors(asked if request.donor else targets, gpu)
    best = _best_proof(donors, codes)
    if best is None or best.obstacles or best.stops_every_kernel:
        return UnitEvidence(targets, failed_proof=best)
    proofs = (best, *_other_modes(best, donors, codes))
    origin = _origin(next(map(DeviceCode, codes[best.relation.donor].objects()), None), gpu)
    if asked and all(_is_done(proof, codes) for proof in proofs):
        return UnitEvidence(targets, best.relation.ported_id, origin=origin, ported_from=request.donor)
    return UnitEvidence(targets, proofs=proofs, origin=origin)


def _native_target(targets: Iterable[TargetId], gpu: TargetId, runtime: HipRuntime | None) -> TargetId | None:
    accepted: list[str | None] = [gpu.processor]
    if runtime is None or runtime.loads_generic_code:
        accepted += [generic_processor(gpu.row), SPIRV]
    accepted.append(runtime.fallback(gpu.row) if runtime else None)
    fitting = [target for target in targets if target.processor in accepted and not target.clashes(gpu)]
    return min(fitting, key=lambda target: accepted.index(target.processor), default=None)


def _origin(code: DeviceCode | None, gpu: TargetId) -> str | None:
    return _built_for(code, gpu) if code and code.has_kernels else None


def _built_for(code: DeviceCode, gpu: TargetId) -> str:
    """Generic code, and code whose note can't be true, count as built for the GPU."""
    chip = code.built_for
    return chip if chip in TARGETS and relation(TargetId(chip), gpu).same_encoding else gpu.processor


def _best_proof(donors: list[Relation], codes: dict[TargetId, TargetCode]) -> Proof | None:
    # One library mustn't mix families just because some unit would fit better.
    tier = [donor for donor in donors if not donor.obstacles and donor.same_family == donors[0].same_family]
    proofs = []
    for between in tier or donors[:1]:
        proofs.append(prove(between, codes[between.donor].objects()))
        if proofs[-1].whole:
            break
    return min(proofs, key=lambda proof: (bool(proof.obstacles), len(proof.blocked)), default=None)


def _other_modes(best: Proof, donors: list[Relation], codes: dict[TargetId, TargetCode]) -> Iterator[Proof]:
    """A donor may come in one build for each xnack mode."""
    chosen = best.relation
    builds = {
        between.ported_id: between
        for between in reversed(donors)
        if between.donor.processor == chosen.donor.processor
        and not between.obstacles
        and between.ported_id.clashes(chosen.ported_id)
    }
    proofs = (prove(between, codes[between.donor].objects()) for between in builds.values())
    return (proof for proof in proofs if not proof.obstacles)


def _is_done(proof: Proof, codes: dict[TargetId, TargetCode]) -> bool:
    """Whether the unit already holds the very code that this port would add."""
    present = codes.get(proof.relation.ported_id)
    if present is None:
        return False
    originals = codes[proof.relation.donor].objects()
    wanted = (proof.ported(code, position) for position, code in enumerate(originals))
    pairs = itertools.zip_longest(wanted, present.objects())
    return all(
        ours is not None and theirs is not None and ours.read() == theirs.read() for ours, theirs in pairs
    )
