"""The examples learn, and their network trains as it does in float64."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from stacks import stack

import anygfx

pytest.importorskip("sklearn")
pytest.importorskip("ziglang")

COMPARISON = Path(__file__).with_name("against_float64.py")
EXAMPLES = Path(__file__).parents[3] / "examples"
long_test = pytest.mark.skipif(not os.environ.get("ANYGFX_TEST_ALL"), reason="long: set ANYGFX_TEST_ALL=1")


def last_line(command, **environment):
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=1800)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()[-1]


def assert_small(errors):
    assert errors["gradients"] < 1e-4
    assert errors["losses"] < 1e-3
    assert errors["only_ours_overflow"] == 0


def test_first_steps_match_float64():
    pytest.importorskip("torch")
    errors = runpy.run_path(str(COMPARISON))["errors"]
    assert_small(errors(anygfx.device("virtual:gfx1031"), seeds=range(3), scales=()))


@long_test
@pytest.mark.parametrize("compiler", ["clang", "hiprtc", "comgr"])
@pytest.mark.parametrize("target", ["gfx906", "gfx1031", "gfx1103"])
def test_every_generation_and_compiler_matches_float64(target, compiler):
    pytest.importorskip("torch")
    arguments = (COMPARISON, f"virtual:{target}")
    command = [sys.executable, *arguments] if compiler == "clang" else stack("forky").python(*arguments)
    errors = json.loads(last_line(command, ANYGFX_COMPILER=compiler))
    assert errors["compiler"] == compiler
    assert_small(errors)


@long_test
@pytest.mark.parametrize(
    ("example", "framework"), [("train_convnet", "torch"), ("train_keras", "tensorflow")]
)
def test_an_example_learns_the_digits(example, framework):
    pytest.importorskip(framework)
    line = last_line([sys.executable, EXAMPLES / f"{example}.py"], ANYGFX_DEVICE="virtual:gfx1031")
    assert float(line.removeprefix("held-out accuracy: ").removesuffix("%")) >= 95
