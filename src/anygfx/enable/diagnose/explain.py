"""From a log to its likely causes, by the rules in `data/causes.toml`."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from anygfx.enable import knowledge
from anygfx.targets import TARGETS, Target
from anygfx.targets.names import chips_of_product

_MOST_CAUSES = 3
_MOST_EVIDENCE_LINES = 3
_LONGEST_EVIDENCE = 300
# Places where a program names the GPU in use, as against the targets that it was built for.
_BEFORE_THE_CHIP_IN_USE = (
    r"for gpu arch ?: ?",
    r"gpu_type=",
    r"gfx_target=",
    r"compute=",
    r"when compiling for ",
    r"for isa:? ",
    r"device isa ",
    r"amd arch: ",
    r"no compatible code objects found for: ",
    r"device \d{1,4}: .{0,80}?, ",
    r"gcnarchname[=:' ]{1,3}",
)
_CHIP = r"(?:amdgcn-amd-amdhsa--)?(gfx[0-9a-f]{3,4})\b"
_PRODUCTS = (r"rx(?<!\wrx) ?\d{3,4}[ms]?(?: ?(?:xtx|xt|gre))?\b", r"radeon(?:\(tm\))? \d{3,4}[ms]\b")
_CIRCUMSTANCES = {
    "override": r"hsa_override_gfx_version(_\d{1,4})?[\"']? ?[=:] ?[\"']?\d",
    "windows": r"\b[a-z]:\\|\.dll\b|\.exe\b|_windows\.go|exception code: 0x",
}
_NVIDIA = r"\bsm_\d\d|(?<!found no )nvidia|geforce|libcud"
_AMD = r"\bamd|\bradeon|\broc[a-z]|\bhip|\bgfx\d|\bhsa_|\bmiopen"


@dataclass(frozen=True)
class Cause:
    kind: str
    cause: str
    evidence: list[str]
    confirm: list[str]
    fix: list[str]
    avoid: list[str]


class Log:
    def __init__(self, *pieces: str) -> None:
        """From cleaned text, some lines at a time."""
        lines: dict[str, None] = {}
        for piece in pieces:
            lines |= dict.fromkeys(filter(None, map(str.strip, _single_spaced(piece).split("\n"))))
        self._lines = list(lines)
        self.lower = "\n".join(self._lines).lower()
        self._has = functools.cache(self.lower.__contains__)
        self.evidence = functools.cache(self._evidence)

    def _evidence(self, pattern: str) -> str | None:
        """The first line that matches. A terminal or a mail program may have wrapped it at any space."""
        # Looking for plain words takes a small part of a pattern's time, and rules out nearly every one.
        possible = [
            alternative for alternative, words in _alternatives(pattern) if all(map(self._has, words))
        ]
        matches = filter(None, (alternative.search(self.lower) for alternative in possible))
        match = min(matches, key=re.Match.start, default=None)
        if match is None:
            return None
        first = self.lower.count("\n", 0, match.start())
        line = " ".join(self._lines[first : first + match[0].count("\n") + 1])
        if len(line) <= _LONGEST_EVIDENCE:
            return line
        start = max(match.start() - self.lower.rfind("\n", 0, match.start()) - _LONGEST_EVIDENCE // 3, 0)
        return ("..." if start else "") + line[start : start + _LONGEST_EVIDENCE] + "..."

    @functools.cached_property
    def gpus(self) -> list[Target]:
        """The GPUs that it names. A product's name is believed first, as no override changes it."""
        names = (name for pattern in _PRODUCTS for name in re.findall(pattern, self.lower))
        chips = [] if self.evidence(_CIRCUMSTANCES["override"]) else self._chips
        found: list[Target] = []
        for rows in map(chips_of_product, dict.fromkeys(names)):
            found += [row for row in rows if row in chips] or rows  # a product may be one of several chips
        return list(dict.fromkeys(found)) or chips

    @functools.cached_property
    def _chips(self) -> list[Target]:
        names = (
            name for before in _BEFORE_THE_CHIP_IN_USE for name in re.findall(before + _CHIP, self.lower)
        )
        return [TARGETS[name] for name in dict.fromkeys(names) if name in TARGETS]

    def circumstances(self) -> set[str]:
        found = {name for name, pattern in _CIRCUMSTANCES.items() if self.evidence(pattern)}
        if len({chip.apu for chip in (*self.gpus, *self._chips)}) > 1 and "override" not in found:
            found.add("both_kinds")
        return found

    @property
    def is_about_nvidia(self) -> bool:
        """PyTorch says "CUDA error" on both makers' GPUs, in the same words."""
        return bool(self.evidence(_NVIDIA)) and not self.evidence(_AMD)


def explain(log: Log, gpu: Target | None) -> list[Cause]:
    """The likeliest first. A log that no rule fits gets none."""
    if gpu is None and log.is_about_nvidia:
        return []
    circumstances = log.circumstances()
    have = knowledge.traits(gpu) | circumstances
    scored = []
    for rule in knowledge.load("causes")["cause"]:
        signs = sorted(_matching(rule["signs"], log, have), key=lambda row: -row[0])
        if signs:
            hints = list(_matching(rule.get("hints", ()), log, have))
            score = signs[0][0] + sum(weight for weight, _ in hints)
            scored += [(score, rule, [line for _, line in signs + hints if line])] if score > 0 else []
    scored.sort(key=lambda row: -row[0])
    program = next((program for program in knowledge.programs() if log.evidence(program.log)), None)
    return [_worded(rule, lines, gpu, circumstances, program) for _, rule, lines in scored[:_MOST_CAUSES]]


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
        fix += _if_parts_lack_code(program, gpu)
    if name := rule.get("lacking"):
        # The log need not name the program that called the part.
        (part,) = (part for part in knowledge.optional_parts() if part.name == name)
        fix += map(str, part.settings(gpu))
    if rule.get("suggests_vulkan"):
        fix += map(str, knowledge.settings(program, gpu, backend="vulkan"))
    evidence = list(dict.fromkeys(lines))[:_MOST_EVIDENCE_LINES]
    return Cause(rule["kind"], " ".join(rule["cause"].split()), evidence, confirm, fix, avoid)


def _if_parts_lack_code(program: knowledge.Program | None, gpu: Target | None) -> Iterator[str]:
    """The optional parts of such a build may lack the GPU's code too, and a port leaves them alone."""
    for part in knowledge.optional_parts():
        needed = knowledge.settings(program, gpu, [part.name])
        if assignments := [setting.assignment for setting in part.settings(gpu) if setting in needed]:
            yield f"If its {part.name} has no kernels for {gpu} either, also set {' and '.join(assignments)}."


def _single_spaced(text: str) -> str:
    text = text.replace("\t", " ")
    while "  " in text:
        text = text.replace("  ", " ")
    return text


@functools.cache
def _alternatives(pattern: str) -> list[tuple[re.Pattern[str], list[str]]]:
    """Each alternative of a pattern, with the plain words that any match of it holds, the longest first."""
    # Whatever a match need not spell out is blanked, in place.
    outline = pattern
    for part in (r"\\x..|\\.", r"\[[^\]]*\]", r"\([^()]*\)", r"[^|](?:[?*]|\{[\d,]*\})"):
        while match := re.search(part, outline):
            outline = outline[: match.start()] + " " * len(match[0]) + outline[match.end() :]
    return [
        (
            re.compile(pattern[match.start() : match.end()].replace(" ", r"\s")),
            sorted(re.findall(r"\w{3,}", match[0]), key=len, reverse=True),
        )
        for match in re.finditer(r"[^|]+", outline)
    ]
