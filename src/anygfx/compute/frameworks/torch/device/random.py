"""The state of the device's Philox generator: a seed and an offset, as on CUDA."""

from __future__ import annotations

import struct
import threading

import torch
from torch import Tensor

_STATE = struct.Struct("<QQ")
_MODULUS = 2**64


class PhiloxState:
    def __init__(self, seed: int) -> None:
        self._lock = threading.Lock()
        self._seed, self._offset = seed, 0

    def advance(self, count: int) -> tuple[int, int]:
        with self._lock:
            offset = self._offset
            self._offset = (offset + count) % _MODULUS
            return self._seed, offset

    def manual_seed(self, seed: int) -> PhiloxState:
        with self._lock:
            self._seed, self._offset = int(seed) % _MODULUS, 0
        return self

    def initial_seed(self) -> int:
        return self._seed

    def get_state(self) -> Tensor:
        return torch.tensor(list(_STATE.pack(*self.advance(0))), dtype=torch.uint8, device="cpu")

    def set_state(self, state: Tensor) -> None:
        if not isinstance(state, Tensor) or state.dtype != torch.uint8:
            raise TypeError("RNG state must be a torch.ByteTensor")
        if state.shape != (_STATE.size,):
            raise RuntimeError(f"RNG state is wrong size: {tuple(state.shape)}; expected {_STATE.size} bytes")
        seed, offset = _STATE.unpack(bytes(state.tolist()))
        with self._lock:
            self._seed, self._offset = seed, offset


# It starts from the CPU's seed, so that a `torch.manual_seed` from before the import counts too.
default_generator = PhiloxState(torch.initial_seed())


def next_philox(count: int, generator: torch.Generator | None = None) -> tuple[int, int]:
    """The seed and offset at which an operator may draw `count` counters that no other will."""
    if generator is None:
        return default_generator.advance(count)
    seed = torch.empty((), dtype=torch.int64, device="cpu").random_(generator=generator)
    return seed.item(), 0
