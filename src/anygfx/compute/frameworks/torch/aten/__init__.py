"""ATen's operators on the device.

A few have *lowerings* to the expression compiler, in `operators`. The rest are traced through PyTorch's own
decompositions down to those, so each operator becomes one fused plan, which is kept and replayed.
"""
