"""HSA_OVERRIDE_GFX_VERSION, where it can be proved safe for everything that a program loads."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from anygfx.enable.fix.machine import Machine
from anygfx.enable.knowledge import Setting
from anygfx.enable.port import miopen
from anygfx.enable.port.check import Report, check
from anygfx.enable.port.evidence import Request
from anygfx.enable.port.verdicts import Verdict
from anygfx.targets import Target
from anygfx.targets.compatibility import ranked_donors
from anygfx.targets.ids import TargetId, override_version
from anygfx.targets.machine import OVERRIDE


def safe_overrides(reports: Sequence[Report], machine: Machine) -> list[Setting]:
    """Empty unless every GPU that needs an override has a safe one."""
    variables = []
    for report in reports:
        if report.verdict is Verdict.NATIVE:
            continue
        donor, nodes = _donor(report), [gpu.node for gpu in machine.gpus if gpu.chip == report.gpu.processor]
        if donor is None or (len(reports) > 1 and not nodes):
            return []
        # The variable without a number relabels every GPU, but is the only one that old releases read.
        is_among_others = bool(nodes) and len(nodes) < len(machine.gpus)
        why = f"the {report.gpu.processor} then passes for a {donor}, all of whose code suits it."
        names = [f"{OVERRIDE}_{node}" for node in nodes] if is_among_others else [OVERRIDE]
        variables += [Setting(name, override_version(donor), why) for name in names]
    return variables


def _donor(report: Report) -> Target | None:
    """A chip that the program serves, and all of whose code suits the GPU, even if compiled at run time."""
    if any(file.part.host and file.part.host.is_windows for file in report.needed):
        return None  # Windows has no such variable
    if any(file.runtime and file.runtime.objection(report.gpu.row) for file in report.needed):
        return None
    labels = {TargetId.parse(target) for file in report.needed for target in file.targets}
    donors = ranked_donors(labels, report.gpu)
    safe = [between for between in donors if between.always_safe and between.same_family]
    for donor in dict.fromkeys(between.donor.row for between in safe):
        request = Request(dataclasses.replace(report.gpu, processor=donor.name))
        builds = not any(miopen.cannot_build_batch_norm(file.part.path, donor) for file in report.files)
        if builds and check(report.inventories, request).verdict is Verdict.NATIVE:
            return donor
    return None
