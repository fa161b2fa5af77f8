"""The expression compiler's kernels beside PyTorch's CUDA kernels, in float16 on one NVIDIA GPU.

    ANYGFX_DEVICE=cuda:0 python benchmarks/fused_kernels.py [NAME ...]

The same PyTorch code runs on "cuda" and on "anygfx". A ratio is PyTorch's GPU time divided by ours, and our
results are checked against float32. The shapes are models' rows, and one that is drawn afresh on each run.
"""

from __future__ import annotations

import random
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from timing import geometric_mean, gpu_seconds
from torch import Tensor

import anygfx.torch  # noqa: F401

SHAPES = [(32768, 128), (16384, 768), (16384, 1024), (8192, 1500), (8192, 4096), (2048, 14336), (1024, 50257)]
SHAPES.append((random.randrange(2000, 9000), 8 * random.randrange(40, 1200)))


def silu_multiply(x: Tensor, y: Tensor, _: Tensor) -> Tensor:
    return F.silu(x) * y


def layer_norm_backward(x: Tensor, y: Tensor, weight: Tensor, mean: Tensor, scale: Tensor) -> Any:
    return torch.ops.aten.native_layer_norm_backward(
        y, x, weight.shape, mean, scale, weight, weight, [True] * 3
    )


# Each takes two matrices and a row.
WORK: dict[str, Callable[..., Any]] = {
    "softmax": lambda x, y, weight: x.softmax(-1),
    "layer_norm": lambda x, y, weight: F.layer_norm(x, weight.shape, weight, weight),
    "silu_multiply": silu_multiply,
    "rms_norm": lambda x, y, weight: F.rms_norm(x, weight.shape, weight, 1e-6),
    "softmax_backward": lambda x, y, weight: torch._softmax_backward_data(x, y, -1, x.dtype),
    "layer_norm_backward": layer_norm_backward,
    "add": lambda x, y, weight: x + y,
    "gelu": lambda x, y, weight: F.gelu(x),
    "row_sum": lambda x, y, weight: x.sum(1),
    "column_sum": lambda x, y, weight: x.sum(0),
    "transpose": lambda x, y, weight: x.T.contiguous(),
}
FUSED = {"silu_multiply": torch.compile(silu_multiply, backend="anygfx", dynamic=True)}


def first(results: Any) -> Tensor:
    return (results[0] if isinstance(results, tuple) else results).flatten()[: 1 << 22].cpu().float()


def ratio(name: str, theirs: list[Tensor], ours: list[Tensor]) -> float:
    count = 5 if name == "layer_norm_backward" else 3
    peer, own = partial(WORK[name], *theirs[:count]), partial(FUSED.get(name, WORK[name]), *ours[:count])
    expected = first(WORK[name](*(tensor.float() for tensor in theirs[:count])))
    if not (first(own()) - expected).norm() < 2e-3 * expected.norm():
        sys.exit(f"{name} of {tuple(ours[0].shape)} is wrong")
    return gpu_seconds(peer) / gpu_seconds(own)


def operands(shape: tuple[int, int]) -> tuple[list[Tensor], list[Tensor]]:
    x, y = torch.randn(2, *shape, device="cuda").half()
    statistics = torch.native_layer_norm(x, shape[1:], None, None, 1e-5)[1:]
    theirs = [x, y, torch.randn(shape[1], device="cuda").half(), *statistics]
    return theirs, [tensor.to("anygfx") for tensor in theirs]


def main() -> None:
    print(torch.cuda.get_device_name(), *SHAPES)
    sides = [operands(shape) for shape in SHAPES]
    for name in sys.argv[1:] or WORK:
        ratios = [ratio(name, *pair) for pair in sides]
        listed = " ".join(f"{figure:5.2f}" for figure in ratios)
        print(f"{name:20} mean {geometric_mean(ratios):.2f}  worst {min(ratios):.2f}  {listed}", flush=True)


if __name__ == "__main__":
    main()
