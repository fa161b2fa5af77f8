"""Epilogues: pointwise groups that a hand-written kernel applies to its results before they reach memory.

kernels/device/gemm_epilogue.h shows the structure that is written for one.
"""

from __future__ import annotations

from typing import NamedTuple

from anygfx.compute.ops.expressions.codegen import formula_applied
from anygfx.compute.ops.expressions.fusion import Group, Store
from anygfx.compute.ops.expressions.terms import (
    Access,
    Allocation,
    Term,
    leaf,
    own_cost,
    restrided,
    tensor_at,
    whole,
)
from anygfx.compute.ops.plan import Argument, Tensor
from anygfx.compute.runtime.dtypes import BOOL, FLOATS, KERNEL_TYPE, DType
from anygfx.compute.runtime.layout import Layout, Shape, dense_strides

# An epilogue is unrolled over a thread's many results, and has only the registers that their sums leave.
_MOST_OPERANDS, _MOST_COST = 6, 160


class Epilogue(NamedTuple):
    source: str
    arguments: tuple[Argument, ...]
    operands: tuple[Tensor, ...]  # its arrays, in the shape of the results. It stores the first
    result_type: DType  # what the results are rounded to before it sees them


def over_result(group: Group, result: Allocation, keeps_result: bool) -> Group | None:
    """The group in the shape of `result`, if it can be an epilogue. It stores that too if `keeps_result`."""
    reads = [access for access in group.reads if access.source is result]
    terms = _terms_of(group)
    if (
        group.split
        or len(reads) != 1
        or result.layout.dtype.name not in FLOATS
        or any(term.dtype.kind == "c" or term.formula == "checked_index" for term in terms)
        or any(access.kind != "load" for term in terms for access in term.leaves)
        or sum(own_cost(term.formula) for term in terms) > _MOST_COST
        or len(group.reads) - 1 + len(group.stores) + keeps_result > _MOST_OPERANDS
    ):
        return None

    # The group may see the result through a view. With its axes in this order, it runs through it in C's.
    order = sorted(range(len(group.shape)), key=lambda axis: -reads[0].strides[axis])
    shape = result.layout.shape

    def restride(strides: Shape) -> tuple[Shape, int] | None:
        layout = Layout(group.shape, strides, BOOL).permuted(order)
        reshaped = layout.reshaped(shape) if layout.size == result.layout.size else None
        return reshaped and (reshaped.strides, 0)

    parts = restrided([part for store in group.stores for part in store], shape, restride)
    if parts is None or result.layout.strides != dense_strides(shape):
        return None
    kept = [Store(leaf(whole(result)), leaf(whole(result)))] if keeps_result else []
    reshaped = Group(shape, [*map(Store, parts[::2], parts[1::2]), *kept])
    return reshaped if whole(result) in Group(shape, reshaped.stores[: len(group.stores)]).reads else None


def _terms_of(group: Group) -> set[Term]:
    terms, waiting = set[Term](), [part for store in group.stores for part in store]
    while waiting:
        if (term := waiting.pop()) not in terms:
            terms.add(term)
            waiting += term.operands
    return terms


def written(group: Group, result: Allocation) -> Epilogue:
    """The epilogue for a group that `over_result` gave, once its arrays are allocated."""
    return _Writer(group, result).epilogue()


class _Writer:
    def __init__(self, group: Group, result: Allocation) -> None:
        self._group, self._result = group, result
        self._parameters: dict[str, str] = {}  # the type of each
        self._arguments: list[Argument] = []
        self._operands: list[Tensor] = []
        self._inputs: list[str] = []
        self._fetches: list[str] = []
        self._statements: list[str] = []
        self._names: dict[Term | Access, str] = {}

    def epilogue(self) -> Epilogue:
        targets = [self._array(store.target.detail, "") for store in self._group.stores]
        outputs, stores = [], []
        for (term, target), (place, array) in zip(self._group.stores, targets, strict=True):
            stored = KERNEL_TYPE[target.dtype.name]
            outputs.append(f"Pack<{stored}, Width> {array}_out;")
            self._statements.append(f"{array}_out[j] = convert<{stored}>({self._name(term)});")
            stores.append(f"place.store({place}, {array}, {array}_out);")
        declared = [f"{kind} {name}" for name, kind in self._parameters.items()]
        lines = [
            '#include "anygfx/thread/terms.h"',
            f"#define EPILOGUE_PARAMETERS {', '.join(declared)}",
            f"#define EPILOGUE_ARGUMENTS {', '.join(self._parameters)}",
            "namespace anygfx {",
            f"struct Epilogue {{ {'; '.join(declared)};",
            f"template <int Width> struct Inputs {{ {' '.join(self._inputs)} }};",
            "template <int Width, class Where>",
            "ANYGFX_FUNCTION Inputs<Width> fetch(const Where& place) const {",
            f"  return {{{', '.join(self._fetches)}}};",
            "}",
            "template <int Width, class Where> ANYGFX_FUNCTION void store(const Where& place,",
            "    const Pack<OUT_TYPE, Width>& product, const Inputs<Width>& inputs) const {",
            *outputs,
            "ANYGFX_UNROLL for (int j = 0; j < Width; ++j) {",
            *(f"  {statement}" for statement in self._statements),
            "}",
            *stores,
            "} }; }",
        ]
        arguments, operands = tuple(self._arguments), tuple(self._operands)
        return Epilogue("\n".join(lines), arguments, operands, self._result.layout.dtype)

    def _argument(self, kind: str, argument: Argument) -> str:
        self._parameters[name := f"e{len(self._arguments)}"] = kind
        self._arguments.append(argument)
        return name

    def _array(self, access: Access, qualifier: str) -> tuple[int, str]:
        """Its place among the operands, and the name of its pointer."""
        self._operands.append(tensor := tensor_at(access, self._group.shape))
        return len(self._operands) - 1, self._argument(
            f"{qualifier}{KERNEL_TYPE[access.dtype.name]}*", tensor
        )

    def _name(self, term: Term) -> str:
        key = term.detail if term.formula == "load" else term
        if key not in self._names:
            expression = self._expression(term)
            self._names[key] = f"t{len(self._names)}"
            self._statements.append(f"const auto {self._names[key]} = {expression};")
        return self._names[key]

    def _expression(self, term: Term) -> str:
        kind = KERNEL_TYPE[term.dtype.name]
        if term.formula == "constant":
            return (
                f"from_words<{kind}>({', '.join(self._argument('u64', word) for word in term.detail.words)})"
            )
        if term.formula != "load":
            return formula_applied(term, [self._name(operand) for operand in term.operands])
        if term.detail.source is self._result:
            return f"rounded<{kind}>(product[j])"
        place, array = self._array(term.detail, "const ")
        self._inputs.append(f"Pack<{kind}, Width> {array};")
        self._fetches.append(f"place.load({place}, {array})")
        return f"rounded<{kind}>(inputs.{array}[j])"
