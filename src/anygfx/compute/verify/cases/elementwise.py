"""Element-wise functions to check, and those of `anygfx verify`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from anygfx.compute.array import elementwise
from anygfx.compute.ops.elementwise import signature_of
from anygfx.compute.ops.reference.bounds import Comparison, Expected, exact, unit_roundoff
from anygfx.compute.runtime import dtypes
from anygfx.compute.runtime.device import Device
from anygfx.compute.runtime.dtypes import DType
from anygfx.compute.runtime.layout import Shape
from anygfx.compute.verify.cases.base import DENSE, Case, Operand, Storage, Trial, random_values, spelled
from anygfx.compute.verify.cases.bitwise import with_extremes

_LEAST_NORMAL = 2.0**-126  # clang flushes smaller float32 results to zero on the oldest chips


class Input(NamedTuple):
    shape: Shape
    dtype: DType = dtypes.FLOAT32
    storage: Storage = DENSE

    def __str__(self) -> str:
        return " ".join([str(self.dtype), spelled(self.shape), *self.storage.note("stored")])


@dataclass(frozen=True)
class ElementwiseCase(Case):
    operation = "elementwise"

    function: str
    inputs: tuple[Input | complex, ...]
    out: Storage = DENSE

    def describe(self) -> str:
        return "; ".join([f"{self.function}({', '.join(map(str, self.inputs))})", *self.out.note("out")])

    def prepare(self, device: Device) -> Trial:
        generator = self.generator()
        types: list[Any] = [each.dtype if isinstance(each, Input) else type(each) for each in self.inputs]
        signature = signature_of(self.function, *types)
        # Libraries disagree about infinities in complex arithmetic.
        draw = random_values if signature.casts[-1].kind == "c" else with_extremes
        operands = [
            Operand(device, draw(generator, each.shape, each.dtype), each.storage)
            if isinstance(each, Input)
            else each
            for each in self.inputs
        ]
        with np.errstate(all="ignore"):
            casts = [
                np.asarray(each.values if isinstance(each, Operand) else each).astype(cast)
                for each, cast in zip(operands, signature.casts, strict=True)
            ]
            values = np.asarray(
                getattr(np, self.function)(
                    *(each if dtypes.is_integer(each.dtype) else exact(each) for each in casts)
                )
            )
            rounding = 3 * unit_roundoff(dtypes.widened(signature.result))
            flushed = _LEAST_NORMAL if signature.result == dtypes.FLOAT32 else 0.0
            expected = Expected(values, np.abs(values) * rounding + flushed if rounding else 0.0)
        out = Operand.poisoned(device, values.shape, signature.result, self.out)
        arguments = [each.array if isinstance(each, Operand) else each for each in operands]

        def check() -> Iterator[Comparison]:
            yield expected.compare("the result", out.array.numpy())
            yield from out.written_gaps("the result")

        return Trial(lambda: getattr(elementwise, self.function)(*arguments, out=out.array), check)


def elementwise_suite(compute_units: int) -> list[Case]:
    matrix, odd = (37, 64), (5, 7, 33)
    return [
        ElementwiseCase("add", (Input(matrix), Input((37, 1), dtypes.bfloat16()))),
        ElementwiseCase("multiply", (Input(odd, dtypes.INT8, Storage(step=-2)), Input((33,), dtypes.UINT8))),
        ElementwiseCase("divide", (2 - 1j, Input(matrix, dtypes.COMPLEX64)), Storage(pad=2)),
        ElementwiseCase("remainder", (Input(odd, dtypes.FLOAT64), Input(odd, dtypes.FLOAT16))),
        ElementwiseCase("power", (Input(odd), Input((7, 1), dtypes.INT8))),
        ElementwiseCase("floor_divide", (Input(odd, dtypes.INT64), -7)),
        ElementwiseCase("less_equal", (Input(matrix, dtypes.INT64), Input(matrix, dtypes.UINT64))),
        ElementwiseCase(
            "where", (Input(matrix, dtypes.BOOL, Storage(order=(1, 0))), Input(matrix, dtypes.FLOAT16), 0.1)
        ),
    ]
