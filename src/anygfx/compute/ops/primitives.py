"""The wave and block primitives, against their definitions."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from anygfx.compute.array.creation import asarray
from anygfx.compute.kernels import kernel_source
from anygfx.compute.ops.bounds import Comparison, Expected, Values
from anygfx.compute.ops.case_data import Operand, random_values
from anygfx.compute.ops.cases import Case, Trial
from anygfx.compute.ops.opinfo import declare
from anygfx.compute.runtime import dtypes
from anygfx.compute.runtime.device import Device, backend_of

_THREADS, _SOURCE = 256, 173
_IDENTITY = 1


@dataclass(frozen=True)
class PrimitivesCase(Case):
    operation = "primitives"

    width: int

    def describe(self) -> str:
        return f"ballot, shuffle, broadcast, reduce and scan by wave, by block and in groups of {self.width}"

    def prepare(self, device: Device) -> Trial:
        values = random_values(self.generator(), (_THREADS,), dtypes.UINT64) | 1
        expected = self._expected(values, device.wave_size)
        given = asarray(values, device)
        out = Operand.poisoned(device, (len(expected), _THREADS), dtypes.UINT64)
        defines = {"THREADS": _THREADS, "WIDTH": self.width}
        source = kernel_source("primitives_check.hip")
        code = backend_of(device).compiler.build(source, "primitives_check.hip", defines)
        kernel = device.load(code).kernel("primitives_check")

        def check() -> Iterator[Comparison]:
            for (name, row), got in zip(expected.items(), out.array.numpy(), strict=True):
                yield Expected(row).compare(name, got)

        return Trial(lambda: kernel(1, _THREADS, given, out.array, np.int32(_SOURCE)), check)

    def _expected(self, values: Values, wave: int) -> dict[str, Values]:
        """In the order of the kernel's rows."""
        threads, chosen, votes = np.arange(_THREADS), (values >> 8) % _THREADS, values >> 40 & 1
        wave_start = threads // wave * wave

        def totals(terms: Values, width: int) -> Values:
            return np.repeat(terms.reshape(-1, width).sum(1), width)

        def scan(width: int, inclusive: bool) -> Values:
            groups = [
                list(itertools.accumulate(group, _compose, initial=_IDENTITY))
                for group in values.reshape(-1, width).tolist()
            ]
            return np.array([group[1:] if inclusive else group[:-1] for group in groups], np.uint64).ravel()

        return {
            "wave_ballot": totals(votes << (threads % wave).astype(np.uint64), wave),
            "wave_shuffle": values[wave_start + chosen.astype(int) % wave],
            "wave_broadcast": values[wave_start + _SOURCE % wave],
            "wave_reduce": totals(values, wave),
            "wave_reduce in groups": totals(values, self.width),
            "wave_inclusive_scan": scan(wave, inclusive=True),
            "wave_inclusive_scan in groups": scan(self.width, inclusive=True),
            "wave_exclusive_scan": scan(wave, inclusive=False),
            "wave_exclusive_scan in groups": scan(self.width, inclusive=False),
            "block_count": totals(votes, _THREADS),
            "block_shuffle": values[chosen],
            "block_broadcast": np.full(_THREADS, values[_SOURCE]),
            "block_reduce": totals(values, _THREADS),
            "block_reduce in groups": totals(values, 4 * self.width),
            "block_reduce_columns": np.tile(values.reshape(-1, self.width).sum(0), _THREADS // self.width),
            "block_inclusive_scan": scan(_THREADS, inclusive=True),
            "block_exclusive_scan": scan(_THREADS, inclusive=False),
        }


def _compose(first: int, second: int) -> int:
    (first_shift, first_scale), (shift, scale) = divmod(first, 2**32), divmod(second, 2**32)
    return (scale * first_shift + shift) % 2**32 << 32 | scale * first_scale % 2**32


declare("primitives", cases=lambda _: [PrimitivesCase(4), PrimitivesCase(32)])
