"""PyTorch's layers on anygfx, and their operators in `torch.ops.anygfx`. Needs the `torch` extra."""

from anygfx.compute.frameworks.torch.conversion import Report, convert, report

__all__ = ["Report", "convert", "report"]
