"""PyTorch's layers on anygfx, and their operators in `torch.ops.anygfx`. Needs the `torch` extra."""

from anygfx.compute.frameworks.torch.conversion import Report, convert, report
from anygfx.compute.frameworks.torch.declared import register_at_first_use as _register_at_first_use

__all__ = ["Report", "convert", "report"]

_register_at_first_use()
