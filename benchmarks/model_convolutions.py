"""Real models' convolutions, beside PyTorch and cuDNN on one NVIDIA GPU.

    python benchmarks/model_convolutions.py [depthwise] [dense] [first_layers] [--sample N] [--seed N]

A ratio is PyTorch's GPU time divided by ours. TF32 is off and cuDNN searches; we don't. Each layer is timed
in all three directions, channels first and last, at its model's usual size or at one drawn afresh.
`first_layers` times only the input's gradient. `--sample` draws that many of each suite's problems.
Every result is checked.

These are NVIDIA timings of the sources that AMD targets compile; they say nothing certain about an AMD card.
"""

import argparse
import itertools
import random
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import torch
from timing import geometric_mean, gpu_seconds

import anygfx

DIRECTIONS = ("forward", "input", "weight")
HALVES = (torch.float16, torch.bfloat16)


class Layer(NamedTuple):
    model: str
    batch: int
    inputs: int
    outputs: int
    lengths: tuple[int, ...]
    taps: int
    stride: int = 1
    groups: int = 1

    def resized(self, generator: random.Random) -> "Layer":
        scale = generator.uniform(0.7, 1.3)
        lengths = tuple(round(length * scale / self.stride) * self.stride for length in self.lengths)
        return self._replace(batch=generator.randint(self.batch // 2 + 1, self.batch), lengths=lengths)


def _depthwise(model: str, *sizes: tuple[int, int, int, int]) -> list[Layer]:
    return [Layer(model, 32, width, width, (side, side), *window, width) for width, side, *window in sizes]


def _dense(model: str, batch: int, *sizes: tuple[int, int, int, int, int]) -> list[Layer]:
    return [
        Layer(model, batch, inputs, outputs, (side, side), *window)
        for inputs, outputs, side, *window in sizes
    ]


DEPTHWISE = [
    *_depthwise(
        "MobileNetV2", (32, 112, 3, 1), (96, 112, 3, 2), (144, 56, 3, 1), (384, 14, 3, 1), (960, 7, 3, 1)
    ),
    *_depthwise("EfficientNet", (144, 56, 5, 2), (240, 28, 5, 1), (672, 14, 5, 1)),
    *_depthwise("ConvNeXt", (96, 56, 7, 1), (192, 28, 7, 1), (384, 14, 7, 1), (768, 7, 7, 1)),
    Layer("Conformer", 16, 512, 512, (500,), 31, 1, 512),
]
DENSE = [
    *_dense("ResNet-50", 64, (64, 64, 56, 3, 1), (64, 256, 56, 1, 1), (128, 128, 56, 3, 2)),
    *_dense("ResNet-50", 64, (256, 256, 14, 3, 1), (1024, 256, 14, 1, 1), (512, 512, 7, 3, 1)),
    *_dense("SD UNet", 2, (320, 320, 64, 3, 1), (640, 640, 32, 3, 1), (1280, 1280, 16, 3, 1)),
    *_dense("SD VAE", 1, (512, 512, 64, 3, 1), (128, 128, 256, 3, 1)),
    *_dense("ViT base", 32, (3, 768, 224, 16, 16)),
    Layer("Whisper small", 4, 80, 768, (3000,), 3),
    Layer("Whisper small", 4, 768, 768, (3000,), 3, 2),
    *_dense("ResNet-50", 64, (3, 64, 224, 7, 2)),
]
FIRST_LAYERS = [
    *_dense("ResNet-50", 64, (3, 64, 224, 7, 2)),
    *_dense("MobileNetV2", 32, (3, 32, 224, 3, 2)),
    *_dense("ConvNeXt", 32, (3, 96, 224, 4, 4)),
    *_dense("ViT base", 32, (3, 768, 224, 16, 16)),
    *_dense("SD VAE", 1, (3, 128, 512, 3, 1)),
]
SUITES = {
    "depthwise": (DEPTHWISE, DIRECTIONS, (*HALVES, torch.float32)),
    "dense": (DENSE, DIRECTIONS, HALVES),
    "first_layers": (FIRST_LAYERS, ("input",), (torch.float16, torch.float32)),
}


class Problem:
    def __init__(self, layer: Layer, direction: str, is_last: bool, dtype: torch.dtype) -> None:
        self.layer, self.direction, rank = layer, direction, len(layer.lengths)
        self.padding = 0 if layer.stride == layer.taps else layer.taps // 2
        lengths = [(length + 2 * self.padding - layer.taps) // layer.stride + 1 for length in layer.lengths]
        shapes = (
            (layer.batch, layer.outputs, *lengths),
            (layer.batch, layer.inputs, *layer.lengths),
            (layer.outputs, layer.inputs // layer.groups, *[layer.taps] * rank),
        )
        self.tensors = [torch.randn(shape, dtype=dtype, device="cuda") for shape in shapes]
        if is_last:
            self.tensors = [tensor.movedim(1, -1).contiguous().movedim(-1, 1) for tensor in self.tensors]
        layout = "last" if is_last else "first"
        self.name = (
            f"{layer.model:14}{direction:8}{layout:6}{str(dtype).removeprefix('torch.'):9}"
            f"{'x'.join(map(str, shapes[1]))} to {layer.outputs}, {layer.taps}/{layer.stride}"
        )

    def ours(self, solver: str | None = None) -> Callable[[], Any]:
        dy, x, weight = map(anygfx.asarray, self.tensors)
        options = {
            "stride": self.layer.stride,
            "padding": self.padding,
            "groups": self.layer.groups,
            "solver": solver,
        }
        if self.direction == "forward":
            return partial(anygfx.conv1d if x.ndim == 3 else anygfx.conv2d, x, weight, **options)
        if self.direction == "input":
            return partial(anygfx.conv_backward_input, dy, x.shape, weight, **options)
        return partial(anygfx.conv_backward_weight, dy, x, weight.shape, **options)

    def theirs(self, dtype: torch.dtype | None = None) -> Callable[[], torch.Tensor]:
        dy, x, weight = (tensor.to(dtype) for tensor in self.tensors)
        by_axis = ([value] * (x.ndim - 2) for value in (self.layer.stride, self.padding, 1, 0))
        stride, padding, dilation, extra = by_axis
        settings = (None, stride, padding, dilation, False, extra, self.layer.groups)
        if self.direction == "forward":
            return partial(torch.convolution, x, weight, *settings)
        which = DIRECTIONS.index(self.direction) - 1
        wanted = [which == 0, which == 1, False]
        return lambda: torch.ops.aten.convolution_backward(dy, x, weight, *settings, wanted)[which]

    def is_right(self, result: Any) -> bool:
        with torch.backends.cudnn.flags(enabled=False):
            expected = self.theirs(torch.float32)()
        error = (torch.from_dlpack(result) - expected).abs().max() / expected.abs().max()
        return bool(error < max(torch.finfo(self.tensors[0].dtype).eps, 2e-5))


def drawn(suite: str, generator: random.Random) -> Iterator[tuple[Layer, str, bool, torch.dtype]]:
    layers, directions, dtypes = SUITES[suite]
    for layer, is_last in itertools.product(layers, (False, True)):
        for sized, direction in itertools.product((layer, layer.resized(generator)), directions):
            yield sized, direction, is_last, generator.choice(dtypes)


def sampled(suite: str, count: int | None, generator: random.Random) -> list[Problem]:
    every = list(drawn(suite, generator))
    picked = generator.sample(range(len(every)), min(count or len(every), len(every)))
    return [Problem(*every[place]) for place in sorted(picked)]


def race(problem: Problem) -> float:
    ours = problem.ours()
    if not problem.is_right(ours()):
        sys.exit(f"{problem.name}: wrong result")
    our_time, their_time = (gpu_seconds(call, rounds=3) for call in (ours, problem.theirs()))
    times = f"anygfx {our_time * 1e6:7.1f} us  torch {their_time * 1e6:7.1f} us"
    print(f"{problem.name:68}{their_time / our_time:5.2f}  {times}", flush=True)
    return their_time / our_time


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("suites", nargs="*", default=list(SUITES))
    parser.add_argument("--sample", type=int)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    options = parser.parse_args()
    torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = False, True
    print(f"{torch.cuda.get_device_name()}, cuDNN {torch.backends.cudnn.version()}, seed {options.seed}")
    suites = {suite: sampled(suite, options.sample, random.Random(options.seed)) for suite in options.suites}
    problems = list(itertools.chain(*suites.values()))
    with ThreadPoolExecutor() as compilers:
        list(compilers.map(lambda problem: problem.ours()(), problems))
    for suite, problems in suites.items():
        ratios = [race(problem) for problem in problems]
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        print(f"{suite}: geometric mean of {len(ratios)}, {geometric_mean(ratios):.2f}; {spread}", flush=True)


if __name__ == "__main__":
    main()
