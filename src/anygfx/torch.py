"""Makes "anygfx" a device of PyTorch's, and offers layers for its other devices. Needs the `torch` extra."""

from anygfx.compute.frameworks.torch.aten.dispatch import register as _register_operators
from anygfx.compute.frameworks.torch.aten.missing import allow_cpu_fallback
from anygfx.compute.frameworks.torch.compiling.registration import register as _register_backend
from anygfx.compute.frameworks.torch.conversion import Report, convert, report
from anygfx.compute.frameworks.torch.declared import register_at_first_use as _register_at_first_use
from anygfx.compute.frameworks.torch.device.registration import register as _register
from anygfx.compute.frameworks.torch.device.registration import use
from anygfx.compute.frameworks.torch.quantization import quantize
from anygfx.compute.frameworks.torch.quantized_layer import QuantizedLinear

__all__ = ["QuantizedLinear", "Report", "allow_cpu_fallback", "convert", "quantize", "report", "use"]

_register_at_first_use()
_register_backend()
if _register():
    _register_operators()
