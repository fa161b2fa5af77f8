"""`kill -9` at random moments. Only a kill that lands inside the work counts; all are checked."""

import json
import os
import shutil
import subprocess
import sys
import time
import warnings
from collections import Counter
from unittest import mock

from command_line import anygfx
from enable.samples import bundle, library, rocm, snapshot, tree

from anygfx._support import files
from anygfx.compiler.cache import DiskCache
from anygfx.compute.ops.gemm import tuning
from anygfx.compute.tune.journal import Journal

# Wraps two functions, to tell the parent when the first is entered and when the second has returned.
_MARKING = """
import os, pkgutil, sys

def mark(path, before=b"", after=b""):
    owner, name = pkgutil.resolve_name(path.rpartition(".")[0]), path.rpartition(".")[2]
    function = getattr(owner, name)

    def marked(*arguments, **more):
        os.write({pipe}, before)
        result = function(*arguments, **more)
        os.write({pipe}, after)
        return result

    setattr(owner, name, marked)

mark({first!r}, before=b"<")
mark({last!r}, after=b">")
"""
_COMMAND = "from anygfx.cli.main import main\nmain()"


def _read_until(pipe, last):
    marks = b""
    while not marks.endswith(last) and (mark := pipe.read(1)):
        marks += mark
    return marks


def _marks_of(program, words, span, delay, temporaries):
    """Runs a program, and kills it `delay` seconds into the span. With no delay, it times the span."""
    ours, theirs = os.pipe()
    source = _MARKING.format(pipe=theirs, first=span[0], last=span[1]) + program
    with (
        open(ours, "rb", buffering=0) as pipe,
        subprocess.Popen(
            [sys.executable, "-c", source, *map(str, words)],
            pass_fds=[theirs],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env=os.environ
            | {
                "TMPDIR": str(temporaries),
            },
        ) as child,
    ):
        os.close(theirs)
        marks = _read_until(pipe, b"<")
        start = time.monotonic()
        if delay is None:
            marks += _read_until(pipe, b">")
        else:
            time.sleep(delay)
            child.kill()
        seconds = time.monotonic() - start
        said = child.stderr.read().decode()  # this ends only when the child's own children have gone too
        marks += pipe.readall()
    assert b"<" in marks, said
    assert "Traceback" not in said, said
    return marks, seconds


def _kill(folder, count, chance, spans, program, prepare, check):
    """`prepare` gives a run's arguments, and `check` judges what it left. The spans take turns."""
    (temporaries := folder / "tmp").mkdir()
    lengths, states, misses = {}, Counter(), 0
    for span in spans:
        marks, lengths[span] = _marks_of(program, prepare(), span, None, temporaries)
        check(marks)
    while states.total() < count:
        span = spans[states.total() % len(spans)]
        marks, _ = _marks_of(program, prepare(), span, chance.uniform(0, lengths[span]), temporaries)
        files._swept.clear()  # `check` stands for the next process, and each sweeps a folder once
        state = check(marks)
        if b">" in marks:
            misses += 1
            lengths[span] *= 0.8
        else:
            states[state] += 1
        assert len(os.listdir(temporaries)) <= 1, "temporaries pile up"
    seen = ", ".join(f"{number} {state}" for state, number in states.most_common())
    return f"{count} kills landed inside the work ({seen}) and {misses} after it; nothing was lost"


def _assert_no_leavings(folder):
    """A kill just after the rename leaves an empty folder, until that place is next written to."""
    for path in folder.rglob("*.partial"):
        assert (os.listdir(path), len(list(path.parent.glob("*.partial")))) == ([], 1), path


def of_a_port(folder, count, chance):
    contents = rocm("gfx1030") | {f"lib{number}.so": library(bundle("gfx1030")) for number in range(20)}
    stack = folder / "stack"
    port = ["port", stack, "--gpu", "gfx1031", "--in-place"]

    def visible():
        return {name: each for name, each in snapshot(stack).items() if not name.startswith(".anygfx-port")}

    original = snapshot(tree(stack, contents))
    assert anygfx(*port).status == 0
    ported = visible()

    def restore():
        assert (anygfx("port", stack, "--undo").status, snapshot(stack)) == (0, original)

    def check(_):
        left = visible()
        assert original.keys() <= left.keys()
        assert all(each in (original.get(name), ported[name]) for name, each in left.items())
        if chance.random() < 0.5:
            assert (anygfx(*port).status, visible()) == (0, ported)
        restore()
        return "with none moved in" if left == original else "with all" if left == ported else "with some"

    restore()
    whole, commit = "anygfx.enable.port.porting.write_in_place", "anygfx.enable.port.in_place._Port.commit"
    spans = [(whole, whole), (commit, commit), ("anygfx.enable.port.in_place.rename_all", commit)]
    return _kill(folder, count, chance, spans, _COMMAND, lambda: port, check)


def few_candidates(*_):
    return [tuning.Candidate(name, 1, (0,)) for name in ("16x32x16/2x2", "32x32x16/4x4")]


def of_the_tuner(folder, count, chance):
    sizes = [[40, 72, depth] for depth in range(64, 256, 32)]
    (folder / "shapes.yaml").write_text(json.dumps({"gemm": [{"sizes": sizes}]}))
    output, runs = folder / "out", []
    tune = ["tune", folder / "shapes.yaml", "-o", output, "--gpu", "gfx1031", "-j", "1"]
    program = f"""
from anygfx.compute.ops.gemm import tuning
tuning.GemmProblem.candidates = lambda *_: {few_candidates()!r}
mark("anygfx.compute.tune.journal.Journal.append", after=b".")
{_COMMAND}""".replace("Candidate(", "tuning.Candidate(")

    def prepare():
        shutil.rmtree(output, ignore_errors=True)
        return tune

    def results():
        found = snapshot(output).items()
        return {
            name: each for name, each in found if each and "progress/" not in name and ".partial" not in name
        }

    def lines():
        return sum(file.read_text().count("\n") for file in output.glob("progress/*.jsonl"))

    def check(marks):
        left, measured = results(), lines()
        runs.append(left)
        assert measured >= marks.count(b"."), "a finished measurement is missing"
        assert left.items() <= runs[0].items(), "a result is half-written"
        with warnings.catch_warnings(action="error"):
            Journal(output)
        with mock.patch.object(tuning.GemmProblem, "candidates", few_candidates):
            assert anygfx(*tune, "--json").json["finished"]
        assert results() == runs[0]
        assert lines() == len(sizes) * (len(few_candidates()) + 1), "something was measured twice"
        _assert_no_leavings(output)
        return "while measuring" if measured < lines() else "while writing results"

    write, search = "anygfx.cli.tune.write_results", "anygfx.compute.tune.tuner.Tuner.run"
    spans = [("anygfx.compute.tune.journal.Journal.append", search), (write, write)]
    return _kill(folder, count, chance, spans, program, prepare, check)


def of_a_cache_write(folder, count, chance):
    cache, keys, times = folder / "cache", [], 1 << 20
    program = f"""
import pathlib
from anygfx.compiler.cache import DiskCache
DiskCache(pathlib.Path(sys.argv[1])).content([sys.argv[2]], lambda: sys.argv[2].encode() * {times}, ".co")
"""

    def prepare():
        keys.append(f"{len(keys):04}")
        return [cache, keys[-1]]

    def check(_):
        built, was_staged = [], any(cache.rglob("*.partial/*"))
        assert {path.stat().st_size for path in cache.glob("*/*/*.co")} <= {4 * times}
        for key in keys[-3:]:
            content = key.encode() * times
            assert DiskCache(cache).content([key], lambda: built.append(key) or content, ".co") == content  # noqa: B023
        assert built in ([], keys[-1:]), "an earlier entry was lost"
        _assert_no_leavings(cache)
        return "with a temporary" if was_staged else "before it" if built else "after the rename"

    write = "anygfx._support.files.write"
    return _kill(folder, count, chance, [(write, write)], program, prepare, check)
