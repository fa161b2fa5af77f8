"""`x[key]`, where the key is an array."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from anygfx.api.compress import compress
from anygfx.api.take import take
from anygfx.errors import BadIndex
from anygfx.runtime import dtypes

if TYPE_CHECKING:
    from anygfx.api.array import Array


def selected(x: Array, key: Any) -> Array:
    if key.dtype != dtypes.BOOL:
        return take(x, key, 0)
    if x.shape[: key.ndim] != key.shape:
        raise BadIndex(f"the mask has shape {key.shape}; expected the first lengths of {x.shape}")
    return compress(key.reshape(key.size), x.reshape(key.size, *x.shape[key.ndim :]), 0)
