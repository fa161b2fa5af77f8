"""Looks a machine over: its GPUs, its driver, its ROCm installations and its variables."""

from __future__ import annotations

import contextlib
import getpass
import os
import platform
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from anygfx._support.wording import command_line, sized
from anygfx.enable import knowledge
from anygfx.enable.diagnose import installations, variables
from anygfx.enable.diagnose.findings import Finding, problem
from anygfx.enable.diagnose.installations import Installation
from anygfx.enable.port.disk import text_of
from anygfx.enable.port.parts import NamedOnly
from anygfx.enable.port.settings import lacking_parts
from anygfx.enable.port.verdicts import Verdict
from anygfx.targets import TARGETS, Target, adapters, ecosystem
from anygfx.targets.compatibility import relation
from anygfx.targets.ids import TargetId
from anygfx.targets.machine import TOPOLOGY, Gpu, by_pci_id, find_gpus, override_for
from anygfx.targets.names import chips_of_product

_FIRST_KERNEL_SHARING_MEMORY = (6, 10)
_SMALL_CARVE_OUT_BYTES = 4 << 30
_HIPBLASLT = "hipBLASLt"


@dataclass
class Machine:
    gpus: list[Gpu]
    variables: dict[str, str]
    installations: list[Installation]
    system: dict[str, str] = field(default_factory=dict)
    """Empty where the GPUs come from a saved listing, which may be another machine's."""
    memory_limits: dict[int, dict[str, int]] = field(default_factory=dict)
    """An APU's carve-out and shared memory, by node."""
    findings: list[Finding] = field(default_factory=list)

    @property
    def problems(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.is_problem]

    @property
    def main_gpus(self) -> list[Gpu]:
        """Those that programs should use: the visible ones, less an integrated GPU beside a discrete one."""
        seen = variables.visible(self.gpus, self.variables) or self.gpus
        return [gpu for gpu in seen if not gpu.integrated] or seen

    @property
    def next_step(self) -> str:
        if self.problems:
            return str(self.problems[0].fix)
        chip = next((gpu.chip for gpu in self.main_gpus if gpu.target), None)
        return f"to see whether a program will run: anygfx check FOLDER{f' --gpu {chip}' if chip else ''}"


def examine(saved: list[Gpu] | None, environment: Mapping[str, str], root: Path = Path("/")) -> Machine:
    machine = Machine(saved or [], variables.relevant(environment), installations.find(environment, root))
    on_windows = saved is None and sys.platform == "win32"
    if saved is None:
        machine.system["system"] = f"{platform.system()} {platform.release()} {platform.machine()}"
        if on_windows:
            machine.gpus = adapters.in_windows_registry()
        else:
            machine.findings += _driver(machine, root)
    if not machine.gpus and not machine.problems:
        fix = "without a card, `anygfx run --gpu G -- PROGRAM` runs ROCm programs on a virtual one"
        machine.findings.append(problem("No AMD GPU was found.", fix))
    machine.findings += variables.findings(machine.gpus, machine.variables, on_windows)
    machine.findings += [*_chips(machine), *_collision(machine), *_memory(machine), *_software(machine)]
    return machine


def anonymous(text: str) -> str:
    """Without the names of the user, the host and the GPUs' serial numbers."""
    with contextlib.suppress(RuntimeError):
        if len(home := str(Path.home())) > 1:
            text = re.sub(rf"(?<![\w.-]){re.escape(home)}(?![\w.-])", "~", text)
    text = re.sub(r"(/home/|/Users/|\\Users\\)[^/\\\s:;|`]+", r"\1USER", text)
    names = {platform.node(): "HOST", platform.node().partition(".")[0]: "HOST"}
    with contextlib.suppress(OSError, KeyError):
        names[getpass.getuser()] = "USER"
    for name in filter(None, names):
        text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(name)}(?![A-Za-z0-9])", names[name], text)
    return re.sub(r"GPU-[0-9a-f]{8,}", "GPU-ID", text)


def _driver(machine: Machine, root: Path) -> Iterator[Finding]:
    machine.gpus = find_gpus(root / TOPOLOGY.relative_to("/"))
    module, device = root / "sys/module/amdgpu", root / "dev/kfd"
    version = text_of(module / "version").strip()
    own = "amdgpu, the kernel's own" if module.exists() or machine.gpus else "amdgpu is not loaded"
    machine.system["driver"] = f"amdgpu {version} (DKMS)" if version else own
    if not machine.gpus:
        machine.gpus = adapters.on_pci_bus(root / "sys")
        if (root / "dev/dxg").exists():
            yield problem(
                "This is WSL, which doesn't list its GPUs.", "run `anygfx doctor` on Windows itself"
            )
        elif machine.gpus and not module.exists():
            yield problem(
                "An AMD GPU is present, and the amdgpu driver isn't loaded.", "sudo modprobe amdgpu"
            )
        elif machine.gpus:
            fix = "see `sudo dmesg | grep -i kfd`; a container needs --device /dev/kfd --device /dev/dri"
            yield problem("The driver offers no GPU for compute.", fix)
        return
    renders = [root / f"dev/dri/renderD{gpu.render_minor}" for gpu in machine.gpus if gpu.render_minor]
    for path in (device, *renders):
        name = f"/{path.relative_to(root)}"
        usable = os.access(path, os.R_OK | os.W_OK)
        machine.system[name] = "usable" if usable else "no permission" if path.exists() else "missing"
        if not path.exists():
            yield problem(
                f"{name} is missing.", "start the container with --device /dev/kfd --device /dev/dri"
            )
        elif not usable:
            yield problem(
                f"You may not open {name}.", f"sudo usermod -aG {_group(path)} $USER, and log in again"
            )
    for gpu in (gpu for gpu in machine.gpus if gpu.integrated):
        folder = root / f"sys/class/drm/renderD{gpu.render_minor}/device"
        names = {"carve_out": "mem_info_vram_total", "shared": "mem_info_gtt_total"}
        sizes = {kind: text_of(folder / name).strip() for kind, name in names.items()}
        machine.memory_limits[gpu.node] = {
            kind: int(size) for kind, size in sizes.items() if size.isdecimal()
        }


def _chips(machine: Machine) -> Iterator[Finding]:
    for gpu in machine.gpus:
        if gpu.target is None:
            yield Finding(f"The GPU at node {gpu.node} ({gpu.chip or 'unnamed'}) is not in anygfx's table.")
        elif objection := ecosystem.hip_objection(7, gpu.target):
            yield Finding(f"{objection}.")
        if gpu.shown_as and gpu.shown_as != gpu.chip:
            yield variables.relabelling(gpu, gpu.shown_as, "An override", len(machine.gpus) > 1)
        elif gpu.shown_as and gpu.target and not by_pci_id(gpu.pci_id or 0):
            doubt = f"The PCI id at node {gpu.node} isn't known, so {gpu.chip} may be an override's name."
            if len(rows := chips_of_product(gpu.product or "")) > 1:
                doubt += f" This product may be a {' or a '.join(map(str, rows))}."
            yield Finding(doubt)


def _collision(machine: Machine) -> Iterator[Finding]:
    seen = variables.visible(machine.gpus, machine.variables)
    integrated = [gpu for gpu in seen if gpu.integrated]
    discrete = [gpu for gpu in seen if gpu.target and not gpu.integrated]
    if integrated and discrete:
        indexes = {gpu: str(index) for index, gpu in enumerate(machine.gpus)}
        fix = f"export ROCR_VISIBLE_DEVICES={','.join(indexes[gpu] for gpu in discrete)}"
        if machine.system.get("system", "").startswith("Windows"):
            fix = "set HIP_VISIBLE_DEVICES to the discrete card's number, which hipInfo.exe shows"
        yield problem(
            f"The integrated {integrated[0].chip} will collide with the discrete {discrete[0].chip}: "
            "a program may pick it, or fail for lack of code for it.",
            fix,
        )


def _memory(machine: Machine) -> Iterator[Finding]:
    release = tuple(map(int, re.findall(r"\d+", platform.release())[:2]))
    is_old = machine.system.get("system", "").startswith("Linux") and release < _FIRST_KERNEL_SHARING_MEMORY
    for gpu in (gpu for gpu in machine.main_gpus if gpu.integrated):
        is_small = gpu.memory_bytes is not None and gpu.memory_bytes <= _SMALL_CARVE_OUT_BYTES
        if is_small or is_old:
            amount = sized(gpu.memory_bytes) if gpu.memory_bytes else "memory"
            yield Finding(
                f"The {gpu.chip} is an APU, and its {amount} may be only the BIOS carve-out.",
                "from Linux 6.10 on, ROCm uses shared memory: half the RAM, or what ttm.pages_limit says",
            )
        else:
            yield Finding(f"The {gpu.chip} is an APU: its memory is the system's, shared with every program.")


def _software(machine: Machine) -> Iterator[Finding]:
    for installation in machine.installations:
        for gpu in (gpu for gpu in machine.gpus if gpu.target):
            installation.report_for(str(gpu.chip))
    for gpu in {gpu.chip: gpu for gpu in machine.main_gpus if gpu.target}.values():
        chip, override = str(gpu.chip), override_for(gpu, machine.variables)
        lacking = _lacking(machine, chip)
        shown = override.chip if override and override.chip in TARGETS else chip
        if shown != chip and relation(TargetId(shown), TargetId(chip)).always_safe:
            if machine.installations and not lacking:
                yield Finding(f"The override is stale: all that is installed has {chip} code.")
            lacking = _lacking(machine, shown)
        yield from (_lack(installation, chip) for installation in lacking)
        yield from _torch_settings(machine, TARGETS[shown])
        yield from _advice_on_software(machine, TARGETS[chip])


def _lacking(machine: Machine, chip: str) -> list[Installation]:
    serving = [installation for installation in machine.installations if _runs(installation, chip)]
    lacking = [
        installation
        for installation in machine.installations
        if not _runs(installation, chip) and not any(other.stands_in_for(installation) for other in serving)
    ]
    # A sourced env.sh puts a port in front of the system's libraries.
    if any(installation.is_first_in_line for installation in serving):
        return [installation for installation in lacking if not installation.name.startswith("ROCm")]
    return lacking


def _torch_settings(machine: Machine, target: Target) -> Iterator[Finding]:
    needed = knowledge.settings(knowledge.program_named("PyTorch"), target, [_HIPBLASLT])
    unset = [setting.assignment for setting in needed if machine.variables.get(setting.name) != setting.value]
    for torch in (installation for installation in machine.installations if installation.has_torch):
        if unset and (holder := _hipblaslt_without_kernels(machine, torch, target.name)):
            yield problem(
                f"{torch.name} calls hipBLASLt on {target}, and the one in {holder} has no kernels for it.",
                f"set {' and '.join(unset)}" if sys.platform == "win32" else f"export {' '.join(unset)}",
            )


def _hipblaslt_without_kernels(machine: Machine, torch: Installation, chip: str) -> Path | None:
    """PyTorch loads its own hipBLASLt, or else one from a package beside it, or else the system's."""
    candidates = [
        (found is not torch, found.path.parent != torch.path.parent, parts[_HIPBLASLT], found.path)
        for found in machine.installations
        if _HIPBLASLT in (parts := lacking_parts(found.report_for(chip)))
    ]
    *_, lacks_kernels, path = min(candidates, default=(False, False, False, torch.path))
    return path if lacks_kernels else None


def _advice_on_software(machine: Machine, target: Target) -> Iterator[Finding]:
    if not machine.installations and machine.system:
        routes = knowledge.native_builds(None, target) + knowledge.other_routes(None, target)
        yield Finding("No ROCm installation or Python package was found.", routes[0])
    has_ollama = any(installation.name == "Ollama" for installation in machine.installations)
    if (
        has_ollama
        and ecosystem.ollama_drops_by_default(target)
        and "OLLAMA_IGPU_ENABLE" not in machine.variables
    ):
        yield Finding("Ollama ignores this integrated GPU unless its server has OLLAMA_IGPU_ENABLE=1.")


def _runs(installation: Installation, chip: str) -> bool:
    report = installation.report_for(chip)
    return report.verdict.rank <= Verdict.NATIVE.rank or all(
        isinstance(file.part, NamedOnly) for file in report.needed
    )


def _lack(installation: Installation, chip: str) -> Finding:
    report = installation.report_for(chip)
    where = f"{installation.name} in {installation.path}"
    if report.verdict is Verdict.NATIVE:
        return problem(f"{where} has {chip} code, and none for the override's chip.", "unset the override")
    if report.exposed:
        files = ", ".join(file.part.path.name for file in report.needed if file.exposed)
        return problem(
            f"{where} may silently compute wrongly on {chip}: host and device code disagree in {files}.",
            report.port_command(),
        )
    if (package := installation.device_package_for(chip)) and ecosystem.has_amd_wheels(TARGETS[chip]):
        wanted = f"{package}=={installation.version}" if installation.version else package
        fix = f"{command_line('pip', 'install', wanted)}, with the --index-url that the others came from"
        return problem(f"{where} has no {chip} code, which comes in a package of its own.", fix)
    if report.verdict is Verdict.PORTABLE:
        return problem(
            f"{where} has no {chip} code; its {report.donor} code can be ported.", report.port_command()
        )
    reason = next(
        (file.reasons[0] for file in report.needed if file.verdict is report.verdict and file.reasons), ""
    )
    fix = command_line("anygfx", "check", installation.path, "--gpu", chip)
    return problem(f"{where} doesn't serve {chip}: {reason or report.verdict}.", f"{fix} names what works")


def _group(device: Path) -> str:
    try:
        return device.group().replace("root", "render")
    except (KeyError, OSError, NotImplementedError):
        return "render"
