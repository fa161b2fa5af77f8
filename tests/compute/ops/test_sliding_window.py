"""The sliding-window solver, on seeded depthwise problems. ANYGFX_TEST_SEEDS=100:200 tries more."""

import os
import random
from dataclasses import replace

import numpy as np
import pytest

import anygfx
from anygfx.compute.ops.case_data import DENSE, Storage
from anygfx.compute.ops.conv.cases import ConvCase, channels_last
from anygfx.compute.ops.conv.problem import DIRECTIONS
from anygfx.compute.ops.conv.tuning import ConvProblem
from anygfx.compute.ops.measure import build_objection
from anygfx.compute.runtime.device import chip_of
from anygfx.compute.runtime.dtypes import FLOATS, as_dtype
from anygfx.compute.verify.verify import run_case

SEEDS = range(*map(int, os.environ.get("ANYGFX_TEST_SEEDS", "0:2").split(":")))


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("is_last", [False, True])
@pytest.mark.parametrize("direction", DIRECTIONS)
def test_a_random_patch_of_a_random_problem(gpu, direction, is_last, seed):
    dice = random.Random(f"{direction} {is_last} {seed}")
    rank, groups, multiplier = dice.choice([1, 2, 2]), dice.choice([3, 8, 44]), dice.choice([1, 1, 1, 2, 5])
    taps, stride, dilation = (
        tuple(dice.choices(choices, k=rank))
        for choices in ((1, 3, 3, 4, 7, 11), (1, 1, 2, 3), (1, 1, 1, 2, 5))
    )
    lengths = [
        (gap * (count - 1) + 4) // 4 * 4 + dice.choice([0, 8, 9])
        for gap, count in zip(dilation, taps, strict=True)
    ]
    usual = channels_last(rank + 2) if is_last else DENSE
    x, weight, y = dice.choices([usual, Storage(step=-2, offset=1)], weights=[6, 1], k=3)
    case = ConvCase(
        direction,
        (dice.choice([1, 3]), groups, *lengths),
        (groups * multiplier, 1, *taps),
        stride,
        tuple((dice.randint(0, count), dice.randint(0, count)) for count in taps),
        dilation,
        as_dtype("dtype", dice.choice(["float16", *FLOATS])),
        has_bias=direction == "forward",
        x=x,
        weight=weight,
        y=y,
    )
    offered = [candidate.name for candidate in ConvProblem(case).candidates(chip_of(gpu))]
    case = replace(case, solver=dice.choice([name for name in offered if name.startswith("sliding_window")]))
    assert run_case(case, gpu).problems == (), case.describe()


@pytest.mark.parametrize(
    ("x", "weight", "stride", "direction", "solver"),
    [
        *(((2, 8, 12, 12), (8, 1, 3, 3), 1, direction, "sliding_window") for direction in DIRECTIONS),
        ((2, 8, 12), (64, 1, 3), 2, "forward", "sliding_window"),
        ((2, 8, 5, 5, 5), (8, 1, 3, 3, 3), 1, "forward", "direct"),
        ((4, 3, 224, 224), (64, 3, 7, 7), 2, "backward_input", "sliding_window"),
        ((2, 512, 7, 7), (1, 512, 3, 3), 1, "forward", "direct"),
        ((2, 3, 16, 16), (64, 3, 8, 8), 8, "backward_input", "patch_gemm"),
    ],
)
def test_the_default_solver(gpu, x, weight, stride, direction, solver):
    arrays = (anygfx.empty(shape, device=gpu) for shape in (x, weight))
    assert anygfx.find_conv(*arrays, stride, groups=x[1] // weight[1], direction=direction).solver == solver


def test_an_infinite_pixel_reaches_only_the_taps_that_meet_it(gpu):
    x, gradient = np.ones((1, 2, 13), "f4"), anygfx.ones((1, 2, 11), "f4", device=gpu)
    x[..., -1] = np.inf
    weight = anygfx.conv_backward_weight(gradient, x, (2, 1, 3), groups=2, solver="sliding_window:1x4x1")
    assert weight.numpy().tolist() == [[[11, 11, np.inf]]] * 2


@pytest.mark.slow
@pytest.mark.usefixtures("virtual_gpu")
@pytest.mark.parametrize("target", ["gfx803", "gfx90a", "gfx1031", "gfx1103", "gfx1201"])
@pytest.mark.parametrize("direction", ["forward", "backward_weight"])
def test_a_large_patch_does_not_spill(target, direction):
    gpu, last = anygfx.device(f"virtual:{target}"), channels_last(4)
    case = ConvCase(direction, (32, 96, 57, 57), (96, 1, 7, 7), 1, 3, dtype=np.dtype("f2"), x=last, y=last)
    assert build_objection(gpu, ConvProblem(case).plan(chip_of(gpu), "sliding_window")) is None
