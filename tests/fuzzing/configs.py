"""YAML, as `tune` reads a config, and as `tensile show` and `tensile create` read logic."""

from fuzzing.texts import in_some_forms, one_use, saved_as, with_odd_word
from saved_text import LOGIC, SHORT_FORM, TENSILE_CONFIG

from anygfx.cli import tensile_show
from anygfx.compute.ops.measure import DEFAULT
from anygfx.compute.runtime.backend import Chip
from anygfx.enable.tensile.contents import from_logic
from anygfx.enable.tensile.logic import read_header
from anygfx.enable.tensile.releases import NEWEST
from anygfx.enable.tensile.workloads import read_workload
from anygfx.targets import lookup

mutate = with_odd_word

_TARGET = lookup("gfx1031")
_CHIP = Chip(32, _TARGET.compute_units, _TARGET.lds_bytes, _TARGET)


def seeds() -> list[bytes]:
    return in_some_forms(SHORT_FORM, TENSILE_CONFIG, LOGIC)


def plan_workload(path):
    problems = read_workload(path).problems
    for problem in {problems[0], problems[-1]}:
        problem.describe()
        problem.plan(_CHIP, DEFAULT)


def one_input(data: bytes) -> None:
    with saved_as("a.yaml", data) as path:
        with one_use():
            plan_workload(path)
        for size in (None, "64x64x64"):
            with one_use():
                tensile_show.command(path, size, as_json=len(data) % 2 == 0)
        from_logic(_CHIP, _TARGET, NEWEST, [read_header(path)])
