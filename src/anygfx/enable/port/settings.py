"""The environment variables that a checked program needs, beyond a port."""

from __future__ import annotations

from collections.abc import Iterable

from anygfx.enable import knowledge
from anygfx.enable.knowledge import Backend, Setting
from anygfx.enable.port.check import Report
from anygfx.enable.port.verdicts import Verdict
from anygfx.targets import TARGETS


def lacking_parts(report: Report) -> dict[str, bool]:
    """For each optional part among the files, whether it lacks the GPU's kernels."""
    lacking: dict[str, bool] = {}
    for file in report.files:
        if part := knowledge.optional_part(file.part.listed_as):
            lacking[part.name] = lacking.get(part.name, False) or file.verdict.rank > Verdict.NATIVE.rank
    return lacking


def settings_for(report: Report, backend: Backend = "rocm") -> list[Setting]:
    """A ported library takes the GPU for its donor, so what the donor needs is needed too."""
    lacking = [name for name, lacks in lacking_parts(report).items() if lacks]
    donor = report.donor or report.ported_from
    targets = [TARGETS[donor], report.gpu.row] if donor else [report.gpu.row]
    needed = {
        setting.name: setting
        for target in targets
        for setting in knowledge.settings(report.program, target, lacking, backend)
    }
    return list(needed.values())


def with_settings(steps: Iterable[str], report: Report) -> list[str]:
    """The steps, and then the variables that none of them mentions."""
    lines = list(steps)
    needed = [] if report.verdict is Verdict.UNSUPPORTED else settings_for(report)
    return lines + [str(setting) for setting in needed if setting.assignment not in " ".join(lines)]
