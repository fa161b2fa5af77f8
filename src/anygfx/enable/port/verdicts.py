"""The verdict on one part: does the GPU run it as it is, could it run a port, and why."""

from __future__ import annotations

import fnmatch
import itertools
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum

from anygfx._support.errors import BadValue
from anygfx._support.wording import counted, reason_of
from anygfx.binary.device_code import DeviceCode
from anygfx.enable import knowledge
from anygfx.enable.knowledge.hip_runtime import Glob, HipRuntime, runtime_for
from anygfx.enable.port.parts import Choice, KpackUser, NameAsker, NamedOnly, Opaque, Part, RuntimeFile, Step
from anygfx.enable.port.proof import Blocked, Proof, labelled, offending_instruction, prove
from anygfx.targets import TARGETS
from anygfx.targets.compatibility import Relation, ranked_donors, relation
from anygfx.targets.ecosystem import is_data_centre
from anygfx.targets.ids import SPIRV, TargetId, chips, generic_processor

_MOST_KERNELS_NAMED = 12


class Verdict(StrEnum):
    """From best to worst."""

    NO_GPU_CODE = "no_gpu_code"
    NATIVE = "native"
    PORTABLE = "portable"
    PARTIAL = "partial"
    UNSUPPORTED = "unsupported"

    @property
    def rank(self) -> int:
        return list(Verdict).index(self)


class Agreement(StrEnum):
    """How a file's host code stands to its device code."""

    NEVER_ASKS = "never_asks"
    AGREES = "agrees"
    AGREES_ONCE_PORTED = "agrees_once_ported"
    DISAGREES = "disagrees"
    UNSEEN = "unseen"
    """The file is bare device code, and nothing that launches it was found."""


@dataclass(eq=False)
class Judgement:
    part: Part
    path: str
    verdict: Verdict = Verdict.NO_GPU_CODE
    targets: set[str] = field(default_factory=set)
    reasons: list[str] = field(default_factory=list)
    proofs: dict[int, list[Proof]] = field(default_factory=dict)
    runtime: HipRuntime | None = None
    optional: bool = False
    """An optional part doesn't count towards the whole, and isn't ported."""
    damaged: bool = False
    lacking: int = 0
    """How many units the GPU can't be given."""
    origins: Counter[str] = field(default_factory=Counter)
    """The chips that the kernels which the GPU will run were built for, and for how many units."""
    ported_from: str | None = None
    """The donor of code that an earlier port added."""
    agreement: Agreement | None = None
    heard: str | None = None
    """The name that an earlier port makes the host code hear."""
    alias: str | None = None
    """The name that a port must make the host code hear, if it hears another now."""
    exposed: bool = False
    """Whether it starts as it is, with host and device code that disagree."""

    @property
    def origin(self) -> str | None:
        return self.origins.most_common(1)[0][0] if self.origins else None

    @property
    def relations(self) -> list[Relation]:
        """The donors, the one that serves most units first."""
        used = Counter(proof.relation for proofs in self.proofs.values() for proof in proofs)
        return [each for each, _ in used.most_common()]

    @property
    def donor(self) -> str | None:
        return self.relations[0].donor.processor if self.proofs else self.alias

    @property
    def blocked(self) -> list[Blocked]:
        return [each for proofs in self.proofs.values() for each in proofs[0].blocked]

    @property
    def crosses_families(self) -> bool:
        return not all(each.same_family for each in self.relations)

    def refuse(self, *reasons: str) -> None:
        self.verdict, self.proofs, self.alias = Verdict.UNSUPPORTED, {}, None
        self.origins.clear()
        self.reasons[:0] = reasons


@dataclass(frozen=True)
class Question:
    gpu: TargetId
    donor: str | None = None
    """Port from this chip, even where there is native code."""
    most_units: int | None = None
    """For a quick look at a large library."""


def judge(part: Part, path: str, question: Question, step: Step, glob: Glob) -> Judgement:
    judgement = Judgement(part, path, optional=part.dormant)
    gpu = question.gpu
    if isinstance(part, Opaque):
        if part.why:
            judgement.refuse(part.why)
        judgement.damaged = part.damaged
    elif isinstance(part, NamedOnly):
        judgement.targets = part.names
        served = any(fnmatch.fnmatch(gpu.processor[3:], name[3:].replace("x", "?")) for name in part.names)
        judgement.verdict = Verdict.NATIVE if served else Verdict.UNSUPPORTED
    else:
        judgement.runtime = runtime_for(part.path, part.host, glob)
        try:
            if not isinstance(part, KpackUser | NameAsker):  # which get their verdicts from other files
                _Judge(judgement, question).run(step)
            if part.needs_origins_name and part.host:
                judgement.heard = {alias.gpu: alias.donor for alias in part.host.aliases}.get(gpu.processor)
                judgement = _with_one_origin(judgement, question)
        except (BadValue, OSError) as error:
            judgement.reasons, judgement.damaged = [], True
            judgement.refuse(reason_of(error))
    if optional := knowledge.optional_part(part.path.as_posix() + "/" * isinstance(part, NamedOnly)):
        judgement.optional = True
        if judgement.verdict.rank > Verdict.NATIVE.rank and not judgement.damaged:
            judgement.reasons = []
            outcome = optional.if_lacking(gpu.row)
            judgement.refuse(f"{optional.name} has nothing for {gpu.processor}. {outcome}")
    return judgement


def _with_one_origin(mixed: Judgement, question: Question) -> Judgement:
    """Host code can take one name, so all of a file's kernels should come from one chip."""
    donors = [name for name in mixed.origins if name != question.gpu.processor and len(mixed.origins) > 1]
    single = []
    for donor in donors:
        judgement = Judgement(mixed.part, mixed.path, runtime=mixed.runtime, heard=mixed.heard)
        judgement.optional = mixed.optional
        _Judge(judgement, replace(question, donor=donor)).run(lambda _: None)
        if judgement.verdict is not Verdict.UNSUPPORTED and judgement.lacking <= mixed.lacking:
            single.append(judgement)
    return min(single, key=lambda judgement: len(judgement.blocked), default=mixed)


class _Judge:
    def __init__(self, judgement: Judgement, question: Question) -> None:
        self._judgement, self._question, self._gpu = judgement, question, question.gpu
        self._native: list[TargetId] = []
        self._refused: list[Proof] = []
        self._example: str | None = None
        self._lacking: list[list[TargetId]] = []

    def run(self, step: Step) -> None:
        judgement, runtime = self._judgement, self._judgement.runtime
        objection = runtime.objection(self._gpu.row) if runtime else None
        most_units = self._question.most_units
        for index, choices in enumerate(judgement.part.units()):
            # A sample goes on until it has met kernels, since their origin is part of the verdict.
            if most_units and index >= most_units and (judgement.origins or self._lacking or objection):
                break
            step(judgement.part.path.name)
            judgement.targets.update(str(choice.target) for choice in choices)
            if choices and not objection:
                self._unit(index, choices)
        if objection:
            judgement.refuse(objection)
        elif isinstance(judgement.part, RuntimeFile):
            judgement.verdict = Verdict.NATIVE
            judgement.reasons.append(f"part of the runtime; nothing says that it rejects {self._gpu}")
        else:
            self._conclude()

    def _unit(self, index: int, choices: list[Choice]) -> None:
        by_target = {choice.target: choice for choice in choices}
        asked = [each for each in by_target if each.processor == self._question.donor]
        if not asked and (native := self._native_choice(choices)):
            self._native.append(native.target)
            if native.target.processor == SPIRV:
                self._judgement.origins[self._gpu.processor] += 1
                return
            for position, data in enumerate(native.objects()):
                code = labelled(data, native.target)
                if position == 0:
                    self._count_origin(code, self._chip_behind(code))
            return
        donors = ranked_donors(asked if self._question.donor else by_target, self._gpu)
        best = self._best_proof(donors, by_target)
        if best is None or best.obstacles or (best.blocked and self._nothing_survives(best)):
            self._lacking.append(list(by_target))
            self._refused += [best] if best else []
            if best and best.obstacles and self._example is None:
                self._example = offending_instruction(best.relation, by_target[best.relation.donor].objects())
            return
        # A donor may come in one build for each xnack mode.
        variants = {each.ported_id: each for each in reversed(donors) if self._is_variant(each, best)}
        others = [prove(each, by_target[each.donor].objects()) for each in variants.values()]
        proofs = [best, *(each for each in others if not each.obstacles)]
        if asked and all(self._is_done(each, by_target) for each in proofs):
            self._native.append(best.relation.ported_id)
            self._judgement.ported_from = best.relation.donor.processor
        else:
            self._judgement.proofs[index] = proofs
        for data in itertools.islice(by_target[best.relation.donor].objects(), 1):
            code = DeviceCode(data)
            self._count_origin(code, self._built_for(code))

    def _count_origin(self, code: DeviceCode, chip: str) -> None:
        if code.has_kernels:
            self._judgement.origins[chip] += 1

    def _built_for(self, code: DeviceCode) -> str:
        """Generic code, and a note that can't be true, count as built for the GPU."""
        chip = code.built_for
        is_relative = chip in TARGETS and relation(TargetId(chip), self._gpu).same_encoding
        return chip if is_relative else self._gpu.processor

    def _chip_behind(self, native: DeviceCode) -> str:
        chip = self._built_for(native)
        if chip != native.target.processor == self._gpu.processor:
            self._judgement.ported_from = chip
        return chip

    def _native_choice(self, choices: list[Choice]) -> Choice | None:
        runtime, row = self._judgement.runtime, self._gpu.row
        accepted: list[str | None] = [row.name]
        if runtime is None or runtime.loads_generic_code:
            accepted += [generic_processor(row), SPIRV]
        accepted.append(runtime.fallback(row) if runtime else None)
        fitting = [each for each in choices if each.target.processor in accepted]
        fitting = [each for each in fitting if not each.target.clashes(self._gpu)]
        return min(fitting, key=lambda each: accepted.index(each.target.processor), default=None)

    def _best_proof(self, donors: list[Relation], by_target: dict[TargetId, Choice]) -> Proof | None:
        # One library mustn't mix families just because some unit would fit better.
        tier = [each for each in donors if not each.obstacles and each.same_family == donors[0].same_family]
        proofs = []
        for each in tier or donors[:1]:
            proofs.append(prove(each, by_target[each.donor].objects()))
            if proofs[-1].whole:
                break
        return min(proofs, key=lambda each: (bool(each.obstacles), len(each.blocked)), default=None)

    @staticmethod
    def _nothing_survives(proof: Proof) -> bool:
        return sum(each.runs_wrongly for each in proof.blocked) == proof.kernels

    @staticmethod
    def _is_variant(other: Relation, best: Proof) -> bool:
        same_chip = other.donor.processor == best.relation.donor.processor
        return same_chip and not other.obstacles and bool(other.ported_id.clashes(best.relation.ported_id))

    @staticmethod
    def _is_done(proof: Proof, by_target: dict[TargetId, Choice]) -> bool:
        present = by_target.get(proof.relation.ported_id)
        if present is None:
            return False
        originals = by_target[proof.relation.donor].objects()
        wanted = (proof.ported(code, position) for position, code in enumerate(originals))
        pairs = itertools.zip_longest(wanted, present.objects())
        return all(
            ours is not None and theirs is not None and ours.read() == theirs.read() for ours, theirs in pairs
        )

    def _conclude(self) -> None:
        judgement = self._judgement
        served = bool(self._native or judgement.proofs)
        if not served:
            judgement.refuse(*self._why_not())
            return
        if judgement.proofs and judgement.part.cannot_rewrite:
            judgement.refuse(f"no code for {self._gpu}, and {judgement.part.cannot_rewrite}")
            return
        extras = [each for each in self._lacking if only_for_data_centres(each, self._gpu)]
        lacking = judgement.lacking = len(self._lacking) - len(extras)
        if lacking or judgement.blocked:
            judgement.verdict = Verdict.PARTIAL
        else:
            judgement.verdict = Verdict.PORTABLE if judgement.proofs else Verdict.NATIVE
        judgement.reasons += [*self._why_native(), *self._why_portable()]
        if lacking:
            judgement.reasons.append(f"{lacking} of its {judgement.part.unit_count} bundles can't be ported")
            judgement.reasons += self._why_not()
        if extras:
            judgement.reasons.append(
                f"left aside: {counted(len(extras), 'bundle')} built only for data-centre chips "
                f"({chips(itertools.chain(*extras))}), which libraries call on those alone"
            )

    def _why_native(self) -> Iterable[str]:
        gpu, runtime = self._gpu, self._judgement.runtime
        for label in dict.fromkeys(self._native):
            if label.processor == gpu.processor:
                source = self._judgement.ported_from
                share = " in part" if self._judgement.proofs else ""
                yield f"has {label} code{share}" + (f", ported from {source}" if source else "")
            elif label.has_row:
                enough = "" if self._judgement.part.needs_origins_name else ", so no port is needed"
                yield f"{runtime} runs its {label} code on {gpu.processor} by itself{enough}"
            else:
                condition = "" if runtime and len(runtime.version) > 1 else ", given ROCm 6.4 or later"
                yield f"its {label} code serves {gpu.processor}{condition}"
        yield from self._assumed_modes(set(self._judgement.targets) if self._native else set())

    def _assumed_modes(self, labels: set[str]) -> Iterable[str]:
        own = [each for each in map(TargetId.parse, labels) if each.processor == self._gpu.processor]
        if len(own) == 1 and (assumed := [each for each in own[0].modes if each not in self._gpu.modes]):
            yield f"only if the GPU runs with {' and '.join(assumed)}: see its ISA's name in `rocminfo`"

    def _why_portable(self) -> Iterable[str]:
        judgement, gpu = self._judgement, self._gpu.processor
        for between in judgement.relations:
            proofs = [each for unit in judgement.proofs.values() for each in unit if each.relation == between]
            kernels, blocked = sum(each.kernels for each in proofs), sum(len(each.blocked) for each in proofs)
            all_kernels = counted(kernels, f"{between.donor} kernel")
            if blocked:
                yield f"{blocked} of its {all_kernels} can't be ported to {gpu}"
            elif kernels:
                yield f"each of its {all_kernels} is proved to suit {gpu}"
            else:
                yield f"all {between.donor} code suits {gpu}: same instructions, registers and workarounds"
            if not between.same_family:
                yield (
                    f"{between.donor} is of another family, and a program may pick launch shapes by the "
                    "chip's name, so a port needs --force"
                )
        yield from self._assumed_modes({str(each.ported_id) for each in judgement.relations})
        yield from _named(judgement.blocked)

    def _why_not(self) -> Iterable[str]:
        targets = set(itertools.chain(*self._lacking))
        if not targets:
            yield "no code that anygfx can list: a bundle is empty, or an index or its code files are missing"
        elif self._question.donor and not self._refused:
            yield f"no {self._question.donor} code to port from; it has {chips(targets)}"
        elif not self._question.donor:
            yield f"no code for {self._gpu}; it has {chips(targets)}"
        for each in targets:
            if each.processor in (generic_processor(self._gpu.row), SPIRV) and not each.clashes(self._gpu):
                yield f"{self._judgement.runtime} is too old to load its {each} code; ROCm 6.4 is not"
        yield from dict.fromkeys(reason for proof in self._refused for reason in proof.obstacles)
        if self._example:
            yield self._example
        yield from _named([each for proof in self._refused for each in proof.blocked])


def only_for_data_centres(targets: Iterable[TargetId], gpu: TargetId) -> bool:
    rows = [each.has_row and is_data_centre(each.row) for each in targets]
    return bool(rows) and all(rows) and not is_data_centre(gpu.row)


def _named(blocked: list[Blocked]) -> Iterable[str]:
    for each in blocked[:_MOST_KERNELS_NAMED]:
        yield f"the {each.donor} kernel {each.kernel} {each.reason}"
    if len(blocked) > _MOST_KERNELS_NAMED:
        yield f"and {counted(len(blocked) - _MOST_KERNELS_NAMED, 'more kernel')}"
