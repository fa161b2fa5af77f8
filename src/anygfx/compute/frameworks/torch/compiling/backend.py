"""What Dynamo calls with each graph that it captures."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition

from anygfx._support.errors import AnygfxWarning
from anygfx.compute.frameworks.torch.compiling.decompositions import DECOMPOSITIONS
from anygfx.compute.frameworks.torch.compiling.runner import Runner
from anygfx.compute.frameworks.torch.device.current import NAME


def compile_graph(module: fx.GraphModule, inputs: Sequence[Any], **_: Any) -> Callable[..., Any]:
    """`torch.compile`'s `mode` and `options` are Inductor's, and change nothing here."""
    devices = {given.device.type for given in inputs if isinstance(given, torch.Tensor)}
    if NAME not in devices and any(isinstance(given, torch.nn.Parameter) for given in inputs):
        warnings.warn(
            f"the backend {NAME!r} fuses only work on the device {NAME!r}, so PyTorch runs this model as it "
            f"is, on {' and '.join(sorted(devices))}. Move it with model.to({NAME!r}).",
            AnygfxWarning,
            stacklevel=2,
        )
    return aot_autograd(
        fw_compiler=lambda graph, _: Runner(graph),
        partition_fn=min_cut_rematerialization_partition,
        decompositions=DECOMPOSITIONS,
        keep_inference_input_mutations=True,
    )(module, inputs)
