"""ResNet-50's convolutions beside cuDNN's on one NVIDIA GPU: python benchmarks/convolution.py [--search]

Data is float32 and channels-first. TF32 is off and cuDNN searches. We search only with --search.
"""

import os
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import torch
import workloads
from against_vendor import Call, check, race
from timing import geometric_mean

import anygfx


def calls(problem: tuple[int, ...], solver: str | None) -> dict[str, tuple[Call, Any]]:
    """For each direction: ours, and PyTorch's as a function of the type."""
    inputs, side, outputs, taps, stride = problem
    padding, out_side = taps // 2, side // stride
    x = torch.randn(workloads.RESNET_BATCH, inputs, side, side, device="cuda")
    weight = torch.randn(outputs, inputs, taps, taps, device="cuda")
    dy = torch.randn(workloads.RESNET_BATCH, outputs, out_side, out_side, device="cuda")
    our_x, our_weight, our_dy = map(anygfx.asarray, (x, weight, dy))
    ours = {"stride": stride, "padding": padding, "solver": solver}

    def forward(dtype: torch.dtype) -> Call:
        return partial(torch.conv2d, x.to(dtype), weight.to(dtype), None, stride, padding)

    def gradient(which: int, dtype: torch.dtype) -> Call:
        operands = [each.to(dtype) for each in (dy, x, weight)]
        settings = (
            None,
            [stride] * 2,
            [padding] * 2,
            [1, 1],
            False,
            [0, 0],
            1,
            [which == 0, which == 1, False],
        )
        return lambda: torch.ops.aten.convolution_backward(*operands, *settings)[which]

    return {
        "forward": (partial(anygfx.conv2d, our_x, our_weight, **ours), forward),
        "input": (
            partial(anygfx.conv_backward_input, our_dy, x.shape, our_weight, **ours),
            partial(gradient, 0),
        ),
        "weight": (
            partial(anygfx.conv_backward_weight, our_dy, our_x, weight.shape, **ours),
            partial(gradient, 1),
        ),
    }


def main(solver: str | None) -> None:
    problems = {problem: calls(problem, solver) for problem in workloads.RESNET_CONVOLUTIONS}
    if solver is None:  # compiles them all at once
        with ThreadPoolExecutor() as pool:
            list(
                pool.map(
                    lambda pair: pair[0](), [pair for each in problems.values() for pair in each.values()]
                )
            )
    ratios = defaultdict(list)
    for (inputs, side, outputs, taps, stride), directions in problems.items():
        work = 2 * workloads.RESNET_BATCH * inputs * outputs * (taps * side // stride) ** 2 / 1e12
        for direction, (ours, theirs) in directions.items():
            name = f"{direction} {inputs}x{side}x{side} to {outputs}, {taps}x{taps}/{stride}"
            with torch.backends.cudnn.flags(enabled=True, benchmark=False):
                check(name, ours(), theirs(torch.float64)())
            ratios[direction].append(race(name, ours, {"cuDNN": theirs(torch.float32)}, work, "TFLOP/s"))
    for direction, each in ratios.items():
        print(f"{direction}: geometric mean {geometric_mean(each):.3f}")
    print(f"both gradients: geometric mean {geometric_mean(ratios['input'] + ratios['weight']):.3f}")


if __name__ == "__main__":
    print(
        f"{anygfx.device('cuda:0').name}; PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}"
    )
    with tempfile.TemporaryDirectory() as os.environ["ANYGFX_TUNING_DIR"]:
        main("search" if "--search" in sys.argv else None)
