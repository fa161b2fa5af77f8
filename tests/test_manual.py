"""The manual's examples run, and its links lead somewhere."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from command_line import anygfx
from enable.samples import linux_only, rocm, tree
from endurance.surroundings import inputs

from anygfx.targets.machine import Gpu

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def commands(page):
    """Less the synopses, which have brackets."""
    lines = (line.partition("  #")[0].strip() for block in blocks(page, "sh") for line in block.splitlines())
    return [line for line in lines if line.startswith("anygfx ") and "[" not in line]


def additions():
    return [block.removeprefix("+") for block in blocks("docs/contributing.md", "diff")]


def named(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@named([page for page in PAGES if blocks(page, "python")])
def test_the_python_runs(page, monkeypatch, capsys):
    monkeypatch.setenv("ANYGFX_DEVICE", "virtual:gfx1031")
    names = {}
    for block in blocks(page, "python"):
        for package in re.findall(r"^import (torch|keras)$", block, re.MULTILINE):
            pytest.importorskip(package)
        exec(block, names)
    if page.name == "README.md":
        assert capsys.readouterr().out.strip() == block.rpartition("# ")[2].strip()


# Small stand-ins for the reader's files, programs and patience.
STAND_INS = {
    r"/opt/rocm/lib": "stack",
    r"--rocblas /opt/rocm": "--rocblas-version 6.4 logic",
    r"~/": "",
    r"-- (rocminfo|ctest|DIR/).*": "-- true",
    r"error\.log": "log",
    r"4096": "40",
    r"--budget 120": "--budget 2",
    r"verify --report": "verify copy --report",
}


@linux_only
@named([page for page in PAGES if commands(page)])
def test_the_commands_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(inputs(tmp_path))
    monkeypatch.setenv("ANYGFX_DEVICE", "virtual:gfx1031")
    monkeypatch.setenv("ANYGFX_TUNING_DIR", str(tmp_path / "store"))
    monkeypatch.setattr("anygfx.enable.port.check.find_gpus", lambda: [Gpu(1, "gfx1031")])
    tree(tmp_path / "build/lib", rocm("gfx1030"))
    (tmp_path / "calls.log").write_text("rocblas-bench -f gemm -m 8 -n 8 -k 8\n")
    for line in commands(page):
        for pattern, stand_in in STAND_INS.items():
            line = re.sub(pattern, stand_in, line)
        words = shlex.split(line)[1:]
        done = anygfx(*words)
        assert done.status in ((0, 1) if words[0] in ("doctor", "check") else (0,)), (line, done)


def test_the_guides_row_adds_a_target(tmp_path):
    package = shutil.copytree(ROOT / "src/anygfx", tmp_path / "anygfx")
    table, row = package / "targets/table.py", additions()[0]
    table.write_text(table.read_text("utf-8").replace("_ROWS = (\n", f"_ROWS = (\n{row}"), "utf-8")

    def python(*words):
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        done = subprocess.run(
            [sys.executable, "-m", *words], cwd=ROOT, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    assert "warning" not in python("anygfx", "verify", "--gpu", "R9 380", "primitives")
    chosen = "gfx802 or one_instruction_set or share_an_id"
    assert "5 passed" in python("pytest", "tests/targets", "tests/isa/test_decoder.py", "-k", chosen)


def test_the_guides_instruction_is_the_real_one():
    definition, reference = additions()[1:]
    assert definition in (ROOT / "src/anygfx/isa/semantics/integer.py").read_text("utf-8")
    assert reference in (ROOT / "tests/prove/engine/references.py").read_text("utf-8")


def test_the_reference_is_up_to_date():
    script = runpy.run_path(str(ROOT / "scripts/write_reference.py"))
    assert script["PAGE"].read_text("utf-8") == script["text"](), "run scripts/write_reference.py"


def test_links():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
        return {"", *(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)}

    links = [
        (page, (page.parent / file if file else page).resolve(), anchor)
        for page in PAGES
        for file, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8"))
    ]
    assert [
        each for each in links if not each[1].exists() or (each[2] and each[2] not in anchors(each[1]))
    ] == []
    assert {target for page, target, _ in links if page == PAGES[0]} >= set(PAGES[1:])
