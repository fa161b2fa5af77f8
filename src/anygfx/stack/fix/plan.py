"""Chooses the route that takes a program to a GPU. Nothing here changes a file."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from anygfx.stack import env_script, knowledge
from anygfx.stack.check import Report, lines_of
from anygfx.stack.fix import changes, copies, record, variables
from anygfx.stack.fix.changes import Item
from anygfx.stack.fix.copies import Copies
from anygfx.stack.fix.loader import is_rocm_library
from anygfx.stack.fix.machine import Machine
from anygfx.stack.fix.override import safe_overrides
from anygfx.stack.fix.program import Program, concerns_rocm
from anygfx.stack.fix.record import Record
from anygfx.stack.fix.services import Service, service_of
from anygfx.stack.fix.variables import Variable
from anygfx.stack.hip_runtime import is_hip_file, is_runtime_file
from anygfx.stack.kernel_folders import TENSILE_VARIABLE
from anygfx.stack.port import conflicts
from anygfx.stack.rocblas import TensileLibrary
from anygfx.stack.text import command_line
from anygfx.stack.verdicts import Agreement, Judgement, Verdict
from anygfx.targets.ids import TargetId

WHERE_ROCM_IS = "If it is installed, add its folder to LD_LIBRARY_PATH, or set ROCM_PATH."

_FINDING_VARIABLES = ("LD_LIBRARY_PATH", "ROCM_PATH", "ROCM_HOME", "HIP_PATH", TENSILE_VARIABLE)
_WITHOUT_KERNELS = ("libroctx", "libroctracer", "librocm", "librocprofiler")


class Route(StrEnum):
    AS_IT_IS = "as_it_is"
    PORT = "port"
    OVERRIDE = "override"
    TENSILE_CREATE = "tensile_create"
    VULKAN = "vulkan"
    NATIVE_BUILD = "native_build"
    NONE = "none"


@dataclass
class Plan:
    program: Program
    reports: Sequence[Report]
    service: Service | None
    folder: Path
    """Where the record and the copies are kept."""
    record: Record
    """Of earlier fixes."""
    route: Route = Route.AS_IT_IS
    obstacles: list[str] = field(default_factory=list)
    """Why a port alone won't do."""
    in_place: list[Item] = field(default_factory=list)
    copies: Copies | None = None
    variables: list[Variable] = field(default_factory=list)
    """Those that aren't as they must be."""
    root_command: str | None = None
    """What to run, if this user may not make the changes."""
    advice: list[str] = field(default_factory=list)

    @property
    def gpus(self) -> list[TargetId]:
        return [report.gpu for report in self.reports]

    @property
    def uses_rocm(self) -> bool:
        """Whether the route ends with ROCm serving the GPU."""
        return self.route not in (Route.VULKAN, Route.NATIVE_BUILD, Route.NONE)

    @property
    def lacks_rocm(self) -> bool:
        """Whether a plugin needs a ROCm of which nothing was found, so that only a part can be fixed."""
        has_hip = any(is_hip_file(path.name) for path in self.program.files)
        return not has_hip and any(_has_kernels(missing.name) for missing in self.program.missing)

    @property
    def copies_to_write(self) -> Copies | None:
        copies = self.copies
        is_current = copies and copies.launcher.exists() and self.record.copies == copies.stamp
        return None if is_current else copies

    @property
    def drops_copies(self) -> bool:
        """Whether an earlier fix's copies are no longer needed, as after an upgrade that added the GPU."""
        same_gpus = self.record.copies.get("gpus") == " ".join(map(str, self.gpus))
        return self.uses_rocm and self.copies is None and same_gpus

    @property
    def has_changes(self) -> bool:
        return bool(self.in_place or self.copies_to_write or self.drops_copies)

    @property
    def blocked_kernels(self) -> list[dict[str, str]]:
        """Those of the files that are to be ported, and of those that an earlier fix ported."""
        kernels = [
            {
                "file": file.path,
                "name": kernel.kernel,
                "reason": kernel.reason,
                "gpu": str(report.gpu),
                "fails": "always" if kernel.runs_wrongly else "in_large_workgroups",
            }
            for report in self.reports
            for file in report.needed
            for kernel in file.blocked
        ]
        if self.route not in (Route.AS_IT_IS, Route.PORT, Route.TENSILE_CREATE):
            return []
        unchanged = {
            (file.path, str(report.gpu))
            for report in self.reports
            for file in report.needed
            if file.ported_from and not file.proofs
        }
        return kernels + [
            kernel for kernel in self.record.blocked_kernels if (kernel["file"], kernel["gpu"]) in unchanged
        ]


def make_plan(program: Program, reports: Sequence[Report], machine: Machine) -> Plan:
    folder = record.folder_for(program.identity)
    plan = Plan(program, reports, service_of(program.path, machine), folder, record.load(folder))
    if plan.service:
        machine = Machine(plan.service.environment, machine.gpus, machine.root)
    unseen = list(_unseen(program, reports))
    plan.obstacles = unseen or [
        *lines_of(reports, _unportable),
        *conflicts(reports),
        *_lacking_folders(program),
    ]
    if not plan.obstacles:
        _port(plan, machine)
    if plan.obstacles:
        _go_another_way(plan, machine, may_use_rocm=not unseen)
    if plan.uses_rocm:
        wanted = [*variables.without_overrides(machine.environment), *plan.variables]
        plan.variables = [*wanted, *variables.for_rocm(reports, program, machine)]
    latest = {variable.name: variable for variable in plan.variables}
    plan.variables = [
        variable for variable in latest.values() if machine.environment.get(variable.name) != variable.value
    ]
    return plan


def _unseen(program: Program, reports: Sequence[Report]) -> Iterator[str]:
    """Nothing is proved of a program whose GPU code can't all be read."""
    for name, user, is_required in dict.fromkeys(program.missing):
        if is_required and _has_kernels(name):
            yield f"{name}, which {user.name} needs, can't be found. {WHERE_ROCM_IS}"
    yield from (f"{file.path} can't be read: {file.reasons[0]}" for file in reports[0].files if file.damaged)
    if program.is_ollama and not any(concerns_rocm(path, file.host) for path, file in program.files.items()):
        yield "Its ROCm libraries aren't installed. They are a separate download, ollama-linux-amd64-rocm."
    elif reports[0].verdict is Verdict.NO_GPU_CODE or not any(
        file.targets or file.reasons for file in reports[0].files
    ):
        doubt = (
            " If it starts a program that its text doesn't name, name that one." if program.is_script else ""
        )
        yield f"Nothing that it loads holds code for AMD GPUs.{doubt}"


def _has_kernels(library: str) -> bool:
    is_plain = is_runtime_file(library) or library.startswith(_WITHOUT_KERNELS)
    return is_rocm_library(library) and not is_plain and not knowledge.optional_part(library)


def _unportable(report: Report) -> Iterator[str]:
    return (f"{file.path}: {why}." for file in report.needed if (why := _why_unportable(file)))


def _why_unportable(file: Judgement) -> str | None:
    """Kernels that can't be ported fail loudly, but these would give no results or wrong ones."""
    if file.verdict is Verdict.UNSUPPORTED:
        return "; ".join(file.reasons[:2])
    if file.agreement is Agreement.DISAGREES:
        return file.reasons[-1]
    return f"its nearest code, for {file.donor}, is of another family" if file.crosses_families else None


def _lacking_folders(program: Program) -> Iterator[str]:
    for library, folder in program.tensile_folders.items():
        if folder is None:
            yield f"{library}: its GEMM kernels can't be found, in rocblas/library or by {TENSILE_VARIABLE}."


def _port(plan: Plan, machine: Machine, rocblas_to_build_for: Path | None = None) -> None:
    items = changes.items_for(plan.reports)
    if rocblas_to_build_for:
        items = [item for item in items if not isinstance(item.part, TensileLibrary)]
    # Copies in the folder of one user are of no use to a service, or to the user who called sudo.
    copied = (
        []
        if plan.service or "SUDO_USER" in machine.environment
        else changes.to_copy(items, plan.program, machine)
    )
    in_place = [item for item in items if not any(item is copy for copy in copied)]
    unwritable = [folder for item in in_place for folder in item.unwritable_folders]
    if read_only := next(filter(_is_read_only, unwritable), None):
        plan.obstacles.append(
            f"{read_only} is on a read-only file system, and the program wouldn't load a copy."
        )
        return
    plan.in_place = in_place
    plan.route = Route.TENSILE_CREATE if rocblas_to_build_for else Route.PORT if items else Route.AS_IT_IS
    if copied or rocblas_to_build_for:
        env_script.refuse_unusable(plan.folder)
        plan.copies = Copies(
            plan.folder / copies.FOLDER, plan.program, plan.gpus, copied, rocblas_to_build_for
        )
    if unwritable:
        plan.root_command = _as_root(plan, machine)
        if overrides := safe_overrides(plan.reports, machine):
            assignments = " ".join(f"{name}={value}" for name, value, _ in overrides)
            plan.advice.append(f"Without root, start it with {assignments}: {overrides[0].why}")
    if plan.program.is_ollama or not items:
        return
    if plan.reports[0].program and plan.reports[0].program.loads_own_copy:
        plan.advice += lines_of(plan.reports, _native_builds)


def _go_another_way(plan: Plan, machine: Machine, may_use_rocm: bool) -> None:
    reports, program = plan.reports, plan.program
    has_every_folder = None not in program.tensile_folders.values()
    if may_use_rocm and has_every_folder and (overrides := safe_overrides(reports, machine)):
        plan.route, plan.variables = Route.OVERRIDE, overrides
        return
    if may_use_rocm and (rocblas := _lacks_only_gemm_kernels(plan)):
        _port(plan, machine, rocblas)
        if plan.route is Route.TENSILE_CREATE:
            return
    native = lines_of(reports, _native_builds) if may_use_rocm else []
    vulkan = any("ggml-vulkan" in path.name for path in program.files)
    if vulkan and not reports[0].damaged:
        plan.route, plan.advice = Route.VULKAN, native if not program.is_ollama else []
        plan.variables = list(variables.for_backend(reports, "vulkan"))
        if not program.is_ollama and any("ggml-hip" in path.name for path in program.files):
            plan.variables.append(
                Variable("HIP_VISIBLE_DEVICES", "-1", "it keeps ggml's ROCm backend off the GPU.")
            )
        return
    plan.route = Route.NATIVE_BUILD if native else Route.NONE
    others = lines_of(reports, lambda report: knowledge.other_routes(report.program, report.gpu.row))
    plan.advice = [*native, *others] if may_use_rocm else []


def _native_builds(report: Report) -> list[str]:
    return knowledge.native_builds(report.program, report.gpu.row)


def _lacks_only_gemm_kernels(plan: Plan) -> Path | None:
    """The rocBLAS that a library from `tensile create` would complete."""

    program = plan.program
    rest = [
        file for report in plan.reports for file in report.needed if not isinstance(file.part, TensileLibrary)
    ]
    can_be_told = changes.has_one_tensile_folder(program) and not (
        program.is_ollama or plan.service or os.name == "nt"
    )
    is_enough = can_be_told and not any(map(_why_unportable, rest)) and not any(conflicts(plan.reports))
    return next(iter(program.tensile_folders)) if is_enough else None


def _is_read_only(folder: Path) -> bool:
    return sys.platform != "win32" and bool(os.statvfs(folder).f_flag & os.ST_RDONLY)


def as_root(path: Path, *options: object, machine: Machine) -> str:
    """sudo drops the variables by which the libraries were found, and the PATH on which anygfx is."""
    kept = [f"{name}={value}" for name in _FINDING_VARIABLES if (value := machine.environment.get(name))]
    prefix = [] if os.name == "nt" else ["sudo", *(["env", *kept] if kept else [])]
    return command_line(*prefix, sys.executable, "-m", "anygfx", "fix", path, *options)


def _as_root(plan: Plan, machine: Machine) -> str:
    return as_root(
        plan.program.path, *(word for gpu in plan.gpus for word in ("--gpu", gpu)), machine=machine
    )
