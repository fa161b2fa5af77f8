"""AMD graphics adapters as the operating system lists them, for where there is no KFD topology."""

from __future__ import annotations

import contextlib
import importlib
import re
from collections.abc import Iterator
from pathlib import Path

from anygfx.targets.machine import Gpu, by_pci_id

_AMD = 0x1002
_DISPLAY_AND_ACCELERATOR = (0x03, 0x12)
_WINDOWS_DISPLAYS = r"SYSTEM\CurrentControlSet\Control\Class\{4d36e968-e325-11ce-bfc1-08002be10318}"


def on_pci_bus(sysfs: Path) -> list[Gpu]:
    """Linux lists these whether or not a driver has taken them."""
    found: list[Gpu] = []
    for device in sorted(sysfs.glob("bus/pci/devices/*")):
        with contextlib.suppress(OSError, ValueError):
            vendor, kind, pci_id = (
                int((device / name).read_text(), 16) for name in ("vendor", "class", "device")
            )
            if vendor == _AMD and kind >> 16 in _DISPLAY_AND_ACCELERATOR:
                found.append(_gpu(len(found) + 1, pci_id))
    return found


def in_windows_registry() -> list[Gpu]:
    found: list[Gpu] = []
    for values in _display_drivers():
        match = re.search(rf"ven_{_AMD:04x}&dev_([0-9a-f]{{4}})", str(values.get("MatchingDeviceId")), re.I)
        if match:
            memory = values.get("HardwareInformation.qwMemorySize")
            size = memory if isinstance(memory, int) else None
            found.append(_gpu(len(found) + 1, int(match[1], 16), str(values.get("DriverDesc", "")), size))
    return found


def _display_drivers() -> Iterator[dict[str, object]]:
    registry = importlib.import_module("winreg")
    with (
        contextlib.suppress(OSError),
        registry.OpenKey(registry.HKEY_LOCAL_MACHINE, _WINDOWS_DISPLAYS) as root,
    ):
        for index in range(registry.QueryInfoKey(root)[0]):
            with contextlib.suppress(OSError), registry.OpenKey(root, registry.EnumKey(root, index)) as key:
                yield dict(
                    registry.EnumValue(key, number)[:2] for number in range(registry.QueryInfoKey(key)[1])
                )


def _gpu(node: int, pci_id: int, product: str | None = None, memory_bytes: int | None = None) -> Gpu:
    row = by_pci_id(pci_id)
    chip, wave_size = (row.name, row.wave_sizes[0]) if row else (None, None)
    return Gpu(node, chip, pci_id, wave_size, memory_bytes=memory_bytes, product=product or None)
