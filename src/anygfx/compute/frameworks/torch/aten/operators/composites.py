"""Operators that PyTorch builds from several views and kernels. Without autograd, each is one call here.

Generating text is bound by the host, and a view costs it nearly as much as a launch.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from anygfx.compute.frameworks.torch.aten.registry import overload_named
from anygfx.compute.frameworks.torch.aten.replay import replayed
from anygfx.compute.frameworks.torch.device.library import implement

_is_grad_enabled = torch.is_grad_enabled
_has_modes = torch._C._len_torch_dispatch_stack
_has_transforms = torch._C._are_functorch_transforms_active


def _replay_whole(name: str) -> None:
    op: Any = overload_named(name)
    in_parts = partial(op._op_dk, torch.DispatchKey.CompositeImplicitAutograd)
    whole = replayed(lambda tracer, args, kwargs: tracer.apply(op, args, kwargs), in_parts)

    def run(*args: Any) -> Any:
        if _has_modes():
            return op.decompose(*args)  # which prefers the forms that keep sizes symbolic
        if _has_transforms() or forward_ad._current_level >= 0:
            return in_parts(*args)
        records = _is_grad_enabled()
        for argument in args:
            if isinstance(argument, Tensor) and (
                type(argument) not in (Tensor, torch.nn.Parameter) or (records and argument.requires_grad)
            ):
                return in_parts(*args)
        return whole(*args)

    for key in ("AutogradPrivateUse1", "PrivateUse1"):  # inference mode skips the first
        implement(name, run, key)


for _name in ("linear", "matmul", "layer_norm", "rms_norm"):
    _replay_whole(_name)
