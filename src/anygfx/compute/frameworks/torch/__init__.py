"""PyTorch: tensors as Arrays, operators over them, layers over those, and the conversion of a model."""

from anygfx.compute.frameworks import require

require("torch")
