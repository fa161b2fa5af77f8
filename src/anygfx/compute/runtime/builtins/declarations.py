"""The global names that HIP and CUDA give a kernel, each with the C++ that declares it.

Every function is a template, so that a source's own function with the same parameters is preferred to it.
"""

import math
import sys
from typing import NamedTuple

# The library's copy of anygfx's headers lies here, where `using namespace anygfx` doesn't reach.
NAMESPACE = "__anygfx"
_OURS = f"{NAMESPACE}::builtins"


class Group(NamedTuple):
    declarations: dict[str, str]
    built_into: tuple[str, ...] = ()  # the macros of the compilers that have these names already


def _function(name: str, result: str, parameters: str, body: str) -> str:
    return f"template <int = 0> __device__ __forceinline__ {result} {name}({parameters}) {{ return {body}; }}"


def _forwarding(name: str, target: str, *types: str) -> str:
    arguments = "abc"[: len(types)]
    parameters = ", ".join(f"{kind} {argument}" for kind, argument in zip(types, arguments, strict=True))
    return _function(name, "auto", parameters, f"{_OURS}::{target}({', '.join(arguments)})")


def _promoting(name: str, rule: str) -> str:
    """A function of any numbers, which are first converted to the one type that `rule` gives."""
    return (
        f"template <int = 0, class... Types, class Promoted = {_OURS}::{rule}<Types...>> __device__ "
        f"__forceinline__ constexpr auto {name}(Types... x) {{ return {_OURS}::{name}(Promoted(x)...); }}"
    )


# By their parameters, where T is float for the name with an f, and any number for the name without.
_C_FUNCTIONS = {
    (
        "T",
    ): """exp exp2 exp10 expm1 log log2 log10 log1p sqrt rsqrt cbrt sin cos tan sinpi cospi asin acos atan
        sinh cosh tanh asinh acosh atanh erf erfc erfinv normcdf lgamma fabs floor ceil trunc rint nearbyint
        round lrint lround llrint llround""",
    ("T", "T"): "pow atan2 hypot fmod fmin fmax fdim copysign nextafter",
    ("T", "T", "T"): "fma",
    ("T", "int"): "ldexp scalbn",
    ("T", "int*"): "frexp",
    ("T", "T*"): "modf",
    ("T", "T*", "T*"): "sincos sincospi",
}
_INTRINSICS = {
    ("float",): {
        "__expf": "fast_exp",
        "__exp10f": "fast_exp10",
        "__logf": "fast_log",
        "__log2f": "native_log2",
        "__log10f": "fast_log10",
        "__sinf": "sin",
        "__cosf": "cos",
        "__tanf": "tan",
        "__saturatef": "saturate",
        "__frcp_rn": "reciprocal",
        "__fsqrt_rn": "sqrt",
        "__frsqrt_rn": "rsqrt",
    },
    ("float", "float"): {
        "__powf": "fast_pow",
        "__fdividef": "fast_divide",
        "fdividef": "divide",
        "__fadd_rn": "add",
        "__fsub_rn": "subtract",
        "__fmul_rn": "multiply",
        "__fdiv_rn": "divide",
    },
    ("float", "float", "float"): {"__fmaf_rn": "fma"},
    ("float", "float*", "float*"): {"__sincosf": "sincos"},
}
_ROUNDINGS = {"rn": "rint", "rz": "trunc", "rd": "floor", "ru": "ceil"}


def _bit_casts(name: str, kind: str, others: dict[str, str]) -> dict[str, str]:
    """Both directions, such as __float_as_int and __int_as_float."""
    casts = [(f"__{name}_as_{other}", kind, to) for other, to in others.items()]
    casts += [(f"__{other}_as_{name}", origin, kind) for other, origin in others.items()]
    return {
        cast: _function(cast, to, f"{origin} a", f"{NAMESPACE}::bit_cast<{to}>(a)")
        for cast, origin, to in casts
    }


def _to_integers(name: str, kind: str) -> dict[str, tuple[str, str, str]]:
    return {
        f"__{name}2int_{mode}": ("int", f"{kind} a", f"int({NAMESPACE}::math::{rounding}(float(a)))")
        for mode, rounding in _ROUNDINGS.items()
    }


def _functions(definitions: dict[str, tuple[str, str, str]]) -> dict[str, str]:
    return {name: _function(name, *definition) for name, definition in definitions.items()}


def _math_functions() -> dict[str, str]:
    found = {name: _promoting(name, "Common") for name in ("min", "max", "abs")}
    found |= {name: _promoting(name, "Real") for name in ("isnan", "isinf", "isfinite", "signbit")}
    for types, names in _C_FUNCTIONS.items():
        single, double = ([kind.replace("T", real) for kind in types] for real in ("float", "double"))
        for name in names.split():
            found[f"{name}f"] = _forwarding(f"{name}f", name, *single)
            overloads = _forwarding(name, name, *single) + _forwarding(name, name, *double)
            found[name] = _promoting(name, "Real") if set(types) == {"T"} else overloads
    for types, targets in _INTRINSICS.items():
        found |= {name: _forwarding(name, target, *types) for name, target in targets.items()}
    found |= _functions({"__int2float_rn": ("float", "int a", "a"), **_to_integers("float", "float")})
    found |= _bit_casts("float", "float", {"int": "int", "uint": "unsigned"})
    return found | _bit_casts("double", "double", {"longlong": "long long"})


def _narrow_float(name: str, one: str, aliases: str) -> dict[str, str]:
    """A 16-bit type's names and conversions. Its pair has each name with a 2 after it."""
    two = f"{one}Pair"
    types = {alias: f"using {alias} = {one};" for alias in aliases.split()}
    types |= {f"{alias}2": f"using {alias}2 = {two};" for alias in aliases.split()}
    conversions = {
        f"__float2{name}": (one, "float a", "a"),
        f"__float2{name}_rn": (one, "float a", "a"),
        f"__int2{name}_rn": (one, "int a", "a"),
        f"__{name}2float": ("float", f"{one} a", "a"),
        f"__low2{name}": (one, f"{two} a", "a.x"),
        f"__high2{name}": (one, f"{two} a", "a.y"),
        f"__{name}2{name}2": (two, f"{one} a", "{a, a}"),
        f"__float2{name}2_rn": (two, "float a", "{a, a}"),
        f"__floats2{name}2_rn": (two, "float a, float b", "{a, b}"),
        f"__halves2{name}2": (two, f"{one} a, {one} b", "{a, b}"),
        f"make_{name}2": (two, f"{one} a, {one} b", "{a, b}"),
        f"__float22{name}2_rn": (two, f"{_OURS}::Float2 a", "{a.x, a.y}"),
        f"__{name}22float2": (f"{_OURS}::Float2", f"{two} a", "{a.x, a.y}"),
        **_to_integers(name, one),
    }
    return (
        types
        | _functions(conversions)
        | _bit_casts(name, one, {"short": "short", "ushort": "unsigned short"})
    )


def _vectors() -> dict[str, str]:
    found = {}
    for size in 2, 4:
        kind, fields = f"{_OURS}::Float{size}", "xyzw"[:size]
        parameters = ", ".join(f"float {field}" for field in fields)
        found[f"float{size}"] = f"using float{size} = {kind};"
        found[f"make_float{size}"] = _function(
            f"make_float{size}", kind, parameters, f"{{{', '.join(fields)}}}"
        )
    return found


# These are constants and not macros, so that a source's own names can hide them.
_CONSTANTS: dict[str, dict[str, object]] = {
    "float": {
        "INFINITY": "__builtin_bit_cast(float, 0x7F800000)",
        "NAN": "__builtin_bit_cast(float, 0x7FC00000)",
        "FLT_MAX": "0x1.fffffep127",
        "FLT_MIN": "0x1p-126",
        "FLT_EPSILON": "0x1p-23",
    },
    "double": {
        "DBL_MAX": sys.float_info.max,
        "DBL_MIN": sys.float_info.min,
        "DBL_EPSILON": sys.float_info.epsilon,
        "M_E": math.e,
        "M_LN2": math.log(2),
        "M_LN10": math.log(10),
        "M_LOG2E": math.log2(math.e),
        "M_PI": math.pi,
        "M_PI_2": math.pi / 2,
        "M_PI_4": math.pi / 4,
        "M_1_PI": 1 / math.pi,
        "M_2_PI": 2 / math.pi,
        "M_2_SQRTPI": 2 / math.sqrt(math.pi),
        "M_SQRT2": math.sqrt(2),
        "M_SQRT1_2": math.sqrt(0.5),
    },
    "int": {"INT_MAX": 2**31 - 1, "INT_MIN": -(2**31)},
    "unsigned": {"UINT_MAX": 2**32 - 1},
}
_INTEGERS = {8: "char", 16: "short", 32: "int", 64: "long long"}


def _constants_and_integers() -> dict[str, str]:
    found = {"size_t": "using size_t = decltype(sizeof 0);"}
    for bits, kind in _INTEGERS.items():
        found[f"int{bits}_t"] = f"using int{bits}_t = signed {kind};"
        found[f"uint{bits}_t"] = f"using uint{bits}_t = unsigned {kind};"
    for kind, values in _CONSTANTS.items():
        found |= {name: f"constexpr {kind} {name} = {value};" for name, value in values.items()}
    return found


_HIPRTC, _NVRTC = "__HIPCC_RTC__", "__CUDACC_RTC__"
_FROM_DOUBLE = {
    "__double2half": (f"{_OURS}::Half", "double a", "a"),
    "__double2bfloat16": (f"{_OURS}::Bfloat", "double a", "a"),
}
GROUPS = (
    Group(_constants_and_integers()),
    Group(_functions(_FROM_DOUBLE)),
    Group(_vectors(), (_HIPRTC, _NVRTC)),
    Group(_math_functions(), (_HIPRTC, _NVRTC)),
    Group(_narrow_float("half", f"{_OURS}::Half", "__half half"), (_HIPRTC,)),
    Group(_narrow_float("bfloat16", f"{_OURS}::Bfloat", "__hip_bfloat16 __nv_bfloat16 nv_bfloat16")),
)
NAMES = frozenset(name for group in GROUPS for name in group.declarations)
