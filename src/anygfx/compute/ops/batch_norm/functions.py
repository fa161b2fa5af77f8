"""Batch normalisation, with PyTorch's functional form and MIOpen's two modes."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, NamedTuple

from anygfx._support.errors import BadType, BadValue
from anygfx.compute.array.array import Array
from anygfx.compute.ops.batch_norm.plan import Backward, BatchNorm, Forward, plan_backward, plan_forward
from anygfx.compute.ops.call import Operation, real_number
from anygfx.compute.ops.opinfo import declare
from anygfx.compute.ops.plan import Plan, Scalar, Tensor
from anygfx.compute.runtime import dtypes
from anygfx.compute.runtime.layout import Shape, as_integer, within
from anygfx.compute.runtime.stream import Stream

_MODES = ("spatial", "per_activation")


class BatchNormGradients(NamedTuple):
    x: Array
    weight: Array
    bias: Array


def batch_norm(
    x: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    mode: str = "spatial",
    channel_axis: int = 1,
    return_stats: bool = False,
    out: Any = None,
    stream: Stream | None = None,
) -> Any:
    """Normalises `x`, whose first axis is the batch, and returns an Array laid out like it.

    In training the batch's own statistics are used, and the running ones, if given, are updated in place.
    `mode` "spatial" has one statistic per channel; "per_activation" has one per element of a sample.
    With `return_stats` the result is `(y, mean, inv_std)`, which `batch_norm_backward` can reuse.
    """
    operation = TRAIN if training else INFER
    scalars = (real_number("momentum", momentum), _epsilon(eps))
    options = (bool(training), _mode(mode), as_integer("channel_axis", channel_axis), bool(return_stats))
    results = operation((x, running_mean, running_var, weight, bias, out), scalars, options, stream)
    return tuple(results) if return_stats else results[0]


def batch_norm_backward(
    grad_output: Any,
    x: Any,
    weight: Any = None,
    saved_mean: Any = None,
    saved_inv_std: Any = None,
    *,
    training: bool = True,
    running_mean: Any = None,
    running_var: Any = None,
    eps: float = 1e-5,
    mode: str = "spatial",
    channel_axis: int = 1,
    out: Any = None,
    stream: Stream | None = None,
) -> BatchNormGradients:
    """The gradients of `batch_norm` with respect to x (in `out`, if given), weight and bias.

    In training, statistics that weren't saved are computed again. Otherwise the running ones are needed.
    """
    options = (bool(training), _mode(mode), as_integer("channel_axis", channel_axis))
    if training:
        operation, statistics = TRAIN_BACKWARD, (saved_mean, saved_inv_std)
    else:
        operation, statistics = INFER_BACKWARD, (running_mean, running_var)
    return BatchNormGradients(
        *operation((grad_output, x, weight, *statistics, out), (_epsilon(eps),), options, stream)
    )


def _epsilon(given: Any) -> float:
    epsilon = real_number("eps", given)
    if not 0 <= epsilon < math.inf:
        raise BadValue(f"eps is {given!r}; expected a finite number that is not negative")
    return epsilon


def _mode(given: Any) -> str:
    if not isinstance(given, str) or given not in _MODES:
        raise BadValue(f"mode is {given!r}; expected 'spatial' or 'per_activation'")
    return given


class _OperandChecks:
    """The problem that x describes, and the checks of the per-channel operands against it."""

    def __init__(self, x: Tensor, epsilon: Scalar, training: bool, mode: str, channel_axis: int) -> None:
        ndim = len(x.shape)
        if not 2 <= ndim <= 5:
            raise BadValue(f"x has shape {x.shape}; expected 2 to 5 axes, the batch first")
        if x.dtype.name not in dtypes.FLOATS:
            raise BadType(f"x has dtype {x.dtype}; expected one of {', '.join(dtypes.FLOATS)}")
        channel = within("channel_axis", channel_axis, ndim)
        if channel == 0:
            raise BadValue(f"channel_axis is {channel_axis}, the batch's axis; expected 1 to {ndim - 1}")
        kept = [channel] if mode == "spatial" else range(1, ndim)
        self.problem = BatchNorm(
            x, tuple(axis for axis in range(ndim) if axis not in kept), training, epsilon
        )
        self.parameter_shape: Shape = tuple(x.shape[axis] for axis in kept)

    def with_all_axes(self, tensor: Tensor) -> Tensor:
        return tensor.viewed(tensor.layout.reshaped(self.problem.channel_shape) or tensor.layout)

    def pair(self, together: bool, **operands: Tensor | None) -> list[Tensor | None]:
        """Two per-channel operands of one type. With `together`, both or neither must be given."""
        (first_name, first), (second_name, second) = operands.items()
        if together and (first is None) != (second is None):
            raise BadValue(f"only one of {first_name} and {second_name} is given; expected both or neither")
        checked = [self.parameter(name, tensor) for name, tensor in operands.items()]
        if first and second and first.dtype != second.dtype:
            raise BadType(
                f"{second_name} has dtype {second.dtype}; expected {first.dtype}, as {first_name} has"
            )
        return checked

    def parameter(self, name: str, tensor: Tensor | None) -> Tensor | None:
        if tensor is None:
            return None
        problem = self.problem
        if tensor.shape not in (self.parameter_shape, problem.channel_shape):
            raise BadValue(
                f"{name} has shape {tensor.shape}; expected {self.parameter_shape} for x {problem.x.shape}"
            )
        if tensor.dtype not in (problem.statistics_type, problem.x.dtype):
            raise BadType(
                f"{name} has dtype {tensor.dtype}; expected {problem.statistics_type} for {problem.x.dtype} x"
            )
        return self.with_all_axes(tensor)


def _plan_forward(
    plan: Plan,
    x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    out: Tensor | None,
    momentum: Scalar,
    epsilon: Scalar,
    training: bool,
    mode: str,
    channel_axis: int,
    return_stats: bool,
) -> tuple[Tensor, ...]:
    checked = _OperandChecks(x, epsilon, training, mode, channel_axis)
    problem = checked.problem
    running = checked.pair(True, running_mean=running_mean, running_var=running_var)
    if not training and running_mean is None:
        raise BadValue("running_mean and running_var are None; expected arrays, since training is False")
    weight, bias = checked.pair(False, weight=weight, bias=bias)
    y = plan.destination(out, x.shape, x.dtype, x.layout.memory_order())
    saved = [
        plan.result(checked.parameter_shape, problem.statistics_type) for _ in range(2 if return_stats else 0)
    ]
    if training and not x.layout.size:
        running = [None, None]  # an empty batch leaves the running statistics as they are
    job = Forward(momentum, y, weight, bias, *running, *map(checked.with_all_axes, saved))
    plan_forward(plan, problem, job)
    return (y, *saved)


def _plan_backward(
    plan: Plan,
    grad_output: Tensor,
    x: Tensor,
    weight: Tensor | None,
    mean: Tensor | None,
    spread: Tensor | None,
    out: Tensor | None,
    epsilon: Scalar,
    training: bool,
    mode: str,
    channel_axis: int,
) -> tuple[Tensor, ...]:
    checked = _OperandChecks(x, epsilon, training, mode, channel_axis)
    problem = checked.problem
    if grad_output.shape != x.shape:
        raise BadValue(f"grad_output has shape {grad_output.shape}; expected {x.shape}, the shape of x")
    if grad_output.dtype != x.dtype:
        raise BadType(f"grad_output has dtype {grad_output.dtype}; expected {x.dtype}, the dtype of x")
    weight = checked.parameter("weight", weight)
    if training:
        mean, spread = checked.pair(True, saved_mean=mean, saved_inv_std=spread)
    else:
        mean, spread = checked.pair(True, running_mean=mean, running_var=spread)
    dx = plan.destination(out, x.shape, x.dtype, x.layout.memory_order())
    if mean is None or spread is None:
        if not training:
            raise BadValue("running_mean and running_var are None; expected arrays, since training is False")
        mean, spread = (plan.temporary(problem.channel_shape, problem.statistics_type) for _ in range(2))
        plan_forward(plan, problem, Forward(saved_mean=mean, saved_inv_std=spread))
    gradient_type = weight.dtype if weight else problem.statistics_type
    grad_weight, grad_bias = (plan.result(checked.parameter_shape, gradient_type) for _ in range(2))
    gradients = checked.with_all_axes(grad_weight), checked.with_all_axes(grad_bias)
    plan_backward(plan, problem, Backward(grad_output, dx, weight, mean, spread, *gradients))
    return dx, grad_weight, grad_bias


INFER = Operation(
    _plan_forward,
    ("x", "running_mean", "running_var", "weight", "bias", "out"),
    required=1,
    scalars=2,
    in_place=(0,),
)
TRAIN = replace(INFER, updated=(1, 2))
TRAIN_BACKWARD = Operation(
    _plan_backward,
    ("grad_output", "x", "weight", "saved_mean", "saved_inv_std", "out"),
    required=2,
    scalars=1,
    in_place=(0, 1),
)
INFER_BACKWARD = replace(
    TRAIN_BACKWARD, operands=("grad_output", "x", "weight", "running_mean", "running_var", "out")
)


declare(
    "batch_norm",
    batch_norm,
    batch_norm_backward,
    cases=f"{__package__}.cases",
    aliases=["bnorm", "batchnorm"],
)
