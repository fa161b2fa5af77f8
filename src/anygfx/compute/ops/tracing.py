"""Tracing: while `fuse` runs a function, its operations build an expression graph and compute nothing."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from anygfx._support.errors import BadType, BadValue
from anygfx.compute.array import creation
from anygfx.compute.array.array import Array, LayoutView
from anygfx.compute.array.dispatch import TRACE
from anygfx.compute.ops.call import Operation
from anygfx.compute.ops.expressions import graph, views
from anygfx.compute.ops.expressions.nodes import Input, Value, View
from anygfx.compute.ops.plan import Plan, Tensor, check_out
from anygfx.compute.runtime.buffer import address_of, layout_of
from anygfx.compute.runtime.device import Device, chip_of
from anygfx.compute.runtime.dtypes import FLOATS
from anygfx.compute.runtime.layout import Layout, Shape, dense

_NO_MEMORY = (
    "an array inside anygfx.fuse has no memory, so it can't be shared or used afterwards; "
    "expected it to be returned, or this step to be outside the fused function"
)


class Traced(Array):
    """An array that stands for a value of the graph. Writing to it replaces that value."""

    __slots__ = ("_value", "trace", "weak_type")

    def __init__(self, value: Value, weak_type: type | None = None) -> None:
        """A Python number has a `weak_type`, and takes the precision of the arrays that it meets."""
        self.trace: Trace = TRACE.get()
        self.weak_type = weak_type
        self._device, self._layout, self._value = self.trace.device, value.layout, value

    def __getattr__(self, name: str) -> Any:
        raise BadType(_NO_MEMORY) if name in ("_memory", "_address") else AttributeError(name)

    @property
    def value(self) -> Value:
        return self._value

    def write(self, value: Value) -> None:
        self._value = value

    def _viewed(self, view: LayoutView) -> Array:
        shape, (viewed, _) = self.shape, view(self._layout)

        def restride(strides: Shape) -> tuple[Shape, int]:
            layout, offset = view(Layout(shape, strides, viewed.dtype))
            return layout.strides, offset

        def region(whole: Value) -> Value:
            return View(whole, viewed.shape, restride)

        return _TracedView(self, viewed, region, lambda part: graph.updated(self.value, region, part))

    def _reshaped(self, shape: Shape) -> Array:
        if (layout := self._layout.reshaped(shape)) is None:
            return Traced(views.reshape(self.value, shape))
        return _TracedView(
            self,
            layout,
            lambda whole: views.reshape(whole, shape),
            lambda part: views.reshape(part, self.shape),
        )


class _TracedView(Traced):
    """It sees what is written to its base, and what is written to it goes there."""

    __slots__ = ("_base", "_region", "_seen", "_with_part")

    def __init__(
        self,
        base: Traced,
        layout: Layout,
        region: Callable[[Value], Value],
        with_part: Callable[[Value], Value],
    ) -> None:
        self._base, self._region, self._with_part, self._seen = base, region, with_part, base.value
        super().__init__(region(self._seen))
        self._layout = layout  # the value has the strides of whatever was last written to the base

    @property
    def value(self) -> Value:
        if (whole := self._base.value) is not self._seen:
            self._seen, self._value = whole, self._region(whole)
        return self._value

    def write(self, value: Value) -> None:
        if self._layout.may_overlap_itself():
            raise BadValue("the elements of a broadcast array share memory; expected each to have its own")
        self._base.write(self._with_part(value))


class Trace:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.operands: dict[Input, Traced] = {}  # the arguments, and then the captured arrays
        self.captured: list[Array] = []  # those that the function found elsewhere, which each call reads anew
        self._by_view: dict[tuple[int, Layout], Traced] = {}

    def operand(self, array: Array) -> Traced:
        node = Input(Tensor(len(self.operands), layout_of(array)))
        self.operands[node] = Traced(node)
        return self.operands[node]

    def lifted(self, name: str, source: Any, is_written: bool = False) -> Traced:
        if isinstance(source, Traced):
            if source.trace is not self:
                raise BadType(_NO_MEMORY)
            return source
        if source is None or (is_written and not isinstance(source, Array)):
            raise BadType(f"{name} is {type(source).__name__} inside anygfx.fuse; expected an anygfx.Array")
        array = creation.operand(name, source, creation.device_of(source) or self.device)
        if (key := (address_of(array), layout_of(array))) not in self._by_view:
            self.captured.append(array)
            self._by_view[key] = self.operand(array)
        return self._by_view[key]

    def result(self, value: Value, out: Any) -> Array:
        """A new array for `value`, or `out` once that holds it."""
        if out is None:
            return Traced(value)
        target = self.lifted("out", out, is_written=True)
        check_out(target, value.shape, value.dtype)
        target.write(value)
        given: Array = out
        return given

    def record(
        self,
        operation: Operation,
        operands: Sequence[Any],
        scalars: Sequence[float],
        options: Sequence[Hashable],
    ) -> list[Array]:
        *inputs, out = operands
        values = [
            None if given is None and place >= operation.required else self.lifted(name, given).value
            for place, (name, given) in enumerate(zip(operation.operands, inputs, strict=False))
        ]
        if operation.expression:
            return [self.result(operation.expression(*values, *options), out)]

        # Hand-written kernels become a step of the fused plan. Planning them now tells the result's layout.
        wanted = None if out is None else self.lifted("out", out, is_written=True)
        layouts = [None if value is None else value.layout for value in values]
        _, results = operation.plan(
            chip_of(self.device),
            [*layouts, None if wanted is None else dense(wanted.shape, wanted.dtype)],
            options,
        )
        if len(results) != 1 or any(values[place] for place in operation.updated):
            raise BadType(
                "anygfx.fuse can't trace an operation that has several results or updates an operand; "
                "expected it to be outside the fused function"
            )

        def planner(plan: Plan, *tensors: Tensor | None, **epilogue: Any) -> None:
            operation.planner(plan, *tensors, *scalars, *options, **epilogue)

        made = results[0].layout
        layout = dense(made.shape, made.dtype, made.memory_order())
        on_floats = all(value is None or value.dtype.name in FLOATS for value in values)
        (value,) = graph.call(planner, values, layout, takes_epilogue=operation.takes_epilogue and on_floats)
        return [self.result(value, out)]
