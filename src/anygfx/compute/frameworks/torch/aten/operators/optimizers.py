"""The steps of fused optimisers, and gradient scaling. A new rate needs no new plan."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

from anygfx.compute.frameworks.torch.aten.arguments import Operand, computed_in, converted, require_kinds
from anygfx.compute.frameworks.torch.aten.registry import lowering
from anygfx.compute.frameworks.torch.aten.tracer import update
from anygfx.compute.ops.expressions import views
from anygfx.compute.ops.expressions.arithmetic import (
    add,
    divide,
    equal,
    logical_and,
    logical_not,
    logical_or,
    maximum,
    multiply,
    negative,
    not_equal,
    square,
    subtract,
)
from anygfx.compute.ops.expressions.graph import cast, pointwise, reduce, where
from anygfx.compute.ops.expressions.nodes import Value
from anygfx.compute.runtime.dtypes import FLOAT32, FLOAT64

Values = Sequence[Value]


class _Step:
    """One parameter's update, in float32 or wider. It writes nothing if the gradients overflowed."""

    def __init__(
        self, parameter: Value, grad: Value, maximize: bool, scale: Value | None, found_inf: Value | None
    ) -> None:
        require_kinds("optimizer step", parameter.dtype, "f")
        self._dtype = computed_in(parameter.dtype)
        self._is_skipped = found_inf and not_equal(_scalar(found_inf), 0)
        self.parameter, self.grad = self.read(parameter), self.read(grad)
        if scale:
            self.grad = divide(self.grad, self.read(_scalar(scale)))
            self.write(grad, self.grad)
        if maximize:
            self.grad = negative(self.grad)

    def read(self, operand: Operand) -> Value:
        return converted(operand, self._dtype)

    def plus(self, base: Value, factor: Operand, value: Value) -> Value:
        return add(base, multiply(self.read(factor), value))

    def write(self, argument: Value, value: Value) -> None:
        update(argument, where(self._is_skipped, self.read(argument), value) if self._is_skipped else value)


def _scalar(value: Value) -> Value:
    return views.reshape(value, ())


def _double(number: Operand) -> Value:
    return _scalar(converted(number, FLOAT64))


def _members(parameters: Values, *others: Values) -> Iterator[tuple[Value, ...]]:
    for other in others:
        if [tensor.shape for tensor in other] != [parameter.shape for parameter in parameters]:
            raise RuntimeError("params, grads and the optimizer's state must have the same number and sizes")
    return zip(parameters, *others, strict=True)


def _adam(
    decouples_decay: bool,
    parameters: Values,
    grads: Values,
    means: Values,
    squares: Values,
    peaks: Values,
    counts: Values,
    *,
    lr: Operand,
    beta1: Operand,
    beta2: Operand,
    weight_decay: Operand,
    eps: Operand,
    amsgrad: bool,
    maximize: bool,
    grad_scale: Value | None = None,
    found_inf: Value | None = None,
) -> None:
    members = _members(parameters, grads, means, squares, peaks if amsgrad else squares)
    for (parameter, grad, mean, mean_square, peak), count in zip(members, counts, strict=True):
        step = _Step(parameter, grad, maximize, grad_scale, found_inf)
        start, slope = step.parameter, step.grad
        if decouples_decay:
            start = multiply(start, step.read(subtract(1, multiply(_double(lr), _double(weight_decay)))))
        else:
            slope = step.plus(slope, weight_decay, start)
        first, second = (
            step.plus(multiply(step.read(old), step.read(beta)), subtract(1, _double(beta)), new)
            for old, beta, new in ((mean, beta1, slope), (mean_square, beta2, square(slope)))
        )
        step.write(mean, first)
        step.write(mean_square, second)
        if amsgrad:
            second = maximum(step.read(peak), second)
            step.write(peak, second)
        corrections = [
            subtract(1, pointwise("power", _double(beta), _double(count))) for beta in (beta1, beta2)
        ]
        rate = step.read(negative(divide(_double(lr), corrections[0])))
        unbiasing = step.read(pointwise("rsqrt", corrections[1]))
        deviation = add(multiply(pointwise("sqrt", second), unbiasing), step.read(eps))
        step.write(parameter, step.plus(start, rate, divide(first, deviation)))


for _name, _decouples_decay in (("_fused_adam_", False), ("_fused_adamw_", True)):
    lowering(_name, f"{_name}.tensor_lr", checks_arguments=True, takes_numbers=True)(
        functools.partial(_adam, _decouples_decay)
    )


@lowering("_fused_sgd_", "_fused_sgd_.tensor_lr", checks_arguments=True, takes_numbers=True)
def _sgd(
    parameters: Values,
    grads: Values,
    velocities: Values,
    *,
    weight_decay: Operand,
    momentum: Operand,
    lr: Operand,
    dampening: Operand,
    nesterov: bool,
    maximize: bool,
    is_first_step: bool,
    grad_scale: Value | None = None,
    found_inf: Value | None = None,
) -> None:
    for parameter, grad, velocity in _members(parameters, grads, velocities or grads):
        step = _Step(parameter, grad, maximize, grad_scale, found_inf)
        slope = moving = step.plus(step.grad, weight_decay, step.parameter)
        if velocities:
            if not is_first_step:
                kept = multiply(step.read(velocity), step.read(momentum))
                moving = step.plus(kept, subtract(1, _double(dampening)), slope)
            step.write(velocity, moving)
            slope = step.plus(slope, momentum, moving) if nesterov else moving
        step.write(parameter, step.plus(step.parameter, negative(_double(lr)), slope))


@lowering("_amp_foreach_non_finite_check_and_unscale_", checks_arguments=True)
def _unscale(grads: Values, found_inf: Value, inverse_scale: Value) -> None:
    found = _scalar(found_inf)
    for grad in grads:
        require_kinds("_amp_foreach_non_finite_check_and_unscale_", grad.dtype, "f")
        overflows = cast(logical_not(pointwise("isfinite", grad)), FLOAT32)
        if grad.size:
            found = maximum(found, reduce("maximum", overflows, range(grad.ndim), keepdims=False))
        update(grad, multiply(grad, cast(_scalar(inverse_scale), computed_in(grad.dtype))))
    update(found_inf, views.reshape(found, found_inf.shape))


@lowering("_amp_update_scale_", checks_arguments=True, takes_numbers=True)
def _update_scale(
    scale: Value, successes: Value, found_inf: Value, growth: Operand, backoff: Operand, interval: Operand
) -> Value:
    """The scale shrinks after an overflow, and grows after `interval` steps without one."""
    overflowed, streak = not_equal(_scalar(found_inf), 0), add(successes, 1)
    is_due = equal(streak, converted(interval, streak.dtype))
    grown, shrunk = (multiply(scale, converted(factor, scale.dtype)) for factor in (growth, backoff))
    grows = logical_and(_scalar(is_due), pointwise("isfinite", grown))
    update(successes, where(logical_or(overflowed, is_due), 0, streak))
    return where(overflowed, shrunk, where(grows, grown, scale))
