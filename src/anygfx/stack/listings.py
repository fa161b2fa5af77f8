"""Saved descriptions of a machine: what `rocminfo` printed, and copies of the KFD topology."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
from pathlib import Path

from anygfx.errors import BadValue, UnknownGpu
from anygfx.targets import Target, lookup
from anygfx.targets.machine import Gpu, by_pci_id, read_node, read_properties

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_AGENT = re.compile(r"^[\s>*]*Agent\s+\d+[\s*]*$", re.M)
_FIELD = re.compile(r"^[ \t>]*([A-Za-z][A-Za-z ]{0,30}):(.*)$", re.M)
_POOL = re.compile(r"Segment:\s*GLOBAL[^\n]*[\s>]*Size:\s*(\d{1,15})\S*\s*KB")
_NODES_BELOW = ("", "nodes", "topology/nodes", "kfd/topology/nodes", "class/kfd/kfd/topology/nodes")
_MORE_NODES_BELOW = ("sys/class/kfd/kfd/topology/nodes", "devices/virtual/kfd/kfd/topology/nodes")


def parse_rocminfo(text: str) -> list[Gpu]:
    text = "\n".join(_COLOUR.sub("", text).replace("\xa0", " ").splitlines())
    agents = _AGENT.split(text)[1:]
    if not agents:
        raise BadValue("it lists no agent. If it is rocminfo's error message, give it to `anygfx explain`")
    gpus = []
    for position, agent in enumerate(agents):
        # The first of each name counts: an ISA has a name too.
        fields = {
            " ".join(name.lower().split()): value.strip() for name, value in _FIELD.findall(agent)[::-1]
        }
        if "device type" not in fields and not fields.get("name", "").startswith("gfx"):
            continue
        if fields.get("device type", "GPU").upper() == "GPU":
            gpus.append(_gpu_from(fields, agent, position))
    return gpus


def read_topology(path: Path) -> list[Gpu]:
    """From /sys or any folder on the way down to one node, or from loose `properties` files."""
    os.stat(path)
    listings = _listings(path)
    if not any("simd_count" in read_properties(each) for each in listings.values()):
        raise BadValue(f"{path} holds no KFD topology: expected a copy of /sys/class/kfd/kfd/topology")
    return [gpu for node, each in sorted(listings.items()) if (gpu := read_node(each, node))]


def merged(from_topology: list[Gpu], from_rocminfo: list[Gpu]) -> list[Gpu]:
    """The topology has the truth, and rocminfo the names."""
    unused, gpus = list(from_rocminfo), []
    for gpu in from_topology:
        if twin := next((each for each in unused if each.pci_id == gpu.pci_id), None):
            unused.remove(twin)
            memory = gpu.memory_bytes or twin.memory_bytes
            gpu = dataclasses.replace(gpu, product=twin.product, shown_as=twin.shown_as, memory_bytes=memory)
        gpus.append(gpu)
    return gpus + unused


def _listings(path: Path) -> dict[int, Path]:
    for below in (*_NODES_BELOW, *_MORE_NODES_BELOW):
        found = [each for each in (path / below).glob("*/properties") if each.parent.name.isdecimal()]
        if found:
            return {int(each.parent.name): each for each in found}
    listings: dict[int, Path] = {}
    for each in [path] if path.is_file() else sorted(path.glob("*properties")):
        number = re.search(r"node(\d+)", each.name) or re.fullmatch(r"(\d+)", each.parent.name)
        taken = number is None or int(number[1]) in listings
        listings[max(listings, default=0) + 1 if taken or not number else int(number[1])] = each
    return listings


def _gpu_from(fields: dict[str, str], agent: str, position: int) -> Gpu:
    def number(name: str) -> int | None:
        match = re.match(r"\d{1,15}", fields.get(name, ""))
        return int(match[0]) if match else None

    shown_as, product = fields.get("name", "").partition(":")[0] or None, fields.get("marketing name") or None
    real = by_pci_id(number("chip id") or 0) or _by_product(product)
    pool, node = _POOL.search(agent), number("node")
    return Gpu(
        node=position if node is None else node,
        chip=real.name if real else shown_as,
        pci_id=number("chip id"),
        wave_size=number("wavefront size"),
        compute_units=number("compute unit"),
        memory_bytes=int(pool[1]) * 1024 if pool else None,
        product=product,
        shown_as=shown_as,
    )


def _by_product(name: str | None) -> Target | None:
    with contextlib.suppress(UnknownGpu):
        return lookup(name) if name else None
    return None
