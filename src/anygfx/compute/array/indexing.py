"""`x[key]`, where the key is an array."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from anygfx._support.errors import BadIndex
from anygfx.compute.array.compress import compress
from anygfx.compute.array.take import take
from anygfx.compute.runtime import dtypes

if TYPE_CHECKING:
    from anygfx.compute.array.array import Array


def selected(x: Array, key: Any) -> Array:
    if key.dtype != dtypes.BOOL:
        return take(x, key, 0)
    if x.shape[: key.ndim] != key.shape:
        raise BadIndex(f"the mask has shape {key.shape}; expected the first lengths of {x.shape}")
    return compress(key.reshape(key.size), x.reshape(key.size, *x.shape[key.ndim :]), 0)
