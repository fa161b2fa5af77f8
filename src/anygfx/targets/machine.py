"""This machine's GPUs as the kernel driver describes them, which no override can disguise."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from anygfx._support.errors import BadValue
from anygfx._support.limits import LISTING, Limit
from anygfx._support.text import read_text
from anygfx.targets.table import TARGETS
from anygfx.targets.target import Target

TOPOLOGY = Path("/sys/class/kfd/kfd/topology/nodes")
OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"

_PROPERTY = re.compile(
    r"^[ \t]*+(simd_count|simd_per_cu|device_id|gfx_target_version|wave_front_size|drm_render_minor"
    r"|mem_banks_count|heap_type|size_in_bytes)[ \t]++(.*)",
    re.MULTILINE,
)
_VERSION = re.compile(r"\s*(\d{1,3})\.(\d{1,3})\.(\d{1,3})", re.ASCII)
_MOST_MEMORY_BANKS = 16
_VIDEO_HEAPS = (1, 2)  # the frame buffer, with and without host access


@dataclass(frozen=True)
class Gpu:
    node: int
    """Its number in the topology, which `HSA_OVERRIDE_GFX_VERSION_<n>` takes. CPUs have numbers too."""
    chip: str | None
    """The real chip, whether or not it has a row."""
    pci_id: int | None = None
    wave_size: int | None = None
    compute_units: int | None = None
    memory_bytes: int | None = None
    render_minor: int | None = None
    product: str | None = None
    shown_as: str | None = None
    """What ROCm called it, where the facts come from ROCm."""

    @property
    def target(self) -> Target | None:
        return TARGETS.get(self.chip or "")

    @property
    def integrated(self) -> bool:
        return self.target is not None and self.target.apu


@dataclass(frozen=True)
class Override:
    variable: str
    value: str

    @property
    def chip(self) -> str | None:
        """The chip that ROCm will report, or None if it can't parse the value and so finds no GPU."""
        match = _VERSION.fullmatch(self.value)
        if match is None:
            return None
        major, minor, stepping = map(int, match.groups())
        return f"gfx{major}{minor}{stepping:x}" if major < 64 and max(minor, stepping) < 256 else None


def find_gpus(nodes: Path = TOPOLOGY) -> list[Gpu]:
    """The GPUs in a KFD topology, in ROCm's order. Without the driver there are none."""
    try:
        numbers = sorted(int(name) for name in os.listdir(nodes) if name.isdecimal())
    except OSError:
        return []
    listings = {number: nodes / str(number) / "properties" for number in numbers}
    return [gpu for node, path in listings.items() if (gpu := gpu_of(read_properties(path), path, node))]


def gpu_of(facts: Mapping[str, int], listing: Path, node: int) -> Gpu | None:
    """None for a CPU, and for a GPU that a container's device rules hide."""
    if not facts.get("simd_count"):
        return None
    by_pci = by_pci_id(facts.get("device_id", 0))
    version = facts.get("gfx_target_version", 0)
    named = f"gfx{version // 10000}{version // 100 % 100}{version % 100:x}" if version else None
    simds_per_unit = facts.get("simd_per_cu") or (by_pci.simds_per_compute_unit if by_pci else None)
    banks = [
        read_properties(listing.parent / "mem_banks" / str(index) / "properties")
        for index in range(min(facts.get("mem_banks_count", 0), _MOST_MEMORY_BANKS))
    ]
    memory = sum(bank.get("size_in_bytes", 0) for bank in banks if bank.get("heap_type") in _VIDEO_HEAPS)
    return Gpu(
        node=node,
        chip=named or (by_pci.name if by_pci else None),
        pci_id=facts.get("device_id") or None,
        wave_size=facts.get("wave_front_size") or (by_pci.wave_sizes[0] if by_pci else None),
        compute_units=facts["simd_count"] // simds_per_unit if simds_per_unit else None,
        memory_bytes=memory or None,
        render_minor=facts.get("drm_render_minor") or None,
    )


def read_properties(listing: Path, read: Callable[[Path, Limit], str] = read_text) -> dict[str, int]:
    """The properties that anygfx uses, from a file of the driver's or a copy of one."""
    try:
        text = read(listing, LISTING).lower()
    except OSError:
        return {}

    def refusal(reason: str) -> BadValue:
        line = text.count("\n", 0, match.start()) + 1
        return BadValue(f"{listing}:{line}: {match[1]} {reason}")

    facts: dict[str, int] = {}
    for match in _PROPERTY.finditer(text):
        name, value = match[1], match[2].strip()
        if not (value.isdecimal() and len(value) <= 20):
            raise refusal(f"is {value[:40]!r}; expected a whole number")
        if name in facts:
            raise refusal("is given twice; save each node's properties in a file of its own")
        facts[name] = int(value)
    return facts


def by_pci_id(pci_id: int) -> Target | None:
    return next((row for row in TARGETS.values() if pci_id in row.pci_ids), None)


def override_for(gpu: Gpu, environment: Mapping[str, str] = os.environ) -> Override | None:
    """The override that ROCm applies to this GPU. An empty variable counts as set."""
    for variable in (f"{OVERRIDE}_{gpu.node}", OVERRIDE):
        if variable in environment:
            return Override(variable, environment[variable])
    return None
