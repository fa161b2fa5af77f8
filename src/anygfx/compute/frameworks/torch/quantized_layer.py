"""A linear layer whose weights stay quantised, and what it stores."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from anygfx._support.errors import BadValue
from anygfx.compute.frameworks.torch.aten import quantized_linear
from anygfx.compute.frameworks.torch.device.current import NAME
from anygfx.compute.ops.quantized.format import VERSION

_FORMAT_KEY = "format"
_FORMAT_FIELDS = "version, bits, group size and inputs"


class QuantizedLinear(nn.Module):
    """What `quantize` makes of a layer. It is no `nn.Linear`, since its `weight` can't be written."""

    in_features: int
    out_features: int
    bits: int
    group_size: int | None
    was_transposed: bool  # the layer held its weight as inputs by outputs

    def forward(self, input: Tensor) -> Tensor:
        if input.shape[-1:] != (self.in_features,):
            raise BadValue(
                f"input has shape {tuple(input.shape)}; expected a last axis of {self.in_features}"
            )
        if input.device != self.codes.device or input.device.type not in (NAME, "meta"):
            raise BadValue(
                f"input is on {input.device} and the quantised layer on {self.codes.device}; "
                f"expected both on {NAME!r}"
            )
        if torch.is_autocast_enabled(NAME) and input.is_floating_point():
            input = input.to(torch.get_autocast_dtype(NAME))
        bias = self.bias
        if bias is not None and bias.dtype not in (input.dtype, torch.float32):
            bias = bias.float()
        return quantized_linear.linear(
            input, self.codes, self.scales, self.zeros, bias, self.bits, self.group_size
        )

    @property
    def weight(self) -> Tensor:
        """A new unpacked copy, for models that read their layers' weights."""
        weights = (self.codes, self.scales, self.zeros, self.in_features, self.bits, self.group_size)
        unpacked = quantized_linear.dequantize(*weights)
        return unpacked.t() if self.was_transposed else unpacked

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, bias={self.bias is not None}, bits={self.bits}, group_size={self.group_size}"

    def _format(self) -> list[int]:
        return [VERSION, self.bits, self.group_size or 0, self.in_features]

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        # It is a tensor because safetensors holds nothing else.
        destination[prefix + _FORMAT_KEY] = torch.tensor(self._format(), dtype=torch.int32, device="cpu")

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *arguments: Any) -> None:
        *_, missing_keys, _, errors = arguments
        key = prefix + _FORMAT_KEY
        if key not in state:
            missing_keys.append(key)
        elif (stored := state.pop(key).tolist()) != self._format():
            advice = (
                "upgrade anygfx" if stored[0] > VERSION else "quantize the model with the same options first"
            )
            errors.append(
                f"{key} ({_FORMAT_FIELDS}) is {stored}, but the layer's is {self._format()}: {advice}."
            )
            return
        super()._load_from_state_dict(state, prefix, *arguments)
