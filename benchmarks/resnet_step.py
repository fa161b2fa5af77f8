"""One training step of torchvision's ResNet-50 beside plain PyTorch, on one GPU.

    python benchmarks/resnet_step.py [float32] [channels_last] [float16]

The model runs on the device "anygfx", and then with converted layers on "cuda". A step is forward, backward
and SGD with momentum at batch 64, timed by the host's clock, so Python's time counts; replayed as a graph, it
doesn't. In brackets is PyTorch's time over ours. TF32 is off. PyTorch has cuDNN's search on, and anygfx uses
its heuristic. `float16` is autocast on channels-last data. Peak memory is what the device's allocator handed
out after the first steps. NVIDIA timings say nothing certain about an AMD card.
"""

import copy
import gc
import sys
import time
from collections.abc import Callable

import numpy as np
import torch
import torchvision
from torch import Tensor, nn

import anygfx.torch

torch.backends.cuda.matmul.allow_tf32 = False
torch.backends.cudnn.allow_tf32 = False

BATCH, ROUNDS, STEPS_PER_ROUND = 64, 15, 3
SIDES = ("PyTorch", "device", "converted")
VARIANTS = {
    "float32": (torch.contiguous_format, False),
    "channels_last": (torch.channels_last, False),
    "float16": (torch.channels_last, True),
}


class Side:
    """One model, warmed up, with its step captured as a graph too."""

    def __init__(self, who: str, model: nn.Module, images: Tensor, labels: Tensor, autocast: bool) -> None:
        self.who, self._autocast = who, autocast
        self._device = "anygfx" if who == "device" else "cuda"
        self._backend = backend = getattr(torch, self._device)
        others_bytes = backend.memory_allocated()
        model = anygfx.torch.convert(model) if who == "converted" else model
        self._model, self._images, self._labels = (item.to(self._device) for item in (model, images, labels))
        self._optimizer = torch.optim.SGD(self._model.parameters(), lr=1e-3, momentum=0.9)

        start = time.perf_counter()
        self.first_loss = self.step().item()
        self.first_seconds = time.perf_counter() - start
        self.one_round(self.step)
        gc.collect()
        backend.reset_peak_memory_stats()
        self.one_round(self.step)
        self.peak_bytes = backend.max_memory_allocated() - others_bytes

        self.graph = backend.CUDAGraph()
        with backend.graph(self.graph):
            self.step()
        # The graph writes these gradients, and the next eager step would free them.
        self._captured_gradients = [parameter.grad for parameter in self._model.parameters()]

    def step(self) -> Tensor:
        torch.backends.cudnn.benchmark = self.who == "PyTorch"
        self._optimizer.zero_grad()
        with torch.autocast(self._device, torch.float16, enabled=self._autocast):
            loss = nn.functional.cross_entropy(self._model(self._images), self._labels)
        loss.backward()
        self._optimizer.step()
        return loss.detach()

    def one_round(self, step: Callable[[], object]) -> tuple[float, float]:
        """A step's time, and the host's time to queue one."""
        self._backend.synchronize()
        start = time.perf_counter()
        step()
        queued = time.perf_counter()
        for _ in range(STEPS_PER_ROUND - 1):
            step()
        self._backend.synchronize()
        return (time.perf_counter() - start) / STEPS_PER_ROUND, queued - start

    def seconds(self) -> tuple[float, float, float]:
        """Of an eager step, of queueing one, and of a replay."""
        return *self.one_round(self.step), self.one_round(self.graph.replay)[0]


def compare(variant: str) -> None:
    memory_format, autocast = VARIANTS[variant]
    torch.manual_seed(0)
    model = torchvision.models.resnet50().to(memory_format=memory_format)
    images = torch.randn(BATCH, 3, 224, 224).to(memory_format=memory_format)
    labels = torch.randint(1000, (BATCH,))
    sides = [Side(who, copy.deepcopy(model), images, labels, autocast) for who in SIDES]

    # A shared host's speed swings within a second, so every round times every side.
    rounds = [[side.seconds() for side in sides] for _ in range(ROUNDS)]
    medians = np.median(rounds, axis=0)
    their_eager, _, their_replay = medians[0]
    for side, (eager, queueing, replay) in zip(sides, medians, strict=True):
        print(
            f"{variant:14}{side.who:10}{eager * 1e3:6.1f} ms ({their_eager / eager:.2f}), "
            f"queued in {queueing * 1e3:4.1f}, as a graph {replay * 1e3:4.1f} "
            f"({their_replay / replay:.2f}){side.peak_bytes / 2**20:8,.0f} MiB   "
            f"first step {side.first_seconds:4.1f} s, loss {side.first_loss:.5f}",
            flush=True,
        )
        if not abs(side.first_loss / sides[0].first_loss - 1) < (1e-2 if autocast else 1e-4):
            sys.exit("the losses differ, so these timings are of a wrong result")


if __name__ == "__main__":
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    for variant in sys.argv[1:] or VARIANTS:
        compare(variant)
        gc.collect()
