"""ATen's operators on the device.

A few have *lowerings* to the expression compiler. The rest are traced through PyTorch's own decompositions
down to those, so each operator becomes one fused plan, which is kept and replayed.

- `operators` has the operators, by subject. They enter `registry`, and `dispatch` hands them to PyTorch.
- `tracer` runs them on `traced` tensors, and `replay` keeps and runs the plans, each under its `signature`.
- `results` says what a replay returns, and `shortcut` lets C do the replays that are known.
- `arguments`, `bands`, `planned` and `storage_types` are helpers for writing operators.
- `flash_attention` and `quantized_linear` are operators that ATen lacks, defined through `own_operators`.
- `missing` deals with a call that nothing here provides.
"""
