"""anygfx's errors as the ones that PyTorch's users catch."""

import torch

from anygfx._support.errors import OutOfMemory


def out_of_memory(error: OutOfMemory) -> torch.OutOfMemoryError:
    """For `except OutOfMemory as error: raise out_of_memory(error) from None`."""
    return torch.OutOfMemoryError(str(error))
