"""PyTorch's element types beside NumPy's."""

from __future__ import annotations

import torch

from anygfx._support.errors import BadType
from anygfx.compute.runtime.dtypes import KERNEL_TYPE, DType, as_dtype

NUMPY_DTYPES: dict[torch.dtype, DType] = {getattr(torch, name): as_dtype(name, name) for name in KERNEL_TYPE}
TORCH_DTYPES: dict[DType, torch.dtype] = {ours: theirs for theirs, ours in NUMPY_DTYPES.items()}


def numpy_dtype(dtype: torch.dtype) -> DType:
    try:
        return NUMPY_DTYPES[dtype]
    except KeyError:
        raise BadType(
            f"anygfx can't compute with {dtype}; expected one of {', '.join(KERNEL_TYPE)}"
        ) from None
