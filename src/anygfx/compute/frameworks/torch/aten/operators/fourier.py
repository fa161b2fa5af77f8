"""The three Fourier transforms from which PyTorch builds `torch.fft` and `stft`."""

from __future__ import annotations

from collections.abc import Sequence

from anygfx.compute.frameworks.torch.aten.registry import lowering
from anygfx.compute.frameworks.torch.device.dtypes import TORCH_DTYPES
from anygfx.compute.ops.expressions import graph
from anygfx.compute.ops.expressions.nodes import Value
from anygfx.compute.ops.fft.transform import KINDS, plan_transform
from anygfx.compute.ops.plan import Plan, Tensor
from anygfx.compute.runtime.dtypes import is_integer
from anygfx.compute.runtime.layout import dense


def _transformed(name: str, x: Value, axis: int, length: int, normalization: int) -> Value:
    """`normalization` counts the times that the result is divided by the root of the length."""
    if is_integer(x.dtype) or x.dtype.itemsize < 4:
        raise RuntimeError(f"Unsupported dtype {TORCH_DTYPES[x.dtype]}")
    kind = KINDS[name]

    def planner(plan: Plan, signal: Tensor, out: Tensor) -> None:
        plan_transform(plan, kind, signal, out, axis, length, length ** (-normalization / 2))

    shape = (*x.shape[:axis], kind.result_length(length), *x.shape[axis + 1 :])
    if not x.size:
        return graph.full(shape, 0, kind.result_dtype(x.dtype))
    return graph.call(planner, [x], dense(shape, kind.result_dtype(x.dtype)))[0]


@lowering("_fft_c2c", checks_arguments=True)
def _complex_to_complex(x: Value, dims: Sequence[int], normalization: int, forward: bool) -> Value:
    for dim in reversed(dims):
        x = _transformed("fft" if forward else "ifft", x, dim % x.ndim, x.shape[dim], normalization)
    return x


@lowering("_fft_r2c", checks_arguments=True)
def _real_to_complex(x: Value, dims: Sequence[int], normalization: int, onesided: bool) -> Value:
    *others, last = dims
    half = _transformed("rfft" if onesided else "fft", x, last % x.ndim, x.shape[last], normalization)
    return _complex_to_complex(half, others, normalization, forward=True)


@lowering("_fft_c2r", checks_arguments=True)
def _complex_to_real(x: Value, dims: Sequence[int], normalization: int, length: int) -> Value:
    *others, last = dims
    half = _complex_to_complex(x, others, normalization, forward=False)
    return _transformed("irfft", half, last % x.ndim, length, normalization)
