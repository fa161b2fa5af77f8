"""One training step of torchvision's ResNet-50, converted, beside plain PyTorch on one GPU.

    python benchmarks/resnet_step.py [float32] [channels_last] [float16]

A step is forward, backward and SGD with momentum at batch 64, timed by the host's clock, so Python's time
counts; replayed as a graph, it doesn't. TF32 is off. PyTorch has cuDNN's search on, and anygfx uses its
heuristic. `float16` is autocast on channels-last data. Peak memory is what PyTorch's allocator handed out
after the first steps, plus anything in anygfx's own pool. NVIDIA timings say nothing certain about an AMD
card.
"""

import copy
import gc
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import torch
import torchvision
from torch import Tensor, nn

import anygfx.torch

torch.backends.cuda.matmul.allow_tf32 = False
torch.backends.cudnn.allow_tf32 = False

BATCH, ROUNDS, STEPS_PER_ROUND = 64, 5, 3
VARIANTS = {
    "float32": (torch.contiguous_format, False),
    "channels_last": (torch.channels_last, False),
    "float16": (torch.channels_last, True),
}


class Measured(NamedTuple):
    first_loss: float
    seconds: float
    host_seconds: float
    graph_seconds: float
    peak_bytes: int


def compile_in_parallel(model: nn.Module, images: Tensor, autocast: bool) -> None:
    """A first step would compile one layer's kernels after another's."""
    plain, inputs = copy.deepcopy(model), {}

    def note(layer: nn.Module, given: tuple[Tensor]) -> None:
        inputs[repr(layer), given[0].shape] = copy.deepcopy(layer), given[0]

    def step(layer: nn.Module, x: Tensor) -> None:
        layer._forward_pre_hooks.clear()
        with torch.autograd.set_multithreading_enabled(False), torch.autocast("cuda", enabled=autocast):
            y = anygfx.torch.convert(layer)(x.clone().requires_grad_(x is not images))
            y.backward(torch.ones_like(y))

    for layer in plain.modules():
        if isinstance(layer, nn.Conv2d | nn.BatchNorm2d | nn.Linear):
            layer.register_forward_pre_hook(note)
    with torch.no_grad(), torch.autocast("cuda", enabled=autocast):
        plain(images)
    with ThreadPoolExecutor() as threads:
        list(threads.map(step, *zip(*inputs.values(), strict=True)))


def one_round(step: Callable[[], object]) -> tuple[float, float]:
    """A step's time, and the host's time to queue one."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    step()
    queued = time.perf_counter()
    for _ in range(STEPS_PER_ROUND - 1):
        step()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / STEPS_PER_ROUND, queued - start


def measure(model: nn.Module, images: Tensor, labels: Tensor, autocast: bool) -> Measured:
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)

    def step() -> Tensor:
        optimizer.zero_grad()
        with torch.autocast("cuda", enabled=autocast):
            loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    first_loss = step().item()
    one_round(step)
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    seconds, host_seconds = map(
        statistics.median, zip(*[one_round(step) for _ in range(ROUNDS)], strict=True)
    )
    peak = torch.cuda.max_memory_allocated() + anygfx.device().memory_info().pooled_bytes

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    graph_seconds = statistics.median(one_round(graph.replay)[0] for _ in range(ROUNDS))
    torch._C._cuda_clearCublasWorkspaces()  # or they would count in the next model's peak
    return Measured(first_loss, seconds, host_seconds, graph_seconds, peak)


def compare(variant: str) -> None:
    memory_format, autocast = VARIANTS[variant]
    torch.manual_seed(0)
    original = torchvision.models.resnet50().to(memory_format=memory_format)
    images = torch.randn(BATCH, 3, 224, 224, device="cuda").to(memory_format=memory_format)
    labels = torch.randint(1000, (BATCH,), device="cuda")

    torch.backends.cudnn.benchmark = True
    theirs = measure(copy.deepcopy(original).cuda(), images, labels, autocast)
    torch.backends.cudnn.benchmark = False
    compile_in_parallel(copy.deepcopy(original).cuda(), images, autocast)
    ours = measure(anygfx.torch.convert(original.cuda()), images, labels, autocast)

    for who, each in (("PyTorch", theirs), ("anygfx", ours)):
        print(
            f"{variant:14}{who:8}{each.seconds * 1e3:7.1f} ms, queued in {each.host_seconds * 1e3:5.1f} ms"
            f", as a graph {each.graph_seconds * 1e3:5.1f} ms"
            f"{each.peak_bytes / 2**20:8,.0f} MiB   first loss {each.first_loss:.5f}"
        )
    print(f"{variant:14}PyTorch's time over ours: {theirs.seconds / ours.seconds:.2f}", flush=True)
    if not abs(ours.first_loss / theirs.first_loss - 1) < (1e-2 if autocast else 1e-4):
        sys.exit("the losses differ, so these timings are of a wrong result")


if __name__ == "__main__":
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    for variant in sys.argv[1:] or VARIANTS:
        compare(variant)
