"""The PyTorch device "anygfx": its tensors and their memory, views, transfers, autocast and `torch.anygfx`.

The operators that compute are in `aten`, which builds on this package.
"""
