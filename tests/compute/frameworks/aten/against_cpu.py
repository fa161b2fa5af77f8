"""Runs PyTorch code on the device and on the CPU."""

import contextlib
from unittest import mock

import torch
from torch.utils._pytree import tree_map_only

from anygfx.compute.frameworks.torch.aten import replay
from anygfx.compute.ops.program import Program

TOLERANCES = {torch.float64: 1e-10, torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def check(function, *arguments, tolerance=None):
    """`function` must return the same on both, and may change its arguments."""
    expected = function(*tree_map_only(torch.Tensor, torch.clone, arguments))
    got = function(*tree_map_only(torch.Tensor, lambda tensor: tensor.to("anygfx"), arguments))
    if tolerance is None:
        dtypes = [argument.dtype for argument in arguments if isinstance(argument, torch.Tensor)]
        tolerance = (
            max([TOLERANCES.get(dtype, 0) for dtype in dtypes], default=0) or TOLERANCES[torch.float32]
        )
    on_cpu = tree_map_only(torch.Tensor, torch.Tensor.cpu, got)
    torch.testing.assert_close(on_cpu, expected, atol=tolerance, rtol=tolerance, equal_nan=True)
    return got


def with_gradients(function):
    """Also returns the gradients of the floating-point arguments."""

    def differentiated(*arguments):
        arguments = [x.detach().requires_grad_(x.is_floating_point()) for x in arguments]
        result = function(*arguments)
        seed = normal(*result.shape, dtype=result.dtype).to(result.device)
        return result, torch.autograd.grad(result, [x for x in arguments if x.requires_grad], seed)

    return differentiated


@contextlib.contextmanager
def launches():
    """Gives a list, which gains the number of kernels in each plan that runs."""
    counts, run = [], Program.run

    def count(program, *arguments):
        counts.append(program.launch_count)
        return run(program, *arguments)

    replay._replays.clear()  # the shortcut would run a program unseen
    with (
        mock.patch.object(Program, "run", count),
        mock.patch.object(replay.Replay, "shortcut", return_value=None),
    ):
        yield counts
