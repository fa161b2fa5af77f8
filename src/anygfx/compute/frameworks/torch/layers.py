"""PyTorch's layers with only their arithmetic replaced. `convert` gives a layer one of these classes."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor, nn

from anygfx._support.errors import BadValue
from anygfx.compute.frameworks.torch.batch_norm import batch_norm_inference, batch_norm_training
from anygfx.compute.frameworks.torch.convolution import convolution
from anygfx.compute.frameworks.torch.linear import linear
from anygfx.compute.frameworks.torch.registration import call


class Converted(nn.Module):
    anygfx_device: str | None = None  # a label, so that the layer can be pickled and traced

    def _get_name(self) -> str:
        return f"anygfx.{type(self).__name__}"


class Linear(Converted, nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        x, weight, bias = _autocast(input, self.weight, self.bias)
        if x.ndim == 2:
            return call(linear, (x, weight, bias), self.anygfx_device)
        samples = x.reshape(math.prod(x.shape[:-1]), *x.shape[-1:])
        y = call(linear, (samples, weight, bias), self.anygfx_device)
        return y.view(*x.shape[:-1], weight.shape[0])


class _Convolution(Converted):
    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if input.ndim == weight.ndim - 1:
            return self._conv_forward(input.unsqueeze(0), weight, bias).squeeze(0)
        padding = self._zeros_around()
        if self.padding_mode != "zeros":  # a step of its own in PyTorch's layer too
            input = nn.functional.pad(input, self._reversed_padding_repeated_twice, mode=self.padding_mode)
            padding = [0] * len(padding)
        settings = (self.stride, padding, self.dilation, self.groups, self.anygfx_device)
        return call(convolution, _autocast(input, weight, bias), *settings)

    def _zeros_around(self) -> list[int]:
        if self.padding == "valid":
            return [0, 0] * len(self.kernel_size)
        if self.padding == "same":
            totals = [step * (size - 1) for step, size in zip(self.dilation, self.kernel_size, strict=True)]
            return [side for total in totals for side in (total // 2, total - total // 2)]
        return [side for length in self.padding for side in (length, length)]


class Conv1d(_Convolution, nn.Conv1d):
    pass


class Conv2d(_Convolution, nn.Conv2d):
    pass


class Conv3d(_Convolution, nn.Conv3d):
    pass


class _BatchNorm(Converted):
    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        operands, running = (input, self.weight, self.bias), (self.running_mean, self.running_var)
        if not self.training and running[0] is not None:
            return call(batch_norm_inference, operands + running, self.eps, self.anygfx_device)
        if input.shape[0] * math.prod(input.shape[2:]) == 1:
            raise BadValue(
                f"input has shape {tuple(input.shape)}; expected more than 1 value per channel in training"
            )
        if self.training and self.track_running_stats:
            momentum = self._count_batch()
        else:
            running, momentum = (None, None), 0.0
        return call(batch_norm_training, operands + running, momentum, self.eps, self.anygfx_device)[0]

    def _count_batch(self) -> float:
        """Gives the batch's weight in the running statistics. With no momentum, all weigh the same."""
        count = self.num_batches_tracked
        if count is not None:
            count.add_(1)
        if self.momentum is not None:
            return float(self.momentum)
        return 0.0 if count is None else 1 / float(count)


class BatchNorm1d(_BatchNorm, nn.BatchNorm1d):
    pass


class BatchNorm2d(_BatchNorm, nn.BatchNorm2d):
    pass


class BatchNorm3d(_BatchNorm, nn.BatchNorm3d):
    pass


REPLACEMENTS: dict[type, type[Converted]] = {
    getattr(nn, layer.__name__): layer
    for layer in (Linear, Conv1d, Conv2d, Conv3d, BatchNorm1d, BatchNorm2d, BatchNorm3d)
}


def _autocast(x: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[Any, ...]:
    """PyTorch's rule for products: under autocast, floats other than float64 take its type."""
    kind = "cuda" if x.is_cuda else "cpu" if x.is_meta else x.device.type
    if not torch.is_autocast_enabled(kind):
        return x, weight, bias
    dtype = torch.get_autocast_dtype(kind)
    return _cast(x, dtype), _cast(weight, dtype), None if bias is None else _cast(bias, dtype)


def _cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    stays = tensor.dtype in (dtype, torch.float64) or not tensor.is_floating_point()
    return tensor if stays else tensor.to(dtype=dtype)
