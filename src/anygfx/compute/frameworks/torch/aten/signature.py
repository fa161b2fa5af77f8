"""What a plan may know of a call's arguments, and the values that it gets at each call."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

WORD = 2**64 - 1
_TENSOR_TYPES = frozenset({Tensor, torch.nn.Parameter})
_PLAIN_TYPES = frozenset({type(None), str, torch.dtype, torch.device, torch.layout, torch.memory_format})
_SEQUENCE_TYPES = frozenset({list, tuple, torch.Size})
_KNOWN_TYPES = _PLAIN_TYPES | _SEQUENCE_TYPES | {bool, int, float}
_ONLY_INTEGERS = frozenset({int})


def describe(
    arguments: Iterable[Any],
    signature: list[Any],
    values: list[Any],
    tensors: list[Tensor],
    takes_numbers: bool,
) -> None:
    """Every operator's call comes through here. It gives a value for each slot that a trace's inputs take."""
    for argument in arguments:
        kind = type(argument)
        if kind in _TENSOR_TYPES or (kind not in _KNOWN_TYPES and isinstance(argument, Tensor)):
            shape, dtype = argument.shape, argument.dtype
            if not shape and argument.is_cpu:
                number = argument.item()
                signature += (dtype, number if dtype.is_complex else None)
                if not dtype.is_complex:
                    values.append(number if dtype.is_floating_point else number & WORD)
                continue
            address = argument.data_ptr()
            signature += (shape, argument.stride(), dtype, argument.device, address & 15, argument.is_neg())
            if dtype.is_complex:
                signature.append(argument.is_conj())
            values.append(address)
            tensors.append(argument)
        elif kind in _PLAIN_TYPES:
            signature.append(argument)
        elif kind is int or kind is float:
            if takes_numbers:
                signature.append(kind)
                values.append(argument & WORD if kind is int else argument)
            else:
                signature.append(argument if kind is int else argument.hex())
        elif kind is bool:
            signature += (bool, argument)
        elif kind in _SEQUENCE_TYPES or isinstance(argument, list | tuple):
            signature += (list, len(argument))
            if _ONLY_INTEGERS.issuperset(map(type, argument)):
                signature += argument
            else:
                describe(argument, signature, values, tensors, takes_numbers and are_factors(argument))
        else:
            signature.append(torch.Generator if isinstance(argument, torch.Generator) else repr(argument))


def are_factors(argument: Any) -> bool:
    """A list of integers may be a shape, on which a plan depends, but a list of floats is none."""
    return isinstance(argument, list) and bool(argument) and type(argument[0]) is float


class Overlaps:
    """Tells whether an argument that is written shares memory with another."""

    _MOST_PAIRS = 24  # beyond which sorting is quicker

    def __init__(self, spans: list[tuple[int, int, bool]]) -> None:
        """Each span has an argument's slot, its length in bytes, and whether it is written."""
        self.spans = [span for span in spans if span[1]]
        self._pairs: list[tuple[int, int, int, int]] | None = None
        if len(spans) * sum(is_written for _, _, is_written in spans) <= self._MOST_PAIRS:
            self._pairs = [
                (*first[:2], *second[:2])
                for first, second in itertools.combinations(self.spans, 2)
                if first[2] or second[2]
            ]

    def among(self, values: list[Any]) -> bool:
        if self._pairs is not None:
            for first, first_bytes, second, second_bytes in self._pairs:
                if -second_bytes < values[second] - values[first] < first_bytes:
                    return True
            return False
        end = written_end = 0
        spans = [(values[slot], nbytes, is_written) for slot, nbytes, is_written in self.spans]
        for start, nbytes, is_written in sorted(spans):
            if start < (end if is_written else written_end):
                return True
            if is_written:
                end = written_end = start + nbytes
            elif start + nbytes > end:
                end = start + nbytes
        return False
