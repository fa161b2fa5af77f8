"""The verdict on everything that the user named, taken as one program."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from anygfx._support.errors import BadValue
from anygfx._support.wording import command_line
from anygfx.enable import knowledge
from anygfx.enable.knowledge.hip_runtime import matching
from anygfx.enable.port import miopen, naming, packages
from anygfx.enable.port.agreement import settle_agreement
from anygfx.enable.port.inventory import Inventory
from anygfx.enable.port.kernel_folders import tensile_folder_of
from anygfx.enable.port.parts import KpackFile, KpackUser, Opaque, RuntimeFile, Step
from anygfx.enable.port.rocblas import TensileLibrary
from anygfx.enable.port.verdicts import Agreement, Judgement, Question, Verdict, judge, only_for_data_centres
from anygfx.targets import TARGETS
from anygfx.targets.compatibility import relation
from anygfx.targets.ids import CHIP_IN_TEXT, TargetId, chips, override_version
from anygfx.targets.machine import find_gpus

# Packages such as bitsandbytes hold one build for each ROCm release, and load one of them.
_ROCM_RELEASE_IN_NAME = re.compile(r"(?<=[_-]rocm)\d+(?=\.)")


@dataclass(frozen=True)
class Report:
    gpu: TargetId
    inventories: list[Inventory]
    judgements: list[list[Judgement]]
    """For each inventory."""
    has_unusable_build: bool

    @property
    def files(self) -> list[Judgement]:
        return [each for group in self.judgements for each in group]

    @cached_property
    def needed(self) -> Collection[Judgement]:
        """In order, and quick to search."""
        with_code = [each for each in self.files if each.verdict is not Verdict.NO_GPU_CODE]
        return dict.fromkeys([each for each in with_code if not each.optional] or with_code).keys()

    @property
    def damaged(self) -> bool:
        return any(each.damaged for each in self.files)

    @property
    def verdict(self) -> Verdict:
        verdicts = [each.verdict for each in self.needed] + [Verdict.PARTIAL] * self.has_unusable_build
        return max(verdicts, key=lambda each: each.rank, default=Verdict.NO_GPU_CODE)

    @property
    def donor(self) -> str | None:
        donors = Counter(each.donor for each in self.needed if each.donor)
        return donors.most_common(1)[0][0] if donors and self.verdict is not Verdict.UNSUPPORTED else None

    @property
    def ported_from(self) -> str | None:
        donors = Counter(file.ported_from for file in self.needed if file.ported_from)
        return donors.most_common(1)[0][0] if donors else None

    @property
    def exposed(self) -> bool:
        """Whether it starts on the GPU as it is, and may compute wrongly."""
        return any(file.exposed for file in self.needed)

    @property
    def disagrees(self) -> bool:
        """Whether some host code would choose for the wrong chip even after a port."""
        return any(file.agreement is Agreement.DISAGREES for file in self.needed)

    @property
    def override(self) -> str | None:
        """Only one that is proved: under it every needed file must have the donor's code, all of it safe."""
        donor = self.donor
        if donor in (None, self.gpu.processor) or self.verdict is not Verdict.PORTABLE:
            return None
        assert donor is not None
        if self.ported_from and not relation(TargetId(donor), self.gpu).always_safe:
            return None  # an earlier port's kernels weren't looked at
        for each in self.needed:
            if each.part.host and each.part.host.is_windows:
                return None  # Windows has no such variable
            if each.targets and not any(TargetId.parse(target).processor == donor for target in each.targets):
                return None
            if any(between.donor.processor != donor for between in each.relations):
                return None
        per_kernel = any(between.per_kernel for each in self.needed for between in each.relations)
        if per_kernel and any(each.targets and each.verdict is Verdict.NATIVE for each in self.needed):
            return None  # the donor's code in the native files wasn't looked at
        return override_version(TARGETS[donor])

    @cached_property
    def program(self) -> knowledge.Program | None:
        return knowledge.program_with(self._paths)

    @property
    def _paths(self) -> list[str]:
        paths = [path for each in self.inventories for path in (each.root, *each.hosts)]
        return [path.as_posix() for path in (*paths, *(each.part.path for each in self.files))]

    @property
    def _rocblas_without_folder(self) -> list[Judgement]:
        has_tensile = any(isinstance(file.part, TensileLibrary) for file in self.files)
        return [] if has_tensile else [file for file in self.files if is_rocblas(file)]

    @cached_property
    def unserved_gemm_folder(self) -> Path | None:
        """Where a ported rocBLAS will find no kernels for the GPU, if that folder wasn't among the paths."""
        ported = (file.part.path for file in self._rocblas_without_folder if file.proofs or file.ported_from)
        folders = filter(None, map(tensile_folder_of, ported))
        return next((folder for folder in folders if not matching(folder, f"*{self.gpu.processor}*")), None)

    def notes(self) -> Iterator[str]:
        for inventory in self.inventories:
            yield from inventory.notes
        hosts = [host for inventory in self.inventories for host in inventory.hosts.values()]
        names = [*self._paths, *(name for host in hosts for name in host.needed)]
        yield from knowledge.run_time_compilation(names, self.gpu.row)
        readable = (file.part.path for file in self.files if not file.damaged)
        yield from miopen.batch_norm_notes(readable, self.gpu.row)
        if self._rocblas_without_folder:
            place = self.unserved_gemm_folder or "rocblas/library"
            yield f"rocBLAS keeps its GEMM kernels in a folder, {place}, which wasn't among the paths."
        if self.verdict not in (Verdict.NO_GPU_CODE, Verdict.UNSUPPORTED):
            yield "A static verdict can't see firmware faults, or kernels that are compiled at run time."

    def next_steps(self, porting: bool = False, among: Sequence[Report] = ()) -> Iterator[str]:
        """`among` holds the reports on all the GPUs that were named together."""
        program, row = self.program, self.gpu.row
        if self.verdict.rank > Verdict.NATIVE.rank and not self.damaged:
            yield from knowledge.native_builds(program, row)
            if self.donor and any(inventory.shape == "package" for inventory in self.inventories):
                yield packages.HOW_TO_PORT
            elif self.donor and not porting:
                yield f"{'Repair' if self.exposed else 'Port'} it: {self.port_command(among=among)}"
            yield from self._building_gemm_kernels()
            if self.override:
                yield (
                    f"Or, on Linux, set HSA_OVERRIDE_GFX_VERSION={self.override}. That relabels every GPU in "
                    "the process, and was checked for these files only."
                )
            if self.verdict is not Verdict.PORTABLE or porting:
                yield from knowledge.other_routes(program, row)
        if program and self.verdict is not Verdict.UNSUPPORTED:
            yield from knowledge.said(program.advice, row)

    def _building_gemm_kernels(self) -> Iterator[str]:
        lacking = [each for each in self.needed if each.verdict is not Verdict.NATIVE]
        if lacking and all(isinstance(each.part, TensileLibrary) for each in lacking):
            rocblas = next((["--rocblas", each.part.path] for each in self.needed if is_rocblas(each)), [])
            words = ["anygfx", "tensile", "create", "--architecture", self.gpu, *rocblas, "gemm-library"]
            yield f"Only rocBLAS's GEMM kernels are lacking. Build them: {command_line(*words)}"

    def port_command(self, in_place: bool = False, among: Sequence[Report] = ()) -> str:
        reports = [report for report in among if report.verdict is not Verdict.UNSUPPORTED] or [self]
        in_place = in_place or self.exposed or bool(self.program and self.program.loads_own_copy)
        in_place = in_place and all(each.shape != "wheel" for each in self.inventories)
        needed = [judgement for report in reports for judgement in report.needed]
        force = any(file.crosses_families or file.verdict is Verdict.PARTIAL for file in needed)
        gpus = [word for report in reports for word in ("--gpu", report.gpu)]
        words = ["anygfx", "port", *(each.given for each in self.inventories), *gpus]
        return command_line(*words, *(["--in-place"] if in_place else ["-o", "ported"]), *["--force"] * force)


def gpu_to_judge(named: str | None) -> TargetId:
    """The GPU that the user named, or else this machine's."""
    if named is not None:
        return TargetId.of_gpu(named)
    found = {gpu.chip for gpu in find_gpus() if gpu.chip}
    if len(found) != 1:
        have = f"several kinds of GPU ({chips(found)})" if found else "no AMD GPU that the driver lists"
        raise BadValue(f"this machine has {have}: name one with --gpu, such as --gpu 780M")
    return TargetId.of_gpu(found.pop())


def count_steps(inventories: Sequence[Inventory]) -> int:
    return sum(part.unit_count for each in inventories for part in each.parts)


def check(inventories: Sequence[Inventory], question: Question, step: Step) -> Report:
    return check_gpus(inventories, [question], step)[0]


def check_gpus(inventories: Sequence[Inventory], questions: Sequence[Question], step: Step) -> list[Report]:
    """A report on each GPU. A file is judged for all of them in turn, so that it comes from the disk once."""
    glob = cache(matching)
    groups: list[list[list[Judgement]]] = [[[] for _ in inventories] for _ in questions]
    for position, inventory in enumerate(inventories):
        for part in inventory.parts:
            for question, of_gpu in zip(questions, groups, strict=True):
                of_gpu[position].append(judge(part, inventory.shown(part.path), question, step, glob))
    return [
        _report(question.gpu, inventories, of_gpu) for question, of_gpu in zip(questions, groups, strict=True)
    ]


def worst_of(reports: Sequence[Report]) -> Report:
    return max(reports, key=lambda report: (report.damaged, report.verdict.rank))


def lines_of(reports: Sequence[Report], say: Callable[[Report], Iterable[str]]) -> list[str]:
    """What is said of every GPU is said once, and any other line names its GPU."""
    said = [list(say(report)) for report in reports]
    if len(reports) == 1:
        return said[0]
    common = set(said[0]).intersection(*said)
    lines = (
        line if line in common or str(report.gpu) in line else f"On {report.gpu}: {line}"
        for report, of_gpu in zip(reports, said, strict=True)
        for line in of_gpu
    )
    return list(dict.fromkeys(lines))


def _report(gpu: TargetId, inventories: Sequence[Inventory], groups: list[list[Judgement]]) -> Report:
    has_unusable_build = False
    for group in groups:
        _choose_among_siblings(group, gpu)
        _follow_kpack_references(group)
        _set_extras_aside(group, gpu)
        has_unusable_build |= _set_other_releases_aside(group)
    settle_agreement([judgement for group in groups for judgement in group], gpu.processor)
    return Report(gpu, list(inventories), groups, has_unusable_build)


def is_rocblas(judgement: Judgement) -> bool:
    return naming.is_rocblas(judgement.part.path, judgement.part.host)


def _choose_among_siblings(judgements: list[Judgement], gpu: TargetId) -> None:
    """Of files that differ only by the chip in their own or their folders' names, a program loads one."""
    siblings = defaultdict(list)
    for each in judgements:
        if not each.damaged and not each.optional:
            path = each.part.path
            folder = path.parent.parent if CHIP_IN_TEXT.fullmatch(path.parent.name) else path.parent
            siblings[folder, CHIP_IN_TEXT.sub("*", path.name)].append(each)
    for group in siblings.values():
        best = min(group, key=lambda each: (each.verdict.rank, each.crosses_families, _is_examined(each)))
        for each in group:
            if each is not best and each.verdict is not Verdict.NATIVE and not _same_donor(each, best):
                each.optional = True
                each.reasons.append(f"not needed: {best.part.path.name} is the one for {gpu.processor}")
        _find_hollow_archives(group)


def _is_examined(judgement: Judgement) -> bool:
    return any(each.per_kernel for each in judgement.relations)


def _same_donor(one: Judgement, other: Judgement) -> bool:
    return one.donor is not None and one.donor == other.donor


def _find_hollow_archives(group: list[Judgement]) -> None:
    """The kpack loader takes the archive that names the GPU's modes, and then looks no further."""
    native = [(each, each.part) for each in group if each.verdict is Verdict.NATIVE]
    archives = [(each, set(part.archive.units)) for each, part in native if isinstance(part, KpackFile)]
    for judgement, units in archives:
        hidden = [other for other, more in archives if more - units and len(other.path) < len(judgement.path)]
        if hidden:
            judgement.verdict = Verdict.PARTIAL
            name = hidden[0].part.path.name
            judgement.reasons.append(f"it is preferred to {name} and lacks some of its code: move it away")


def _follow_kpack_references(judgements: list[Judgement]) -> None:
    by_path = {each.part.path: each for each in judgements}
    for each in judgements:
        if isinstance(each.part, KpackUser) and not each.optional:
            archives = [by_path[path] for path in each.part.archives if path in by_path]
            each.targets = {target for archive in archives for target in archive.targets}
            if used := [archive for archive in archives if not archive.optional]:
                worst = max(used, key=lambda archive: archive.verdict.rank)
                each.verdict, each.reasons = worst.verdict, [f"its code is in {worst.path}"]
                each.origins = sum((archive.origins for archive in used), Counter())
            else:
                each.refuse(f"its code is in {', '.join(each.part.search_paths)}, and no such file is there")


def _set_extras_aside(judgements: list[Judgement], gpu: TargetId) -> None:
    """Beside code that the GPU can use, a build for other hardware is one that the program won't load."""
    with_code = [each for each in judgements if each.targets]
    usable = any(each.verdict is not Verdict.UNSUPPORTED for each in with_code if not each.optional)
    runtimes = [each for each in judgements if isinstance(each.part, RuntimeFile)]
    has_native_runtime = any(each.verdict is Verdict.NATIVE for each in runtimes)
    for each in judgements:
        if isinstance(each.part, Opaque) and each.part.maker and with_code:
            each.optional = True
        elif isinstance(each.part, RuntimeFile) and has_native_runtime:
            each.optional = each.verdict is not Verdict.NATIVE
        elif usable and not each.optional and each.part.host is None and not each.damaged:
            targets = map(TargetId.parse, each.targets)
            if not isinstance(each.part, TensileLibrary) and only_for_data_centres(targets, gpu):
                each.optional = True
                each.reasons.append("built only for data-centre chips, and programs load it on those alone")


def _set_other_releases_aside(judgements: list[Judgement]) -> bool:
    releases = defaultdict(list)
    for each in judgements:
        if not each.optional and not each.damaged:
            releases[each.part.path.parent, _ROCM_RELEASE_IN_NAME.sub("*", each.part.path.name)].append(each)
    found = False
    for group in releases.values():
        usable = [each.part.path.name for each in group if each.verdict is not Verdict.UNSUPPORTED]
        for each in group:
            if usable and each.verdict is Verdict.UNSUPPORTED:
                each.optional = found = True
                each.reasons.append(f"use the ROCm release that loads {' or '.join(usable)} instead")
    return found
