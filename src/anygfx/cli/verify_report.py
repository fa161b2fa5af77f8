"""`anygfx verify --report`: one file of evidence that a card's owner can attach to a bug."""

from __future__ import annotations

import dataclasses
import json
import os
import platform
from functools import partial
from pathlib import Path
from typing import Any

from anygfx._support import files
from anygfx._support.wording import counted, printable
from anygfx._version import __version__
from anygfx.cli import devices
from anygfx.cli.doctor import machine_fields
from anygfx.cli.output import print_table, progress
from anygfx.compute.runtime.device import Device, chip_of
from anygfx.compute.verify.peers.race import RACES, race
from anygfx.compute.verify.probing import run_experiments
from anygfx.enable.diagnose.doctor import anonymous, examine
from anygfx.prove.driver.topology import is_stand_in
from anygfx.prove.probe.compare import Evidence, findings
from anygfx.prove.probe.plan import plan_for

_FORMAT_VERSION = 1
_AGREEMENT = 0.01  # far above any rounding
_MOST_SHOWN = 10


class Report:
    """It is saved after every step, since ROCm ends a process whose kernel faults."""

    def __init__(self, path: Path, device: Device) -> None:
        self._path, self._device = path, device
        self._fields: dict[str, Any] = {
            "format": "anygfx verify report",
            "format_version": _FORMAT_VERSION,
            "unfinished": None,
            "anygfx": __version__,
            "python": platform.python_version(),
            "device": devices.as_json(device),
            "emulated": device.is_virtual or is_stand_in(device.name),
            "environment": _anonymous(machine_fields(examine(None, os.environ))),
            "cases": [],
            "speeds": [],
            "probe": None,
        }
        self._save("cases")

    def _save(self, unfinished: str | None) -> None:
        self._fields["unfinished"] = unfinished
        text = json.dumps(self._fields, indent=1, allow_nan=False)
        files.write(self._path, f"{text}\n".encode())

    def add_case(self, fields: dict[str, Any]) -> None:
        self._fields["cases"].append(_anonymous(fields))
        self._save("cases")

    def finish(self) -> None:
        """The probe comes last: it alone runs assembly that no compiler has checked."""
        if (target := chip_of(self._device).target) and not self._device.is_virtual:
            plan, evidence = plan_for(target, self._device.wave_size), Evidence()
            with progress(len(RACES) + len(plan.batches)) as step:
                for peer, index in RACES:
                    self._save("speeds")
                    step(f"timing beside {peer}")
                    self._fields["speeds"].append(_anonymous(race(peer, index, self._device)))
                self._save("probe")
                for _ in findings(plan, partial(run_experiments, self._device), evidence):
                    step("probing instructions")
                    coverage = {"instructions": plan.instructions, "skipped": plan.skipped}
                    self._fields["probe"] = {**dataclasses.asdict(evidence), **coverage}
                    self._save("probe")
        self._save(None)

    @property
    def differences(self) -> list[dict[str, Any]]:
        return list(self._fields["probe"]["differences"]) if self._fields["probe"] else []

    def print(self) -> None:
        if probe := self._fields["probe"]:
            print("\nTimes of an emulator, not a card:" if self._fields["emulated"] else "\nTimes:")
            print_table(("Problem", "anygfx", "Peer", "Its time"), map(_speed_row, self._fields["speeds"]))
            print(
                f"\nThe probe ran {counted(probe['experiments'], 'experiment')} on {probe['instructions']} "
                f"instructions, with {counted(len(self.differences), 'difference')} from the virtual GPU."
            )
            for each in self.differences[:_MOST_SHOWN]:
                print(f"  {each['instruction']}{each['condition'] and ', ' + each['condition']}")
        else:
            print("The times and the probe need an AMD GPU, so the report has neither.")
        print(printable(f"Wrote {self._path}"))


def _anonymous(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _anonymous(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_anonymous(each) for each in value]
    return anonymous(value) if isinstance(value, str) else value


def _speed_row(speed: dict[str, Any]) -> tuple[str, str, str, str]:
    def time(seconds: float | None) -> str:
        return "-" if seconds is None else f"{seconds * 1e6:,.0f} us"

    theirs = time(speed["peer_seconds"])
    if speed["failure"]:
        theirs = f"failed: {printable(speed['failure'].splitlines()[0][:100])}"
    elif speed["relative_difference"] > _AGREEMENT:
        theirs += ", WITH ANOTHER RESULT"
    return speed["problem"] or "-", time(speed["seconds"]), speed["peer"], theirs
