"""The PyTorch device "anygfx". The operators that compute are in `aten`, which builds on this package.

- `registration` is where to start reading, and `installation` lists all that is installed in PyTorch.
- `current` knows the GPU behind the device, and `module` is `torch.anygfx`.
- `tensors`, `factories`, `views`, `resizing` and `storages` make tensors, and `transfers` moves them.
- `library` registers kernels. `internals` has PyTorch's private functions, and `libtorch` its C++ symbols.
- Most other modules adapt the one part of PyTorch that they are named for, such as `autocast`.
"""
