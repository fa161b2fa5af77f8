"""Pointwise operators. Most are one formula, with a rule for types."""

from __future__ import annotations

import math
from collections.abc import Callable

from anygfx.compute.frameworks.torch.aten.arguments import (
    Operand,
    check_broadcast,
    converted,
    floating,
    for_arithmetic,
    require_kinds,
    result_type,
)
from anygfx.compute.frameworks.torch.aten.registry import lowering, trace_decompositions
from anygfx.compute.ops.expressions.arithmetic import (
    add,
    divide,
    equal,
    greater_equal,
    less,
    logical_or,
    maximum,
    multiply,
    negative,
    square,
    subtract,
)
from anygfx.compute.ops.expressions.graph import cast, pointwise, where
from anygfx.compute.ops.expressions.nodes import Value
from anygfx.compute.runtime.dtypes import BOOL, INT32, DType, is_integer, real_part

_BINARY = "Tensor Scalar"
_COMPLEX_FUNCTIONS = """sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh exp expm1 log log2 log10
    log1p logaddexp sqrt reciprocal"""
_REAL_FUNCTIONS = "erf erfc erfinv lgamma digamma atan2 hypot nextafter"

trace_decompositions(
    """addr celu clamp_max clamp_max.Tensor clamp_min clamp_min.Tensor deg2rad elu elu_backward frac
    gelu_backward glu glu_backward hardshrink hardsigmoid hardsigmoid_backward hardswish hardswish_backward
    hardtanh hardtanh_backward heaviside isneginf isposinf leaky_relu leaky_relu_backward logit mish
    mish_backward nan_to_num native_dropout_backward rad2deg sigmoid_backward silu_backward softplus
    softplus_backward softshrink tanh_backward threshold threshold_backward tril triu"""
)


def _overloads(name: str, overloads: str) -> list[str]:
    return [f"{name}.{overload}".removesuffix(".default") for overload in overloads.split()] or [name]


def _formula(
    name: str, formula: str, kinds: str, rule: Callable[[DType], DType], overloads: str = ""
) -> None:
    """`rule` gives the type of the computation and its result from the operands' common type."""

    @lowering(*_overloads(name, overloads), checks_arguments=True, takes_numbers=True)
    def lowered(*operands: Operand) -> Value:
        dtype = rule(result_type(*operands))
        require_kinds(name, dtype, kinds)
        return pointwise(formula, *for_arithmetic(dtype, *operands), dtype=dtype)


def _predicate(name: str, formula: str, kinds: str = "bifc", overloads: str = "") -> None:
    @lowering(*_overloads(name, overloads), checks_arguments=True, takes_numbers=True)
    def lowered(*operands: Operand) -> Value:
        dtype = result_type(*operands)
        require_kinds(name, dtype, kinds)
        check_broadcast(*operands)
        return pointwise(formula, *(converted(operand, dtype) for operand in operands), dtype=BOOL)


def _same(dtype: DType) -> DType:
    return dtype


for _name in _COMPLEX_FUNCTIONS.split():
    _formula(_name, _name, "fc", floating)
for _name in _REAL_FUNCTIONS.split():
    _formula(_name, _name, "f", floating)
for _name in ("minimum", "maximum", "fmin", "fmax"):
    _formula(_name, _name, "bif", _same)
for _name, _function in {"floor": "floor", "ceil": "ceil", "trunc": "trunc", "round": "rint"}.items():
    _formula(_name, _function, "if", _same)
for _name in ("and", "or", "xor"):
    _formula(f"bitwise_{_name}", f"bitwise_{_name}", "bi", _same, f"{_BINARY} Scalar_Tensor")
    _predicate(f"logical_{_name}", f"logical_{_name}")
for _name in ("left", "right"):
    _formula(f"bitwise_{_name}_shift", f"{_name}_shift", "i", _same, "Tensor Tensor_Scalar Scalar_Tensor")
    _formula(f"__{_name[0]}shift__", f"{_name}_shift", "i", _same, _BINARY)
for _name, _function in {"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"}.items():
    _predicate(_name, _function, "bif", _BINARY)
_formula("mul", "multiply", "bifc", _same, _BINARY)
_formula("div", "divide", "fc", floating, _BINARY)
_formula("floor_divide", "floor_divide", "if", _same, "default Scalar")
_formula("remainder", "remainder", "if", _same, f"{_BINARY} Scalar_Tensor")
_formula("fmod", "fmod", "if", _same, _BINARY)
_formula("copysign", "copysign", "f", floating, _BINARY)
_formula("gcd", "gcd", "i", _same)
_formula("neg", "negative", "ifc", _same)
_formula("_conj_physical", "conjugate", "bifc", _same)
_predicate("eq", "equal", overloads=_BINARY)
_predicate("ne", "not_equal", overloads=_BINARY)
_predicate("logical_not", "logical_not")
_predicate("isnan", "isnan")
_predicate("isinf", "isinf")
_predicate("signbit", "signbit", "bif")


def _scaled_sum(combine: Callable[..., Value], x: Operand, y: Operand, alpha: Operand | None) -> Value:
    dtype = result_type(x, y)
    if combine is subtract and BOOL in (result_type(x), result_type(y)):
        raise RuntimeError(
            "Subtraction, the `-` operator, with a bool tensor is not supported. Use `^` or `~`."
        )
    first, second = for_arithmetic(dtype, x, y)
    if alpha is not None:
        if is_integer(dtype) and not is_integer(result_type(alpha)):
            raise RuntimeError(
                "For integral input tensors, argument alpha must not be a floating point number."
            )
        second = multiply(second, *for_arithmetic(dtype, alpha))
    return combine(first, second, dtype=dtype)


@lowering("add.Tensor", "add.Scalar", checks_arguments=True, takes_numbers=True)
def _add(x: Operand, y: Operand, alpha: Operand | None = None) -> Value:
    return _scaled_sum(add, x, y, alpha)


@lowering("sub.Tensor", "sub.Scalar", checks_arguments=True, takes_numbers=True)
def _sub(x: Operand, y: Operand, alpha: Operand | None = None) -> Value:
    return _scaled_sum(subtract, x, y, alpha)


@lowering("rsub.Tensor", "rsub.Scalar", checks_arguments=True, takes_numbers=True)
def _rsub(x: Operand, y: Operand, alpha: Operand | None = None) -> Value:
    return _scaled_sum(subtract, y, x, alpha)


@lowering("div.Tensor_mode", "div.Scalar_mode", checks_arguments=True, takes_numbers=True)
def _div(x: Operand, y: Operand, *, rounding_mode: str | None) -> Value:
    formulas = {None: "divide", "trunc": "truncated_divide", "floor": "floor_divide"}
    if rounding_mode not in formulas:
        raise RuntimeError(
            f"div expected rounding_mode to be None, 'trunc' or 'floor' but found {rounding_mode!r}"
        )
    dtype = result_type(x, y) if rounding_mode else floating(result_type(x, y))
    require_kinds("div", dtype, "if" if rounding_mode else "fc")
    return pointwise(formulas[rounding_mode], *for_arithmetic(dtype, x, y), dtype=dtype)


@lowering("addcmul", checks_arguments=True, takes_numbers=True)
def _addcmul(x: Value, first: Value, second: Value, *, value: Operand = 1) -> Value:
    dtype = result_type(x, first, second)
    x, first, second, factor = for_arithmetic(dtype, x, first, second, value)
    return add(x, multiply(multiply(factor, first), second), dtype=dtype)


@lowering("addcdiv", checks_arguments=True, takes_numbers=True)
def _addcdiv(x: Value, first: Value, second: Value, *, value: Operand = 1) -> Value:
    dtype = result_type(x, first, second)
    require_kinds("addcdiv", result_type(first, second), "fc")
    x, first, second, factor = for_arithmetic(dtype, x, first, second, value)
    return add(x, multiply(factor, divide(first, second)), dtype=dtype)


@lowering("lerp.Scalar", "lerp.Tensor", checks_arguments=True, takes_numbers=True)
def _lerp(start: Value, end: Value, weight: Operand) -> Value:
    dtype = result_type(start, end, weight)
    require_kinds("lerp", dtype, "fc")
    start, end, weight = for_arithmetic(dtype, start, end, weight)
    # Measuring from the nearer end makes both ends exact.
    is_near = less(_abs(weight), 0.5)
    step = multiply(where(is_near, weight, subtract(weight, 1)), subtract(end, start))
    return add(where(is_near, start, end), step, dtype=dtype)


@lowering("pow.Tensor_Tensor", "pow.Tensor_Scalar", "pow.Scalar", checks_arguments=True)
def _pow(base: Operand, exponent: Operand) -> Value:
    dtype = result_type(base, exponent)
    x, y = for_arithmetic(dtype, base, exponent)
    if not isinstance(exponent, Value):
        if is_integer(dtype) and exponent.real < 0:
            raise RuntimeError("Integers to negative integer powers are not allowed.")
        shortcuts: dict[complex, Callable[[], Value]] = {
            1: lambda: x,
            2: lambda: square(x),
            3: lambda: multiply(square(x), x),
            0.5: lambda: pointwise("sqrt", x),
            -0.5: lambda: pointwise("reciprocal", pointwise("sqrt", x)),
            -1: lambda: pointwise("reciprocal", x),
            -2: lambda: pointwise("reciprocal", square(x)),
        }
        if exponent in shortcuts:
            return pointwise("positive", shortcuts[exponent](), dtype=dtype)
    power = pointwise("power", x, y, dtype=dtype)
    if dtype.kind != "i":
        return power
    # A negative power of an integer is 0, unless the base is 1 or -1.
    return where(logical_or(equal(_abs(x), 1), greater_equal(y, 0)), power, 0)


def _real_formula_or(name: str, of_complex: Callable[[Value], Value]) -> None:
    @lowering(name, checks_arguments=True)
    def lowered(x: Value) -> Value:
        return of_complex(x) if x.dtype.kind == "c" else pointwise(name, cast(x, floating(x.dtype)))


_real_formula_or("exp2", lambda z: pointwise("exp", multiply(z, math.log(2))))
_real_formula_or("rsqrt", lambda z: divide(1, pointwise("sqrt", z)))
_real_formula_or("sigmoid", lambda z: divide(1, add(pointwise("exp", negative(z)), 1)))


@lowering("abs", checks_arguments=True)
def _abs(x: Value) -> Value:
    return pointwise("absolute", x, dtype=real_part(x.dtype))


@lowering("angle", checks_arguments=True)
def _angle(x: Value) -> Value:
    dtype = floating(x.dtype)
    x = cast(x, dtype)
    return pointwise("angle", x if dtype.kind == "c" else where(equal(x, 0), 0, x), dtype=real_part(dtype))


@lowering("sign", "sgn", checks_arguments=True)
def _sign(x: Value) -> Value:
    return where(pointwise("isnan", x), 0, pointwise("sign", x))


@lowering("bitwise_not", checks_arguments=True)
def _bitwise_not(x: Value) -> Value:
    require_kinds("bitwise_not", x.dtype, "bi")
    return pointwise("logical_not" if x.dtype == BOOL else "invert", x)


@lowering("frexp.Tensor")
def _frexp(x: Value) -> tuple[Value, Value]:
    return pointwise("frexp_mantissa", x), pointwise("frexp_exponent", x, dtype=INT32)


@lowering("complex")
def _complex(real: Value, imaginary: Value) -> Value:
    return pointwise("complex", real, imaginary, dtype=result_type(real, 1j))


@lowering("where.self", checks_arguments=True, takes_numbers=True)
def _where(condition: Value, x: Operand, y: Operand) -> Value:
    if condition.dtype != BOOL and condition.dtype.name != "uint8":
        raise RuntimeError(
            f"where expected condition to be a boolean tensor, but got one of {condition.dtype}"
        )
    dtype = result_type(x, y)
    check_broadcast(condition, x, y)
    return where(condition, converted(x, dtype), converted(y, dtype))


@lowering("clamp", "clamp.Tensor", checks_arguments=True, takes_numbers=True)
def _clamp(x: Value, least: Operand | None = None, most: Operand | None = None) -> Value:
    bounds = {
        formula: bound for formula, bound in (("maximum", least), ("minimum", most)) if bound is not None
    }
    if not bounds:
        raise RuntimeError("torch.clamp: At least one of 'min' or 'max' must not be None")
    dtype = result_type(x, *bounds.values())
    require_kinds("clamp", dtype, "bif")
    x, *limits = for_arithmetic(dtype, x, *bounds.values())
    for formula, limit in zip(bounds, limits, strict=True):
        x = pointwise(formula, x, limit, dtype=dtype)
    return x


@lowering("relu", checks_arguments=True)
def _relu(x: Value) -> Value:
    require_kinds("relu", x.dtype, "if")
    return maximum(x, 0)


@lowering("hardshrink_backward", "softshrink_backward", checks_arguments=True)
def _shrink_backward(gradient: Value, x: Value, bound: float) -> Value:
    return where(pointwise("less_equal", _abs(x), bound), 0, gradient)


def to_precision_of(formula: str, dtype: DType) -> str:
    """A result of 16 bits can't tell the short form of a function from the accurate one."""
    return f"fast_{formula}" if dtype.itemsize == 2 else formula


@lowering("silu", checks_arguments=True)
def _silu(x: Value) -> Value:
    require_kinds("silu", x.dtype, "f")
    return multiply(x, pointwise(to_precision_of("sigmoid", x.dtype), x))


@lowering("gelu", checks_arguments=True)
def _gelu(x: Value, *, approximate: str = "none") -> Value:
    require_kinds("gelu", x.dtype, "f")
    if approximate == "tanh":
        # (1 + tanh(u)) / 2 is sigmoid(2u), which loses nothing to cancellation.
        # Here u is sqrt(2 / pi) * (x + 0.044715 * x**3).
        doubled = multiply(x, add(multiply(square(x), 0.07135481627260025), 1.5957691216057308))
        return multiply(x, pointwise(to_precision_of("sigmoid", x.dtype), doubled))
    if approximate != "none":
        raise RuntimeError("approximate argument must be either none or tanh.")
    error = pointwise(to_precision_of("erf", x.dtype), multiply(x, 0.5**0.5))
    return multiply(multiply(x, 0.5), add(error, 1))
