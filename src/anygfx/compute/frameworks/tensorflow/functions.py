"""The layers' arithmetic, each with its gradient. Shapes are Keras's."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from anygfx.compute.array import creation
from anygfx.compute.array.array import Array
from anygfx.compute.frameworks.tensorflow.bridge import Function, call, like
from anygfx.compute.ops.batch_norm import functions as normalization
from anygfx.compute.ops.conv import functions as convolution
from anygfx.compute.ops.gemm import functions as linalg
from anygfx.compute.ops.reduce import functions as reductions

_FORWARD = {3: convolution.conv1d, 4: convolution.conv2d, 5: convolution.conv3d}


def dense(x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor | None, device: str | None) -> tf.Tensor:
    def forward(x: Array, kernel: Array, bias: Array | None) -> list[Array]:
        y = linalg.gemm(_samples(x), kernel, bias, beta=0 if bias is None else 1)
        return [y.reshape(*x.shape[:-1], kernel.shape[1])]

    def backward(grad: Array, x: Array, kernel: Array) -> list[Array]:
        grad = _samples(grad)
        gradients = [(grad @ kernel.T).reshape(x.shape), _samples(x).T @ grad]
        return gradients if bias is None else [*gradients, reductions.sum(grad, 0)]

    return _product(forward, backward, (x, kernel, bias), x.shape[:-1] + kernel.shape[1:], device)


@dataclass(frozen=True)
class Convolution:
    settings: dict[str, Any]  # as anygfx's functions take them
    channels_last: bool
    output_shape: Callable[[tuple[Any, ...]], tuple[Any, ...]]

    def __call__(
        self, x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor | None, device: str | None
    ) -> tf.Tensor:
        def backward(grad: Array, x: Array, kernel: Array) -> list[Array]:
            grad = self._data(grad)
            gradients = self._gradients(grad, x, kernel)
            return gradients if bias is None else [*gradients, reductions.sum(grad, (0, *range(2, x.ndim)))]

        return _product(self._forward, backward, (x, kernel, bias), self.output_shape(tuple(x.shape)), device)

    def _forward(self, x: Array, kernel: Array, bias: Array | None) -> list[Array]:
        y = _empty(x, self.output_shape(x.shape))
        _FORWARD[x.ndim](self._data(x), _filters(kernel), bias, **self.settings, out=self._data(y))
        return [y]

    def _gradients(self, grad: Array, x: Array, kernel: Array) -> list[Array]:
        grad_x, grad_kernel = _empty(x), _empty(kernel)
        data, filters = self._data(x), _filters(kernel)
        convolution.conv_backward_input(grad, data.shape, filters, **self.settings, out=self._data(grad_x))
        convolution.conv_backward_weight(
            grad, data, filters.shape, **self.settings, out=_filters(grad_kernel)
        )
        return [grad_x, grad_kernel]

    def _data(self, array: Array) -> Array:
        return array.transpose(0, -1, *range(1, array.ndim - 1)) if self.channels_last else array


def batch_norm(
    x: tf.Tensor,
    gamma: tf.Tensor | None,
    beta: tf.Tensor | None,
    moving: tuple[tf.Tensor, tf.Tensor] | None,
    axis: int,
    epsilon: float,
    device: str | None,
) -> list[tf.Tensor]:
    """Gives y, and the mean and inverse deviation that it used: the batch's, unless `moving` is given."""
    options: dict[str, Any] = {"training": moving is None, "eps": epsilon, "channel_axis": axis}
    statistic = tf.TensorSpec([x.shape[axis]], tf.float64 if x.dtype == tf.float64 else tf.float32)

    def forward(x: Array, gamma: Array | None, beta: Array | None, *moving: Array | None) -> Sequence[Array]:
        results: Sequence[Array] = normalization.batch_norm(
            x, moving[0], moving[1], gamma, beta, **options, return_stats=True, out=_empty(x)
        )
        return results

    def gradients(grad: Array, x: Array, gamma: Array | None, mean: Array, spread: Array) -> Sequence[Array]:
        names = ("running_mean", "running_var") if moving else ("saved_mean", "saved_inv_std")
        statistics: dict[str, Any] = dict(zip(names, (mean, spread), strict=True))
        return normalization.batch_norm_backward(grad, x, gamma, **statistics, **options, out=_empty(x))

    def backward(outputs: Sequence[tf.Tensor], incoming: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        operands = (incoming[0], x, gamma, *(moving or outputs[1:]))
        return call(gradients, operands, [like(x), statistic, statistic], device)

    operands = (x, gamma, beta, *(moving or (None, None)))
    return call(forward, operands, [like(x), statistic, statistic], device, backward)


def _product(
    forward: Function,
    gradients: Function,
    operands: tuple[tf.Tensor, tf.Tensor, tf.Tensor | None],
    shape: Sequence[int | None],
    device: str | None,
) -> tf.Tensor:
    x, kernel, _ = operands

    def backward(_: Any, incoming: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        results = [like(operand) for operand in operands if operand is not None]
        return call(gradients, (incoming[0], x, kernel), results, device)

    return call(forward, operands, [tf.TensorSpec(shape, x.dtype)], device, backward)[0]


def _samples(array: Array) -> Array:
    return array.reshape(math.prod(array.shape[:-1]), array.shape[-1])


def _filters(kernel: Array) -> Array:
    return kernel.transpose(-1, -2, *range(kernel.ndim - 2))


def _empty(source: Array, shape: Sequence[int] | None = None) -> Array:
    return creation.empty(source.shape if shape is None else tuple(shape), source.dtype, device=source.device)
