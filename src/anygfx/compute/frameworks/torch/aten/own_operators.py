"""Operators of our own that are lowerings, so `torch.compile` plans them together with their neighbours."""

from collections.abc import Callable
from typing import Any

import torch

from anygfx.compute.frameworks.torch.aten.dispatch import kernel_for
from anygfx.compute.frameworks.torch.aten.registry import Overload, lowering, name_of
from anygfx.compute.frameworks.torch.device.internals import untraced

_LIBRARY = torch.library.Library("anygfx", "FRAGMENT")


def own_operator(schema: str, lowered: Callable[..., Any], fake: Callable[..., Any]) -> Overload:
    name = _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    operator = getattr(torch.ops.anygfx, name).default
    lowering(name_of(operator), checks_arguments=True, only_in_traces=True)(lowered)
    _LIBRARY.impl(name, untraced(kernel_for(operator)), "PrivateUse1")
    _LIBRARY.impl(name, fake, "Meta")
    return operator
