"""The commonest formulas as functions of values, so that an expression reads as one."""

from functools import partial

from anygfx.compute.ops.expressions.graph import pointwise

add = partial(pointwise, "add")
subtract = partial(pointwise, "subtract")
multiply = partial(pointwise, "multiply")
divide = partial(pointwise, "divide")
negative = partial(pointwise, "negative")
square = partial(pointwise, "square")
minimum = partial(pointwise, "minimum")
maximum = partial(pointwise, "maximum")
equal = partial(pointwise, "equal")
not_equal = partial(pointwise, "not_equal")
less = partial(pointwise, "less")
less_equal = partial(pointwise, "less_equal")
greater = partial(pointwise, "greater")
greater_equal = partial(pointwise, "greater_equal")
logical_and = partial(pointwise, "logical_and")
logical_or = partial(pointwise, "logical_or")
logical_not = partial(pointwise, "logical_not")
