"""A GPU's clock, power and temperature. A sensor that is missing or implausible reads as None."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

PCI_DEVICES = Path("/sys/bus/pci/devices")


class Reading(NamedTuple):
    clock_mhz: float | None = None
    power_watts: float | None = None
    temperature_celsius: float | None = None


_PLAUSIBLE = ((1, 10_000), (0.01, 5_000), (-50, 200))
# These are amdgpu's files for each reading, the preferred one first, and their units.
_HWMON = ((("freq1_input",), 1e-6), (("power1_average", "power1_input"), 1e-6), (("temp1_input",), 1e-3))

Sensor = Callable[[], object]


def sensors_of(pci_address: str | None, is_amd: bool) -> Callable[[], Reading]:
    sources = [] if not pci_address else _hwmon(pci_address) if is_amd else _nvml(pci_address)
    return lambda: Reading(
        *(_first_plausible(*source, *limits) for source, limits in zip(sources, _PLAUSIBLE, strict=False))
    )


def _first_plausible(sensors: Iterable[Sensor], unit: float, low: float, high: float) -> float | None:
    for sensor in sensors:
        with contextlib.suppress(Exception):  # NVML has errors of its own, and no sensor may stop a run
            if low <= (value := float(str(sensor())) * unit) <= high:
                return value
    return None


def _hwmon(pci_address: str) -> list[tuple[list[Sensor], float]]:
    folder = PCI_DEVICES / pci_address.lower() / "hwmon"
    return [
        ([file.read_text for name in names for file in folder.glob(f"*/{name}")], unit)
        for names, unit in _HWMON
    ]


def _nvml(pci_address: str) -> list[tuple[list[Sensor], float]]:
    try:
        import pynvml

        pynvml.nvmlInit()
        gpu = pynvml.nvmlDeviceGetHandleByPciBusId(pci_address)
    except Exception:
        return []
    return [
        ([lambda: pynvml.nvmlDeviceGetClockInfo(gpu, pynvml.NVML_CLOCK_SM)], 1),
        ([lambda: pynvml.nvmlDeviceGetPowerUsage(gpu)], 1e-3),
        ([lambda: pynvml.nvmlDeviceGetTemperature(gpu, pynvml.NVML_TEMPERATURE_GPU)], 1),
    ]
