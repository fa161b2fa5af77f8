"""The reference for batch norm. Per-channel values have x's rank, and errors are carried to first order."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from anygfx.compute.ops.bounds import Expected, Values, chain_roundoff, exact, unit_roundoff
from anygfx.compute.runtime import dtypes
from anygfx.compute.runtime.layout import Shape


@dataclass(frozen=True)
class Statistics:
    mean: Expected
    inv_std: Expected
    variance: Expected | None = None  # biased; known only where it comes from the batch

    @property
    def relative_error(self) -> Values:
        return np.asarray(self.inv_std.tolerance / self.inv_std.values)


class BatchNormReference:
    def __init__(self, x: Values, axes: Shape, epsilon: float) -> None:
        self._x, self._axes, self._epsilon = exact(x), axes, epsilon
        self._count = math.prod(x.shape[axis] for axis in axes)
        self._roundoff = unit_roundoff(dtypes.widened(x.dtype))
        self._chain = chain_roundoff(dtypes.widened(x.dtype), self._count)

    def _total(self, values: Values) -> Values:
        return np.asarray(values.sum(self._axes, keepdims=True))

    def batch_statistics(self) -> Statistics:
        """The mean's size may cost the variance only through the rounding of partial means."""
        mean = self._total(self._x) / self._count
        variance = self._total((self._x - mean) ** 2) / self._count
        deviation = np.sqrt(variance)
        mean_error = 4 * self._roundoff * np.abs(mean) + 2 * self._chain * deviation
        variance_error = 4 * self._chain * variance + 2 * mean_error * deviation + mean_error**2
        return self._statistics(Expected(mean, mean_error), Expected(variance, variance_error))

    def running_statistics(self, mean: Values, variance: Values) -> Statistics:
        return self._statistics(Expected(exact(mean)), Expected(exact(variance)))

    def _statistics(self, mean: Expected, variance: Expected) -> Statistics:
        inv_std = 1 / np.sqrt(variance.values + self._epsilon)
        error = inv_std * (variance.tolerance * inv_std**2 / 2 + 4 * self._roundoff)
        return Statistics(mean, Expected(inv_std, error), variance)

    def output(self, statistics: Statistics, weight: Values, bias: Values) -> Expected:
        scale = statistics.inv_std.values * exact(weight)
        scaled = (self._x - statistics.mean.values) * scale
        error = np.abs(scale) * statistics.mean.tolerance + self._roundoff * np.abs(exact(bias))
        return Expected(
            scaled + exact(bias), error + np.abs(scaled) * (statistics.relative_error + 4 * self._roundoff)
        )

    def updated(self, running: Values, batch: Expected, momentum: float, unbias: bool) -> Expected:
        share = momentum * (self._count / max(self._count - 1, 1) if unbias else 1)
        old, new = (1 - momentum) * exact(running), share * batch.values
        return Expected(old + new, share * batch.tolerance + 4 * self._roundoff * (np.abs(old) + np.abs(new)))

    def gradients(
        self, statistics: Statistics, dy: Values, weight: Values, training: bool
    ) -> tuple[Expected, Expected, Expected]:
        """With respect to x, weight and bias."""
        dy, inv_std, drift = exact(dy), statistics.inv_std.values, statistics.relative_error
        normal = (self._x - statistics.mean.values) * inv_std
        normal_shift = statistics.mean.tolerance * inv_std
        grad_bias, bias_error = self._total(dy), self._chain * self._total(np.abs(dy))
        grad_weight = self._total(dy * normal)
        weight_error = (
            (self._chain + 2 * self._roundoff) * self._total(np.abs(dy * normal))
            + drift * np.abs(grad_weight)
            + normal_shift * np.abs(grad_bias)
        )
        inner, error = dy, 4 * self._roundoff * np.abs(dy)
        if training:
            inner = dy - (grad_bias + normal * grad_weight) / self._count
            slope_error = weight_error + (drift + 8 * self._roundoff) * np.abs(grad_weight)
            level_error = (
                bias_error + 6 * self._roundoff * np.abs(grad_bias) + normal_shift * np.abs(grad_weight)
            )
            error = error + (level_error + np.abs(normal) * slope_error) / self._count
        scale = inv_std * exact(weight)
        dx = Expected(inner * scale, np.abs(scale) * (error + drift * np.abs(inner)))
        return dx, Expected(grad_weight, weight_error), Expected(grad_bias, bias_error)
