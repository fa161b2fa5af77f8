"""From a log to its likely causes, by the rules in `data/causes.toml`."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from anygfx.errors import UnknownGpu
from anygfx.stack import knowledge
from anygfx.targets import TARGETS, Target, lookup

MOST_CAUSES = 3

_MOST_EVIDENCE_LINES = 3
_LONGEST_EVIDENCE = 300
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,20}m")
_CHIP = r"(?:amdgcn-amd-amdhsa--)?(gfx[0-9a-f]{3,4})\b"
# Places where a program names the GPU in use, as against the targets that it was built for.
_CHIP_IN_USE = re.compile(
    r"(?:for gpu arch ?: ?|gpu_type=|gfx_target=|compute=|when compiling for |for isa:? |device isa "
    r"|amd arch: |no compatible code objects found for: "
    rf"|device \d+: [^\n]{{0,80}}?, |gcnarchname[=:' ]{{1,3}}){_CHIP}"
)
_PRODUCT = re.compile(r"\brx ?\d{3,4}[ms]?(?: ?(?:xtx|xt|gre))?\b|radeon(?:\(tm\))? \d{3,4}[ms]\b")
_CIRCUMSTANCES = {
    "override": r"hsa_override_gfx_version(_\d+)?[\"']? ?[=:] ?[\"']?\d",
    "windows": r"\b[a-z]:\\|\.dll\b|\.exe\b|_windows\.go|exception code: 0x",
}
_NVIDIA = re.compile(r"\bsm_\d\d|(?<!found no )nvidia|geforce|libcud")
_AMD = re.compile(r"\b(amd|radeon|roc[a-z]|hip|gfx\d|hsa_|miopen)")


@dataclass(frozen=True)
class Cause:
    kind: str
    cause: str
    evidence: list[str]
    confirm: list[str]
    fix: list[str]
    avoid: list[str]


class Log:
    def __init__(self, text: str) -> None:
        lines = (" ".join(line.split()) for line in _COLOUR.sub("", text).splitlines())
        self._lines = list(dict.fromkeys(filter(None, lines)))
        self.lower = "\n".join(self._lines).lower()

    def evidence(self, pattern: str) -> str | None:
        """The line that matches. A terminal or a mail program may have wrapped it at any space."""
        match = _compiled(pattern).search(self.lower)
        if match is None:
            return None
        first = self.lower.count("\n", 0, match.start())
        line = " ".join(self._lines[first : first + match[0].count("\n") + 1])
        if len(line) <= _LONGEST_EVIDENCE:
            return line
        start = max(match.start() - self.lower.rfind("\n", 0, match.start()) - _LONGEST_EVIDENCE // 3, 0)
        return "..." * bool(start) + line[start : start + _LONGEST_EVIDENCE] + "..."

    @functools.cached_property
    def gpus(self) -> list[Target]:
        """The GPUs that it names. A product's name is believed first, as no override changes it."""
        found = []
        for product in dict.fromkeys(_PRODUCT.findall(self.lower)):
            with contextlib.suppress(UnknownGpu):
                found.append(lookup(product))
        if not found and not self.evidence(_CIRCUMSTANCES["override"]):
            found = [TARGETS[name] for name in _CHIP_IN_USE.findall(self.lower) if name in TARGETS]
        return list(dict.fromkeys(found))

    def circumstances(self) -> set[str]:
        found = {name for name, pattern in _CIRCUMSTANCES.items() if self.evidence(pattern)}
        chips = [TARGETS[name] for name in _CHIP_IN_USE.findall(self.lower) if name in TARGETS]
        if len({each.apu for each in (*self.gpus, *chips)}) > 1 and "override" not in found:
            found.add("both_kinds")
        return found

    @property
    def is_about_nvidia(self) -> bool:
        """PyTorch says "CUDA error" on both makers' GPUs, in the same words."""
        return bool(_NVIDIA.search(self.lower)) and not _AMD.search(self.lower)


def explain(log: Log, gpu: Target | None) -> list[Cause]:
    """The likeliest first. A log that no rule fits gets none."""
    if gpu is None and log.is_about_nvidia:
        return []
    circumstances = log.circumstances()
    have = knowledge.traits(gpu) | circumstances
    scored = []
    for rule in knowledge.load("causes")["cause"]:
        signs = sorted(_matching(rule["signs"], log, have), key=lambda each: -each[0])
        if signs:
            hints = list(_matching(rule.get("hints", ()), log, have))
            score = signs[0][0] + sum(weight for weight, _ in hints)
            scored += [(score, rule, [line for _, line in signs + hints if line])] * (score > 0)
    scored.sort(key=lambda each: -each[0])
    program = knowledge.program_in_log(log.lower)
    return [_worded(rule, lines, gpu, circumstances, program) for _, rule, lines in scored[:MOST_CAUSES]]


def _matching(clues: list[Mapping[str, Any]], log: Log, have: frozenset[str]) -> Iterator[tuple[int, str]]:
    for clue in clues:
        if knowledge.holds(clue.get("when", ()), have):
            line = log.evidence(clue["text"]) if "text" in clue else ""
            if line is not None:
                yield clue["weight"], line


def _worded(
    rule: Mapping[str, Any],
    lines: list[str],
    gpu: Target | None,
    circumstances: set[str],
    program: knowledge.Program | None,
) -> Cause:
    def said(*keys: str, source: Mapping[str, Any] = rule) -> list[str]:
        return [line for key in keys for line in knowledge.said(source.get(key, ()), gpu, circumstances)]

    confirm, fix, avoid = said("confirm"), said("fix"), said("avoid")
    if rule.get("needs_code"):
        routes = knowledge.load("causes")["needs_code"]
        confirm += said("confirm", source=routes)
        fix += knowledge.native_builds(program, gpu) + said("fix", source=routes)
        fix += knowledge.other_routes(program, gpu) + knowledge.said(program.advice if program else (), gpu)
        avoid += said("avoid", source=routes)
    evidence = list(dict.fromkeys(lines))[:_MOST_EVIDENCE_LINES]
    return Cause(rule["kind"], " ".join(rule["cause"].split()), evidence, confirm, fix, avoid)


@functools.cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern.replace(" ", r"\s"))
