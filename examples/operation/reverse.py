"""A whole operation, to copy into src/anygfx/compute/ops. docs/contributing.md has the steps."""

from typing import Any

from anygfx._support.errors import BadValue
from anygfx.compute.array.array import Array
from anygfx.compute.ops.axes import Parameters, divide_up
from anygfx.compute.ops.call import Operation
from anygfx.compute.ops.case_data import Storage
from anygfx.compute.ops.cases import Input, Sample
from anygfx.compute.ops.constants import tuned
from anygfx.compute.ops.opinfo import declare
from anygfx.compute.ops.plan import Defines, Plan, Tensor
from anygfx.compute.runtime.dtypes import INT8
from anygfx.compute.runtime.stream import Stream


def _plan(plan: Plan, x: Tensor, out: Tensor | None) -> tuple[Tensor]:
    if len(x.shape) != 1:
        raise BadValue(f"x has shape {x.shape}; expected one axis")
    out = plan.destination(out, x.shape, x.dtype)
    if count := x.shape[0]:
        threads = tuned("reverse", plan, x)["threads"]
        parameters = Parameters(x, out)
        parameters.add(count, x.strides[0], out.strides[0])
        defines: Defines = {"ELEMENT": x.dtype, "THREADS": threads}
        plan.launch("reverse", defines, divide_up(count, threads), threads, (x, out), parameters)
    return (out,)


_REVERSE = Operation(_plan, ("x", "out"), required=1)


def reverse(x: Any, *, out: Any = None, stream: Stream | None = None) -> Array:
    """A vector's elements in the opposite order."""
    return _REVERSE((x, out), (), (), stream)[0]


declare(
    "reverse",
    reverse,
    reference=lambda x: x[::-1],
    samples=[Sample(Input((1001,))), Sample(Input((7,), INT8, Storage(step=-2)), out=Storage(step=3))],
    tuning={"threads": (256, 64, 1024)},
)
