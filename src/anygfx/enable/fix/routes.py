"""Chooses the route that takes a program to a GPU. Nothing here changes a file."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from anygfx.enable.fix import changes, copies, obstacles, record, variables
from anygfx.enable.fix.changes import Item
from anygfx.enable.fix.copies import Copies
from anygfx.enable.fix.machine import Machine
from anygfx.enable.fix.override import safe_overrides
from anygfx.enable.fix.plan import Plan, Route
from anygfx.enable.fix.program import Program
from anygfx.enable.fix.services import service_of
from anygfx.enable.knowledge import Setting
from anygfx.enable.port import env_script
from anygfx.enable.port.check import Report, gpu_options, lines_of
from anygfx.enable.port.rocblas import TensileLibrary


def make_plan(program: Program, reports: Sequence[Report], machine: Machine) -> Plan:
    folder = record.folder_for(program.identity)
    plan = Plan(program, reports, service_of(program.path, machine), folder, record.load(folder))
    if plan.service:
        machine = Machine(plan.service.environment, machine.gpus, machine.root)
    unseen = list(obstacles.unseen(program, reports[0]))
    plan.obstacles = unseen or list(obstacles.unportable(program, reports))
    if unseen:
        _leave_rocm(plan, native_builds=[])
    elif not (_try_port(plan, machine) or _try_override(plan, machine) or _try_own_gemm(plan, machine)):
        _leave_rocm(plan, lines_of(reports, Report.native_builds))
        if plan.route is not Route.VULKAN:
            plan.advice += lines_of(reports, Report.other_routes)
    if plan.uses_rocm:
        plan.variables[:0] = variables.without_overrides(plan.gpus, machine)
        plan.variables += variables.for_rocm(reports, program, machine)
    latest = {variable.name: variable for variable in plan.variables}.values()
    plan.variables = [
        variable for variable in latest if machine.environment.get(variable.name) != variable.value
    ]
    return plan


def _try_port(plan: Plan, machine: Machine) -> bool:
    if plan.obstacles or not _place(plan, changes.items_for(plan.reports), machine):
        return False
    if plan.in_place or plan.copies:
        plan.route, known = Route.PORT, plan.reports[0].program
        if known and known.loads_own_copy:  # so a native build is one download
            plan.advice += lines_of(plan.reports, Report.native_builds)
    return True


def _try_override(plan: Plan, machine: Machine) -> bool:
    if None not in plan.program.tensile_folders.values():
        plan.variables = safe_overrides(plan.reports, machine)
    if plan.variables:
        plan.route = Route.OVERRIDE
    return bool(plan.variables)


def _try_own_gemm(plan: Plan, machine: Machine) -> bool:
    program, reports = plan.program, plan.reports
    has_launcher = not (program.is_ollama or plan.service or os.name == "nt")
    lacking = any(obstacles.unportable(program, reports)) and obstacles.only_gemm_kernels_lack(reports)
    if not (lacking and has_launcher and changes.has_one_tensile_folder(program)):
        return False
    items = [item for item in changes.items_for(reports) if not isinstance(item.part, TensileLibrary)]
    if not _place(plan, items, machine, next(iter(program.tensile_folders))):
        return False
    plan.route = Route.TENSILE_CREATE
    return True


def _place(plan: Plan, items: list[Item], machine: Machine, rocblas_to_build_for: Path | None = None) -> bool:
    """Says where each item is written, unless there is one that can't be."""
    # Copies in the folder of one user are of no use to a service, or to the user who called sudo.
    is_for_others = plan.service or "SUDO_USER" in machine.environment
    copied = [] if is_for_others else changes.to_copy(items, plan.program, machine)
    in_place = [item for item in items if item not in copied]
    unwritable = [folder for item in in_place for folder in item.unwritable_folders]
    if read_only := next(filter(_is_read_only, unwritable), None):
        plan.obstacles.append(f"{read_only} is on a read-only file system, and a copy wouldn't be loaded.")
        return False
    plan.in_place = in_place
    if copied or rocblas_to_build_for:
        env_script.refuse_unusable(plan.folder, f"set {record.VARIABLE} to another folder")
        folder = plan.folder / copies.FOLDER
        plan.copies = Copies(folder, plan.program, plan.reports, copied, rocblas_to_build_for)
    if unwritable:
        plan.root_command = machine.fix_as_root(plan.program.path, *gpu_options(plan.reports))
        if overrides := safe_overrides(plan.reports, machine):
            assignments = " ".join(override.assignment for override in overrides)
            plan.advice.append(f"Without root, start it with {assignments}: {overrides[0].why}")
    return True


def _leave_rocm(plan: Plan, native_builds: list[str]) -> None:
    """The routes that `fix` can only describe."""
    backends = " ".join(path.name for path in plan.program.files)
    plan.advice += native_builds
    if "ggml-vulkan" not in backends or plan.reports[0].damaged:
        plan.route = Route.NATIVE_BUILD if native_builds else Route.NONE
        return
    plan.route, plan.variables = Route.VULKAN, variables.for_backend(plan.reports, "vulkan")
    if "ggml-hip" in backends and not plan.program.is_ollama:
        plan.variables.append(Setting("HIP_VISIBLE_DEVICES", "-1", "it keeps ggml's ROCm backend idle."))


def _is_read_only(folder: Path) -> bool:
    return sys.platform != "win32" and bool(os.statvfs(folder).f_flag & os.ST_RDONLY)
