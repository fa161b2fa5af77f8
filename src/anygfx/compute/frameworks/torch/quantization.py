"""Quantises a model's linear layers, one at a time."""

from __future__ import annotations

import fnmatch
import warnings
from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from anygfx._support.errors import AnygfxWarning, BadValue
from anygfx.compute.frameworks.torch.conversion import Model, by_reason, require_module
from anygfx.compute.frameworks.torch.device.current import NAME
from anygfx.compute.frameworks.torch.device.tensors import array_of, tensor_of
from anygfx.compute.frameworks.torch.layers import Linear
from anygfx.compute.frameworks.torch.quantized_layer import QuantizedLinear
from anygfx.compute.ops.quantized import functions
from anygfx.compute.ops.quantized.format import FLOAT_TYPES, Format

_TRANSPOSED_LINEAR = "transformers.pytorch_utils.Conv1D"  # GPT-2's layers
_WEIGHT_TYPES = [getattr(torch, name) for name in FLOAT_TYPES]


def quantize(
    model: Model, bits: int = 4, group_size: int | None = 128, *, skip: str | Iterable[str] = ()
) -> Model:
    """Rounds the weights of the linear layers of `model` to 4 or 8 `bits`, and returns it, moved to "anygfx".

    Each `group_size` inputs (32, 64, 128, 256, or None for all) share a scale. The layers change in place,
    and go to the GPU one at a time. `skip` names layers to leave, or modules that hold them, as in "lm_head",
    "layers.0" or "*_proj". A weight that is tied to one that is left, such as an embedding's, is left too.
    """
    require_module(model)
    form = Format.checked(bits, group_size)
    skipped = _skipped(model, [skip] if isinstance(skip, str) else list(skip))
    reasons = {}
    for layers in _sharers(model):
        if not all(_is_linear(layer) and layer not in skipped for layer in layers.values()):
            continue
        if reason := _objection(list(layers.values())):
            reasons.update(dict.fromkeys(layers, reason))
        else:
            _quantize_layers(list(layers.values()), form)
    if reasons:
        message = "\n".join(["quantize left some linear layers as they were.", *by_reason(reasons)])
        warnings.warn(message, AnygfxWarning, stacklevel=2)
    is_skeleton = any(tensor.is_meta for tensor in (*model.parameters(), *model.buffers()))
    return model if is_skeleton else model.to(NAME)


def _skipped(model: nn.Module, patterns: list[str]) -> set[nn.Module]:
    skipped: set[nn.Module] = set()
    for pattern in patterns:
        named = [
            module
            for name, module in model.named_modules(remove_duplicate=False)
            if fnmatch.fnmatchcase(f".{name}", f"*.{pattern}")
        ]
        if not named:
            raise BadValue(
                f"skip has {pattern!r}; expected the name of one of the model's modules, or its end"
            )
        skipped.update(*(module.modules() for module in named))
    return skipped


def _sharers(model: nn.Module) -> list[dict[str, nn.Module]]:
    """For each weight, the modules that hold it. No weight is kept alive, so each is freed in its turn."""
    holders: defaultdict[int, dict[str, nn.Module]] = defaultdict(dict)
    for name, module in model.named_modules():
        for parameter in module.parameters(recurse=False):
            if parameter.ndim == 2:
                holders[id(parameter)][name] = module
    return list(holders.values())


def _is_transposed(layer: nn.Module) -> bool:
    return f"{type(layer).__module__}.{type(layer).__name__}" == _TRANSPOSED_LINEAR


def _is_linear(layer: nn.Module) -> bool:
    return isinstance(layer, nn.Linear) or _is_transposed(layer)


def _objection(layers: list[nn.Module]) -> str | None:
    for layer in layers:
        kind, parameters = type(layer).__name__, dict(layer.named_parameters(recurse=False))
        if type(layer) not in (nn.Linear, Linear) and not _is_transposed(layer):
            return f"{kind} may compute otherwise than Linear"
        if "forward" in vars(layer):
            return f"this {kind}'s forward was replaced"
        weight = parameters.get("weight")
        if weight is None or type(weight) is not nn.Parameter or weight.layout != torch.strided:
            return f"this {kind}'s weight is not a plain dense tensor"
        if weight.dtype not in _WEIGHT_TYPES:
            return f"anygfx can't quantise {weight.dtype}"
    return "their weight is tied to its transpose" if len(set(map(_is_transposed, layers))) > 1 else None


def _quantize_layers(layers: list[nn.Module], form: Format) -> None:
    """They share one weight."""
    is_transposed, weight = _is_transposed(layers[0]), layers[0].weight.detach()
    weight = weight.t() if is_transposed else weight
    stored = _quantized(weight, form)
    for layer in layers:
        del layer.weight
        layer.__class__ = QuantizedLinear
        layer.out_features, layer.in_features = weight.shape
        layer.bits, layer.group_size, layer.was_transposed = *form, is_transposed
        for name, tensor in zip(("codes", "scales", "zeros"), stored, strict=True):
            layer.register_buffer(name, tensor)


def _quantized(weight: Tensor, form: Format) -> list[Tensor]:
    if weight.is_meta:
        groups = form.scales_shape(*weight.shape)
        codes = weight.new_empty(form.codes_shape(*weight.shape), dtype=torch.int32)
        return [codes, weight.new_empty(groups), weight.new_empty(groups, dtype=torch.uint8)]
    arrays = functions.quantize(array_of(weight.to(NAME)), bits=form.bits, group_size=form.group_size)
    return [tensor_of(array) for array in arrays]
