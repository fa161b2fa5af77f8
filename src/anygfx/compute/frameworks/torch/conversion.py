"""Moves a model's layers to anygfx, and says which it left."""

from __future__ import annotations

import warnings
from collections import defaultdict
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import nn

from anygfx._support.errors import AnygfxWarning, BadType
from anygfx.compute.array.creation import DeviceLike
from anygfx.compute.frameworks.devices import device_label
from anygfx.compute.frameworks.torch.layers import REPLACEMENTS, Converted
from anygfx.compute.frameworks.torch.placement import FLOAT_TYPES

Model = TypeVar("Model", bound=nn.Module)

_NAMES_SHOWN = 3


@dataclass(frozen=True)
class Report:
    """Who computes a model's layers. Names are those of `named_modules`, so the model's own is empty."""

    converted: tuple[str, ...]
    left_alone: dict[str, str]  # what PyTorch still computes, and why

    def __str__(self) -> str:
        return "\n".join([f"Layers on anygfx: {len(self.converted)}", *by_reason(self.left_alone)])


def convert(model: Model, device: DeviceLike | torch.device = None) -> Model:
    """Makes the `Linear`, `Conv*d` and `BatchNorm*d` layers of `model` compute with anygfx, and returns it.

    The layers change in place, so they keep their parameters, hooks and `state_dict` keys. With no `device`,
    GPU tensors use their own GPU and CPU tensors use `anygfx.device()`. A warning names the layers with
    weights that PyTorch still computes, and options left to it. `report` lists those without weights too.
    """
    require_module(model)
    label = device_label(_anygfx_name(device))
    for layer in model.modules():
        if not isinstance(layer, Converted):
            if _objection(layer):
                continue
            layer.__class__ = REPLACEMENTS[type(layer)]
        layer.anygfx_device = label
    left_alone = report(model).left_alone
    notable = {name: reason for name, reason in left_alone.items() if _is_notable(model.get_submodule(name))}
    if notable:
        message = "\n".join(["convert left some work to PyTorch.", *by_reason(notable)])
        warnings.warn(message, AnygfxWarning, stacklevel=2)
    return model


def report(model: nn.Module) -> Report:
    """Which of the layers of `model` compute with anygfx, and why the others don't."""
    require_module(model)
    converted, left_alone = [], {}
    for name, layer in model.named_modules():
        if isinstance(layer, Converted):
            converted.append(name)
            if (mode := getattr(layer, "padding_mode", "zeros")) != "zeros":
                left_alone[name] = f"only the padding, since anygfx has no padding_mode {mode!r}"
        elif _is_notable(layer) or not list(layer.children()):
            left_alone[name] = _objection(layer) or "not converted yet"
    return Report(tuple(converted), left_alone)


def _objection(layer: nn.Module) -> str | None:
    kind = type(layer).__name__
    if isinstance(layer, nn.modules.lazy.LazyModuleMixin):
        return f"a {kind} can be converted once it has run"
    if isinstance(layer, nn.TransformerEncoderLayer):
        return f"in evaluation without gradients, a {kind} may skip its layers for a fused kernel"
    if type(layer) not in REPLACEMENTS:
        base = next((kind for kind in REPLACEMENTS if isinstance(layer, kind)), None)
        return f"{kind} may compute otherwise than {base.__name__}" if base else f"anygfx has no {kind}"
    if "forward" in vars(layer):
        return f"this {kind}'s forward was replaced"
    for weight in layer.parameters(recurse=False):
        if weight.dtype not in FLOAT_TYPES:
            return f"anygfx has no {kind} of {weight.dtype}"
        if type(weight) is not nn.Parameter or weight.layout != torch.strided:
            return f"this {kind}'s weights are not plain dense tensors"
    return None


def _is_notable(layer: nn.Module) -> bool:
    """Whether a user might expect anygfx to compute it."""
    kinds = (*REPLACEMENTS, nn.TransformerEncoderLayer)
    return isinstance(layer, kinds) or bool(list(layer.parameters(recurse=False)))


def by_reason(reasons: dict[str, str]) -> list[str]:
    names = defaultdict(list)
    for name, reason in reasons.items():
        names[reason].append(name or "the model itself")
    return [
        f"Left to PyTorch: {', '.join(some[:_NAMES_SHOWN])}"
        + (f" and {len(some) - _NAMES_SHOWN} more" if len(some) > _NAMES_SHOWN else "")
        + f" ({reason})"
        for reason, some in names.items()
    ]


def _anygfx_name(device: DeviceLike | torch.device) -> DeviceLike:
    """PyTorch's names for devices are welcome too, and ROCm's PyTorch calls its GPUs "cuda"."""
    if not isinstance(device, str | torch.device):
        return device
    name = str(device)
    if name == "cuda" and torch.cuda.is_available():
        name = f"cuda:{torch.cuda.current_device()}"
    if name.startswith("cuda") and torch.version.hip:
        return name.replace("cuda", "hip")
    return None if name in ("cpu", "anygfx", "anygfx:0") else name


def require_module(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise BadType(f"model must be a torch.nn.Module, not {type(model).__name__}")
