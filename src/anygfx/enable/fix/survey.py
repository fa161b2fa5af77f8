"""Lists a program's GPU code, grouped by the folders in which a port would keep the originals."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from anygfx._support.files import real
from anygfx.enable.fix.program import Program, concerns_rocm
from anygfx.enable.knowledge.hip_runtime import matching
from anygfx.enable.port import miopen
from anygfx.enable.port.inventory import Inventory, inventories
from anygfx.enable.port.parts import KpackUser, NamedOnly, Part


@contextlib.contextmanager
def survey(program: Program) -> Iterator[list[Inventory]]:
    loaded = [path for path, file in program.files.items() if concerns_rocm(path, file.host)]
    # Builds for another maker's GPUs matter only as the reason why there is nothing else.
    loaded = loaded or [path for path, file in program.files.items() if file.host.other_gpu_code][:1]
    loaded += [folder for folder in program.tensile_folders.values() if folder]
    loaded += [folder for path in loaded for folder in _optional_kernels(path)]
    loaded += [program.executable] if program.executable else []
    own = [real(path) for path in program.own]
    # A walk passes over a library with no GPU code, which may yet hold sources that need mending.
    apart = [path for path in loaded if miopen.is_miopen(path) or not any(map(path.is_relative_to, own))]
    with inventories([*program.own, *apart]) as walked:
        found = [part for inventory in walked for part in inventory.parts]
        # What a link leads to is ported where it really is.
        read = [part.path for part in found if not isinstance(part, NamedOnly)]
        linked = {real(path) for path in read if real(path) != path}
        with inventories(sorted(linked)) as behind_links:
            found = [part for part in found if real(part.path) not in linked or part.path in linked]
            found += [part for inventory in behind_links for part in inventory.parts]
            parts = {part.path: part for part in found}
            yield _grouped(program, list(parts.values()), [*walked, *behind_links])


def _optional_kernels(library: Path) -> list[Path]:
    """hipBLASLt's own file doesn't tell for which chips it has kernels."""
    return matching(library.parent, "hipblaslt") if library.name.startswith("libhipblaslt") else []


def _grouped(program: Program, parts: list[Part], walked: list[Inventory]) -> list[Inventory]:
    homes = {*map(real, program.own.values()), *map(_home_of, parts)}
    roots = [home for home in sorted(homes) if homes.isdisjoint(home.parents)]
    groups = {root: Inventory(root, "folder", root) for root in roots}

    def groups_of(path: Path) -> list[Inventory]:
        """One at most, since no root lies below another."""
        return [groups[folder] for folder in (path, *path.parents) if folder in groups]

    for part in parts:
        (group,) = groups_of(part.path)
        group.parts.append(part)
        if part.host:
            group.hosts[part.path] = part.host
    for inventory in walked:
        for scope in inventory.scopes:
            for group in groups_of(scope):
                group.scopes.append(scope)
                group.is_overtaken |= inventory.is_overtaken
    records = [record for inventory in walked for record in inventory.records]
    records += [
        record for site in set(program.own.values()) for record in matching(site, "*.dist-info/RECORD")
    ]
    for record in dict.fromkeys(records):
        for group in groups_of(record) if real(record) == record else ():
            group.records.append(record)
    return [group for group in groups.values() if group.parts]


def _home_of(part: Part) -> Path:
    if isinstance(part, KpackUser):
        return Path(os.path.commonpath([path.parent for path in (part.path, *part.archives)]))
    return part.path if os.path.isdir(part.path) else part.path.parent
