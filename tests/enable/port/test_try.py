"""`port --try`: what it makes of two runs, and its usage. test_try_on_stacks.py has real programs."""

import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from command_line import anygfx
from enable.samples import bundle, linux_only, tree

from anygfx.enable.port.trial.input import RepeatedInput
from anygfx.enable.port.trial.verdict import unfit_original, verdict_on
from anygfx.prove.driver import Options, Problem, Run, run_program
from anygfx.prove.driver.trace import Digest, Launch, Result, Shape, Trace
from anygfx.targets import TARGETS


def digest(value):
    return Digest(4, value, value, value.to_bytes(4, "little")) if isinstance(value, int) else value


def launch(name, output=0, grid=64, workgroup=64):
    return Launch(Shape(name, (grid, 1, 1), (workgroup, 1, 1), 0), digest(output))


def run(*events, gpu="gfx1030", status=0, fault=None, seconds=1):
    """An event that isn't a launch is a result."""
    trace = Trace()
    for event in events:
        if isinstance(event, Launch):
            trace.launches.append(event)
        elif isinstance(event, np.ndarray):
            data = event.tobytes()
            trace.results.append(Result(Digest(len(data), hash(data), hash(data)), len(trace.launches), data))
        else:
            trace.results.append(Result(digest(event), len(trace.launches)))
    faults = [Problem(fault[0], "it broke", *fault[1:])] if fault else []
    return Run(TARGETS[gpu], status, seconds=seconds, opened_gpu=True, faults=faults, trace=trace)


def judged(originals, *events, free=(), **ending):
    originals = originals if isinstance(originals, list) else [originals] * 2
    return verdict_on(originals, run(*events, gpu="gfx1031", **ending), lambda symbols: symbols - set(free))


def gist(verdict):
    return verdict.result, [(found.kind, found.kernel, found.launch) for found in verdict.differences]


ORIGINAL = run(launch("fill", 1), launch("sum", 2), 2)


def test_equal_runs_are_the_same_in_any_order():
    original = run(launch("a", 1), 1, launch("b", 2), 2)
    assert gist(judged(original, launch("b", 2), launch("a", 1), 2, 1)) == ("same", [])


@pytest.mark.parametrize(
    ("other", "result"), [((5, 8), "same"), ((7, 6), "same"), ((7, 8), "differs"), ((6, 5), "differs")]
)
def test_bytes_are_equal_as_they_are_or_with_their_pointers_relocated(other, result):
    assert judged(run(launch("a"), Digest(8, 5, 6)), launch("a"), Digest(8, *other)).result == result


def test_the_kernel_that_first_stores_other_values_is_named():
    verdict = judged(ORIGINAL, launch("fill", 9), launch("sum", 3), 3)
    assert gist(verdict) == ("differs", [("output", "fill", 1), ("result", "sum", 2)])
    assert "are 0x00000001 on gfx1030, and 0x00000009 on gfx1031" in str(verdict.differences[0])


def test_it_is_named_though_the_port_then_gives_up():
    original = run(*[launch("step", number) for number in range(5)], 4)
    verdict = judged(original, launch("step", 0), launch("step", 9), status=3)
    assert (verdict.result, gist(verdict)[1][0]) == ("differs", ("output", "step", 2))


def test_a_launch_of_another_shape_fails_though_the_results_agree():
    original = run(launch("a"), launch("a"), launch("a"), 2)
    verdict = judged(original, launch("a"), launch("a", workgroup=32), launch("a"), 2)
    assert gist(verdict) == ("differs", [("launch", "a", 2)])
    assert "workgroup has 64 work-items on gfx1030, and 32 on gfx1031" in str(verdict.differences[0])


@pytest.mark.parametrize(("results", "result"), [([2], "same"), ([3], "differs")])
def test_code_that_may_choose_by_the_real_gpu_is_judged_by_its_results(results, result):
    verdict = judged(ORIGINAL, launch("fill", 1), launch("other_sum", 7), *results, free={"sum", "other_sum"})
    assert (verdict.result, gist(verdict)[1][0]) == (result, ("launch", "sum", 2))


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, ml_dtypes.bfloat16])
def test_other_kernels_may_round_otherwise_but_may_not_be_wrong(dtype):
    values = np.random.default_rng(1).normal(0, 5, 200).astype(dtype)
    rounded = (values.view(f"u{values.itemsize}") ^ 1).view(dtype)
    original = run(launch("a"), values)
    verdict = judged(original, launch("b"), rounded, free="ab")
    assert (verdict.result, "but for rounding" in verdict.reason) == ("same", True)
    assert judged(original, launch("a"), rounded, free="ab").result == "differs"
    for position in np.flatnonzero(abs(values) > 1):
        for wrong in (values[position] * 1.25, 0, np.nan):
            result = values.copy()
            result[position] = wrong
            assert judged(original, launch("b"), result, free="ab").result == "differs"


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("start", [0, 20000, 1_000_000])
def test_integers_are_not_rounded(dtype, start):
    values = np.arange(start, start + 64, dtype=dtype)
    assert judged(run(launch("a"), values), launch("b"), values + 1, free="ab").result == "differs"


def test_what_is_never_fetched_is_judged_where_it_lies():
    original = run(launch("a", 1))
    assert judged(original, launch("a", 1)).result == "same"
    assert judged(original, launch("a", 2)).result == "differs"
    assert judged(original, launch("b", 1), free="ab").result == "unproved"
    checked_and_timed = run(launch("a", 1), 1, launch("a", 1))
    assert judged(checked_and_timed, launch("b", 1), 1, launch("b", 1), free="ab").result == "same"


def test_other_values_that_change_no_result_are_only_noted():
    verdict = judged(ORIGINAL, launch("fill", 9), launch("sum", 2), 2)
    assert (gist(verdict), len(verdict.notes)) == (("same", [("output", "fill", 1)]), 1)


def test_a_missing_result_and_an_exit_status_each_differ():
    assert gist(judged(ORIGINAL, *ORIGINAL.trace.launches)) == ("differs", [("result", "sum", 2)])
    assert gist(judged(ORIGINAL, *ORIGINAL.trace.launches, 2, status=4)) == (
        "differs",
        [("status", None, None)],
    )


@pytest.mark.parametrize(
    ("fault", "seconds", "result"),
    [
        (("memory_fault", "fill"), 1, "differs"),
        (("illegal_instruction", "fill"), 1, "differs"),
        (("unmodelled_instruction", "fill"), 1, "unproved"),
        (("timeout",), 2, "unproved"),
        (("timeout",), 60, "differs"),
    ],
)
def test_a_fault_is_the_ports_unless_it_is_the_virtual_gpus(fault, seconds, result):
    verdict = judged(ORIGINAL, launch("fill", None), fault=fault, status=1, seconds=seconds)
    assert gist(verdict) == (result, [("fault", "fill", 1)])


def with_chance(steady, chance, workgroup=64):
    return launch("steady", steady), steady, launch("chance", chance, workgroup=workgroup), chance


@pytest.mark.parametrize(
    ("events", "result", "kernel"),
    [
        (with_chance(1, 12), "unrepeatable", "chance"),
        (with_chance(1, 10), "unrepeatable", "chance"),
        (with_chance(2, 12), "differs", "steady"),
        (with_chance(1, 12, workgroup=32), "differs", "chance"),
    ],
)
def test_the_port_is_blamed_only_for_what_chance_cannot_explain(events, result, kernel):
    verdict = judged([run(*with_chance(1, 10)), run(*with_chance(1, 11))], *events)
    assert (verdict.result, verdict.first_kernel) == (result, kernel)


def test_a_third_run_on_the_donor_can_clear_the_port():
    originals = [run(*with_chance(1, seed)) for seed in (10, 10, 12)]
    assert judged(originals, *with_chance(1, 11)).result == "unrepeatable"


def test_an_original_that_fails_or_launches_nothing_is_unfit():
    assert unfit_original(ORIGINAL) is None
    assert unfit_original(run(launch("a"), status=1)).result == "original_fails"
    assert unfit_original(run(launch("a"), fault=("trap", "a"))).first_kernel == "a"
    assert unfit_original(run(launch("a"), fault=("unmodelled_instruction", "a"))).result == "unproved"
    assert unfit_original(run()).result == "unproved"


# ---- The command


@pytest.fixture
def code(tmp_path):
    return tree(tmp_path, {"a": bundle("gfx1030")}) / "a"


@linux_only
@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--in-place --try", "needs a command"),
        ("--in-place --try --", "needs a command"),
        ("--in-place --try true", "needs a command"),
        ("--in-place --try -- no-such-program", "no such program"),
        ("--undo --try -- true", "doesn't go with --undo"),
        ("--in-place -o out --try -- true", "give one of"),
        ("--in-place --timeout 5", "goes with --try"),
        ("--in-place --timeout 0 --try -- true", "more than 0"),
        ("--in-place --timeout nan --try -- true", "more than 0"),
    ],
)
def test_bad_usage_changes_nothing(code, words, message):
    done = anygfx("port", code, "--gpu", "gfx1031", *words.split())
    assert (done.status, message in done.err) == (2, True)
    assert (list(code.parent.iterdir()), code.read_bytes()) == ([code], bundle("gfx1030"))


def test_without_try_two_dashes_still_lead_to_paths(code):
    assert anygfx("port", "--gpu", "gfx1031", "--in-place", "--", code).status == 0


@linux_only
@pytest.mark.parametrize(
    ("script", "result"), [("true", "unproved"), ("exit 3", "original_fails"), ("sleep 60", "unproved")]
)
def test_a_command_that_proves_nothing_is_no_pass(code, script, result):
    command = "sh", "-c", f'echo "$0"; {script}', "--json $(words)"
    done = anygfx("port", code, "--gpu", "gfx1031", "--json", "--timeout", 1, "--try", "--", *command)
    trial = done.json["trial"]
    assert (done.status, done.json["basis"], trial["result"]) == (1, "static", result)
    with open(trial["runs"][0]["log"]) as log:
        assert log.readline() == "--json $(words)\n"


@linux_only
@pytest.mark.parametrize("gpu", ["gfx1030", "gfx1010"])
def test_with_no_port_to_try_the_command_is_not_run(tmp_path, gpu):
    code = tree(tmp_path, {"a": bundle("gfx1030" if gpu == "gfx1030" else "gfx906")}) / "a"
    assert anygfx("port", code, "--gpu", gpu, "--try", "--", "touch", tmp_path / "ran").status == 1
    assert list(tmp_path.iterdir()) == [code]


@linux_only
def test_a_pipe_that_never_ends_gives_each_run_the_same_input(tmp_path):
    reading, writing = os.pipe()
    with open(reading), open(writing, "wb", 0) as pipe, open(tmp_path / "spool", "w+b") as spool:
        repeated, heard = RepeatedInput(reading, spool), []
        for count in (1, 2):
            pipe.write(b"line %d\n" % count)
            with repeated.for_one_run() as descriptor:
                heard.append(subprocess.check_output(["head", f"-{count}"], stdin=descriptor))
    assert heard == [b"line 1\n", b"line 1\nline 2\n"]


@linux_only
def test_a_child_that_loses_the_driver_cannot_call_a_real_one(tmp_path):
    """KFD's first ioctl is made on a plain file, which would answer ENOTTY."""
    script = "import fcntl, sys; fcntl.ioctl(open(sys.argv[1], 'w'), 0x80084B01, bytes(8))"
    with open(tmp_path / "log", "w+") as log:
        command = ["env", "-u", "LD_PRELOAD", sys.executable, "-c", script, tmp_path / "file"]
        run_program(command, TARGETS["gfx1030"], Options(traced=True), stderr=log)
    assert "PermissionError" in (tmp_path / "log").read_text()
