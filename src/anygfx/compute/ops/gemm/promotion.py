"""What `matmul` does with the types that the GEMM kernels don't take."""

from anygfx.compute.array.data_types import result_type
from anygfx.compute.ops.copy import plan_copy
from anygfx.compute.ops.expressions import arithmetic, graph, views
from anygfx.compute.ops.expressions.nodes import Input
from anygfx.compute.ops.expressions.schedule import plan_store
from anygfx.compute.ops.plan import Plan, Tensor


def promoted(plan: Plan, a: Tensor, b: Tensor) -> list[Tensor]:
    """Both operands in the type that they have in common."""
    operands, dtype = [a, b], result_type(a, b)
    for place, operand in enumerate(operands):
        if operand.dtype != dtype:
            operands[place] = plan.temporary(operand.shape, dtype, operand.layout.memory_order())
            plan_copy(plan, operand, operands[place])
    return operands


def plan_integer_product(plan: Plan, a: Tensor, b: Tensor, out: Tensor) -> None:
    """A sum of products with no tiles, so it is slow for large matrices."""
    rows = views.unsqueeze(graph.cast(Input(a), out.dtype), len(a.shape))
    columns = views.unsqueeze(graph.cast(Input(b), out.dtype), len(b.shape) - 2)
    products = arithmetic.multiply(rows, columns)
    plan_store(plan, graph.reduce("add", products, [products.ndim - 2], keepdims=False), out)
