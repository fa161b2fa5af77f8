"""What `fix` means to do for a program."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from anygfx.enable.fix.changes import Item
from anygfx.enable.fix.copies import Copies
from anygfx.enable.fix.obstacles import has_kernels
from anygfx.enable.fix.program import Program
from anygfx.enable.fix.record import Record
from anygfx.enable.fix.services import Service
from anygfx.enable.knowledge import Setting
from anygfx.enable.knowledge.hip_runtime import is_hip_file
from anygfx.enable.port.check import Report
from anygfx.targets.ids import TargetId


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
    variables: list[Setting] = field(default_factory=list)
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
        return not has_hip and any(has_kernels(missing.name) for missing in self.program.missing)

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
        if self.route not in (Route.AS_IT_IS, Route.PORT, Route.TENSILE_CREATE):
            return []
        files = [(file, str(report.gpu)) for report in self.reports for file in report.needed]
        kernels = [
            {
                "file": file.path,
                "name": kernel.kernel,
                "reason": kernel.reason,
                "gpu": gpu,
                "fails": "always" if kernel.runs_wrongly else "in_large_workgroups",
            }
            for file, gpu in files
            for kernel in file.blocked
        ]
        unchanged = {(file.path, gpu) for file, gpu in files if file.ported_from and not file.proofs}
        return kernels + [
            kernel for kernel in self.record.blocked_kernels if (kernel["file"], kernel["gpu"]) in unchanged
        ]
