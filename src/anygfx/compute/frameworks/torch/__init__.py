"""anygfx for PyTorch, behind `anygfx.torch`.

The device "anygfx":
- `device` has its tensors, memory and transfers, and installs it in PyTorch.
- `aten` has its operators.
- `compiling` has the backend of `torch.compile`.
- `quantization` and `quantized_layer` have `quantize` and `QuantizedLinear`.

`convert`, for models that stay on one of PyTorch's own devices. Pickled models name its modules:
- `conversion` gives a model the classes in `layers`.
- `linear`, `convolution` and `batch_norm` have the operators that those layers call.
- `declared` makes each of anygfx's declared functions an operator too.
- `registration` puts both kinds in `torch.ops.anygfx`, and `placement` decides where their kernels run.
- `repeats` makes the layers' later calls quick.
"""

from anygfx.compute.frameworks import require

require("torch")
