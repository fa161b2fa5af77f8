"""Distributions that are drawn by rejection, and the gradients of their samples."""

from __future__ import annotations

from typing import TypeAlias

import torch

from anygfx.compute.frameworks.torch.aten.arguments import check_broadcast, computed_in, require_kinds
from anygfx.compute.frameworks.torch.aten.operators.random import long_words_like
from anygfx.compute.frameworks.torch.aten.registry import lowering
from anygfx.compute.frameworks.torch.device.dtypes import TORCH_DTYPES
from anygfx.compute.ops.expressions import graph, views
from anygfx.compute.ops.expressions.arithmetic import divide, greater_equal, maximum, minimum, subtract
from anygfx.compute.ops.expressions.graph import cast, pointwise, where
from anygfx.compute.ops.expressions.nodes import Value
from anygfx.compute.runtime.dtypes import FLOAT64, DType

Generator: TypeAlias = torch.Generator | None


def _sample(name: str, dtype: DType, *parameters: Value) -> Value:
    """A formula of kernels/thread/samplers.h, computed in `dtype`."""
    check_broadcast(*parameters)
    for parameter in parameters:
        require_kinds(name, parameter.dtype, "f")
    like = views.broadcast_to(parameters[0], views.broadcast_shapes(*[x.shape for x in parameters]))
    return pointwise(f"sample_{name}", long_words_like(like), *(cast(x, dtype) for x in parameters))


def _positive(x: Value, dtype: DType) -> Value:
    """The logarithm of a sample must be finite."""
    return maximum(x, torch.finfo(TORCH_DTYPES[dtype]).tiny)


@lowering("poisson", checks_arguments=True)
def _poisson(rate: Value, generator: Generator = None) -> Value:
    is_valid = graph.checked(
        greater_equal(rate, 0), "invalid Poisson rate, expected rate to be non-negative."
    )
    return cast(_sample("poisson", FLOAT64, where(is_valid, rate, 0)), rate.dtype)


@lowering("binomial", checks_arguments=True)
def _binomial(trials: Value, probability: Value, generator: Generator = None) -> Value:
    return cast(_sample("binomial", FLOAT64, trials, probability), trials.dtype)


@lowering("_standard_gamma", checks_arguments=True)
def _gamma(shape: Value, generator: Generator = None) -> Value:
    return cast(_positive(_sample("gamma", computed_in(shape.dtype), shape), shape.dtype), shape.dtype)


@lowering("_sample_dirichlet", checks_arguments=True)
def _dirichlet(concentration: Value, generator: Generator = None) -> Value:
    # With small concentrations, every float32 gamma variate of a row can underflow.
    gammas, dtype = _positive(_sample("gamma", FLOAT64, concentration), FLOAT64), concentration.dtype
    shares = divide(gammas, graph.reduce("add", gammas, range(gammas.ndim)[-1:]))
    return cast(minimum(_positive(shares, dtype), 1 - torch.finfo(TORCH_DTYPES[dtype]).eps / 2), dtype)


@lowering("_standard_gamma_grad", checks_arguments=True)
def _gamma_gradient(shape: Value, x: Value) -> Value:
    return cast(pointwise("gamma_quantile_slope", cast(shape, FLOAT64), cast(x, FLOAT64)), shape.dtype)


@lowering("_dirichlet_grad", checks_arguments=True)
def _dirichlet_gradient(x: Value, concentration: Value, total: Value) -> Value:
    share, own, whole = (cast(value, FLOAT64) for value in (x, concentration, total))
    return cast(pointwise("beta_quantile_slope", own, subtract(whole, own), share), x.dtype)
