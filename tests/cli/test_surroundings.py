"""Each kind of trouble on a few commands. scripts/hard_use.py tries every pair."""

import os
import signal

import pytest
from command_line import anygfx
from enable.samples import linux_only, snapshot
from endurance import surroundings
from endurance.surroundings import COMMANDS, cold_cache, run

from anygfx._support.errors import DiskError
from anygfx.compiler import Clang
from anygfx.compute.tune.journal import Journal

pytestmark = linux_only
INTERRUPTED = (-signal.SIGINT, ["anygfx: interrupted"])


@pytest.fixture
def folder(tmp_path):
    return surroundings.inputs(tmp_path)


@pytest.mark.parametrize(
    ("trouble", "name"),
    [
        (surroundings.closed_pipe, "version"),
        (surroundings.closed_pipe, "targets"),
        (surroundings.full_output, "explain"),
        (surroundings.read_only_home, "check"),
        (surroundings.no_home, "verify"),
    ],
)
def test_trouble(folder, trouble, name):
    trouble(folder, COMMANDS[name])


@pytest.mark.parametrize(
    ("name", "words"), [("verify", "the compiler cannot write"), ("port in place", "librocblas.so.4.4")]
)
def test_a_full_disk_is_no_finding(folder, name, words):
    assert words in surroundings.full_disk(folder, COMMANDS[name]).err


def test_a_full_disk_is_not_held_against_a_candidate(folder, monkeypatch):
    def build(*_):
        raise DiskError("no room")

    monkeypatch.setattr(Clang, "build", build)
    done = anygfx("tune", folder / "shapes.yaml", "-o", folder / "out", "--gpu", "gfx1031")
    assert (done.status, done.err.splitlines()[-1], Journal(folder / "out").standings) == (
        2,
        "anygfx: no room",
        {},
    )


def test_names_and_text_survive_an_ascii_locale(folder):
    os.rename(folder / "stack", os.fsencode(folder) + b"/\xff\xc3\xa9")
    line = os.fsdecode(b"port \xff\xc3\xa9 --in-place --gpu gfx1031")
    assert surroundings.ascii_locale(folder, line).status == 0
    prelude = "import anygfx.cli.targets as t\nt.print_table = lambda *_: print('\\u2717 \\udcff')"
    assert run(folder, "targets", prelude, {"PYTHONIOENCODING": "ascii"}).out == b"\\u2717 \xff\n"


def test_closed_standard_streams(folder):
    prelude = "import os, sys\nos.close(0), os.close(1)\nsys.stdin = sys.stdout = None"
    ending = run(folder, "targets", prelude)
    assert (ending.status, ending.err) == (
        2,
        "anygfx: cannot write to standard output: Bad file descriptor\n",
    )


def test_progress_that_cannot_be_written_is_no_reason_to_stop(folder):
    with open("/dev/full", "wb") as full:
        ending = run(folder, COMMANDS["port"], stderr=full)
    assert (ending.status, b"Ported from" in ending.out) == (0, True)


def test_the_command_imports_little_before_it_has_ctrl_c_in_hand(folder):
    prelude = """
import sys, anygfx.cli.main
print(sorted(name for name in sys.modules if name.startswith(("anygfx", "numpy", "typer"))))"""
    loaded = ["anygfx", "anygfx._version", "anygfx.cli", "anygfx.cli.interruption", "anygfx.cli.main"]
    assert run(folder, "--version", prelude).out.decode().startswith(str(loaded))


@pytest.mark.parametrize("module", ["typer", "numpy._core._multiarray_umath"])
def test_ctrl_c_in_an_import(folder, module):
    prelude = f"""
import sys
sys.addaudithook(lambda event, of: event == "import" and of[0] == {module!r} and signal.raise_signal(2))"""
    ending = run(folder, COMMANDS["verify"], prelude)
    assert (ending.status, ending.complaints) == INTERRUPTED


def test_ctrl_c_in_a_finalizer_still_unwinds(folder):
    prelude = """
import time, anygfx.cli.interruption, anygfx.cli.targets
anygfx.cli.interruption._GRACE_SECONDS = 999

class Dropped:
    def __del__(self):
        signal.raise_signal(2)

anygfx.cli.targets.lookup = lambda _: Dropped() is None or time.sleep(999)"""
    ending = run(folder, "targets gfx1031", prelude)
    assert (ending.status, ending.complaints) == INTERRUPTED


@pytest.mark.parametrize(("name", "said"), [("INT", "interrupted"), ("TERM", "stopped by SIGTERM")])
def test_a_signal_stops_the_compilers_too(folder, name, said):
    (folder / "zig").write_text(f"#!/bin/sh\nsleep 999 &\nkill -{name} $PPID\nwait\n")
    (folder / "zig").chmod(0o755)
    prelude = """
from anygfx.cli import interruption
from anygfx.compiler import clang, zig
interruption._GRACE_SECONDS, clang.zig_version, zig.zig_executable = 999, lambda: "other", lambda: "./zig"
"""
    ending = run(folder, COMMANDS["verify"], prelude, cold_cache(folder))
    assert (ending.status, ending.complaints) == (-signal.Signals[f"SIG{name}"], [f"anygfx: {said}"])


def test_ctrl_c_does_not_wait_for_ever_for_a_thread(folder):
    prelude = """
import os, time
from concurrent.futures import ThreadPoolExecutor
from anygfx._support import files
from anygfx.cli import interruption, targets
interruption._GRACE_SECONDS = 0.1

def stuck():
    with files.scratch_folder():
        os.kill(os.getpid(), 2)
        time.sleep(999)

def lookup(_):
    with ThreadPoolExecutor() as pool:
        job = pool.submit(stuck)
        while not job.done():
            time.sleep(0.01)

targets.lookup = lookup"""
    assert run(folder, "targets gfx1031", prelude).err == "anygfx: interrupted\n"


def test_ctrl_c_leaves_what_the_tuner_found(folder):
    prelude = """
import os, time
from anygfx.compute.ops.gemm import tuning
from anygfx.compute.tune import journal
tuning.GemmProblem.candidates = lambda *_: []
append = journal.Journal.append
journal.Journal.append = lambda *both: append(*both) or os.killpg(0, 2) or time.sleep(999)"""
    ending = run(folder, "tune shapes.yaml -o out --gpu gfx1031", prelude)
    assert (ending.status, ending.complaints) == INTERRUPTED
    assert "8x8x8" in (folder / "out/results.csv").read_text("utf-8")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("port stack --gpu gfx1031 -o log", "log: Not a directory"),
        ("tune shapes.yaml --gpu gfx1031 -o pipe/out", "pipe: Not a directory"),
        ("tune shapes.yaml --gpu gfx1031 -o out --budget -1", "--budget"),
        ("tune shapes.yaml --gpu gfx1031 -o out -j 99999999999999999999", "--jobs"),
        ("tune -o out --merge odd", "Not a regular file"),
        ("tensile create log/out --gpu gfx1031", "log: Not a directory"),
        ("tensile create odd --verify-manifest", "Not a regular file"),
        ("port odd --undo", "Not a regular file"),
        ("verify --gpu gfx1031 --wave -99999999999999999999", "wave must be"),
        ("targets \udcff", "unknown GPU"),
    ],
)
def test_nonsense(folder, monkeypatch, line, words):
    monkeypatch.chdir(folder)
    for name in (
        "pipe",
        "odd/progress/a.jsonl",
        "odd/library/TensileManifest.txt",
        "odd/.anygfx-port/manifest.json",
    ):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        os.mkfifo(name)
    before = snapshot(folder / "stack")
    done = anygfx(*line.split())
    assert (done.status, words in done.err, snapshot(folder / "stack")) == (2, True, before), done.err
