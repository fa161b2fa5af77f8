"""`rocblas-bench` lines for the GEMM functions. Matrices are column-major."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from anygfx._support.errors import BadValue
from anygfx.compute.ops.case_data import Storage
from anygfx.compute.ops.gemm.cases import GemmCase
from anygfx.compute.ops.gemm.problem import INPUT_TYPES, result_types
from anygfx.compute.runtime.dtypes import DType, as_dtype, widened
from anygfx.compute.runtime.layout import Shape
from anygfx.compute.verify.lines.finding import ROCBLAS_BENCH
from anygfx.compute.verify.lines.flags import Flags
from anygfx.compute.verify.lines.line import Line

_LAYOUT_FLAGS = [f"{prefix}{matrix}" for prefix in ("ld", "stride_") for matrix in "abcd"]
_FLAGS = (
    "function/f precision/r sizem/m sizen/n sizek/k transposeA transposeB alpha alphai beta betai "
    f"batch_count a_type b_type c_type d_type compute_type iters/i {' '.join(_LAYOUT_FLAGS)} "
    # These steer rocBLAS or its test program, and leave the problem as it is.
    "verify/v cold_iters/j algo solution_index flags device workspace initialization math_mode api "
    "any_stride flush_batch_count flush_memory_size"
)
_SWITCHES = (
    "atomics_allowed atomics_not_allowed c_noalias_d outofplace fortran log_function_name log_datatype"
)
_FUNCTIONS = [f"gemm{batch}{ex}" for ex in ("", "_ex") for batch in ("", "_batched", "_strided_batched")]
_TYPES = {
    **dict.fromkeys(("h", "f16_r"), "float16"),
    **dict.fromkeys(("s", "f32_r"), "float32"),
    **dict.fromkeys(("d", "f64_r"), "float64"),
    **dict.fromkeys(("c", "f32_c"), "complex64"),
    **dict.fromkeys(("z", "f64_c"), "complex128"),
    "bf16_r": "bfloat16",
    "i8_r": "int8",
    "i32_r": "int32",
}
_SIZE_FLAGS = ("batch_count", "sizem", "sizen", "sizek")
_DEFAULT_SIDE = 128
_LARGEST_STRIDE = 2**63 - 1


def rocblas_line(words: Sequence[str]) -> Line:
    # Another function's flags would be refused first, which would hide the reason.
    for flag, value in itertools.pairwise(words):
        if flag.lower() in ("-f", "--function") and value.lower() not in _FUNCTIONS:
            raise BadValue(f"anygfx has no {value[:40]!r}; of rocBLAS it runs {', '.join(_FUNCTIONS)}")
    return _gemm(Flags.parse(ROCBLAS_BENCH, words, _FLAGS, _SWITCHES))


def _gemm(flags: Flags) -> Line:
    function = flags.choice("function", {name: name for name in _FUNCTIONS}, "")
    if not function:
        raise BadValue(f"the {ROCBLAS_BENCH} command names no function; expected one such as -f gemm")
    notes: list[str] = []
    is_extended, is_strided = function.endswith("_ex"), "strided" in function
    dtype, result_type = _types(flags, is_extended, notes)
    batch = (flags.integer("batch_count", 1),) if "batched" in function else ()
    if batch and not is_strided:
        notes.append("the batch lies at even strides, not behind an array of pointers")
    m, n, k = (flags.integer(name, _DEFAULT_SIDE) for name in _SIZE_FLAGS[1:])
    trans_a, trans_b = (
        flags.choice(f"transpose{operand}", {way: way for way in "NTC"}, "N") for operand in "AB"
    )

    gaps: list[int] = []

    def storage(matrix: str, rows: int, columns: int) -> Storage:
        leading = _at_least(flags, f"ld{matrix}", rows, notes)
        stride = leading * columns
        if is_strided and matrix in "ab":  # inputs may overlap, or be shared
            stride = flags.integer(f"stride_{matrix}", stride, most=_LARGEST_STRIDE)
        elif is_strided:
            stride = _at_least(flags, f"stride_{matrix}", stride, notes)
        count = math.prod(batch)
        gap = (count - 1) * stride + leading * columns - count * rows * columns
        gaps.append(max(gap, 0) * (dtype if matrix in "ab" else result_type).itemsize)
        if (leading, stride) == (rows, rows * columns):
            return Storage(order=(0, 2, 1) if batch else (1, 0))
        return Storage(strides=(*[stride] * len(batch), 1, leading))

    case = GemmCase(
        dtype,
        m,
        n,
        k,
        trans_a + trans_b,
        alpha=_factor(flags, "alpha", 1, dtype),
        beta=_factor(flags, "beta", 0, dtype),
        a_batch=batch,
        b_batch=batch,
        result_type=result_type,
        a=storage("a", *((m, k) if trans_a == "N" else (k, m))),
        b=storage("b", *((k, n) if trans_b == "N" else (n, k))),
        c=storage("c", m, n),
        out=storage("d", m, n) if is_extended else None,
    )
    sizes = (*(batch or (1,)), m, n, k)

    def resized(new: Shape) -> Line:
        changes = {name: size for name, size, old in zip(_SIZE_FLAGS, new, sizes, strict=True) if size != old}
        return _gemm(flags.changed(changes, without=() if new[1:] == sizes[1:] else _LAYOUT_FLAGS))

    return Line(flags, (case,), flags.integer("iters", 10), tuple(notes), sizes, resized, gap_bytes=sum(gaps))


def _types(flags: Flags, is_extended: bool, notes: list[str]) -> tuple[DType, DType]:
    precision = flags.choice("precision", _TYPES, "float32")
    a, b, c, d, compute = (
        as_dtype(name, flags.choice(name, _TYPES, precision) if is_extended else precision)
        for name in ("a_type", "b_type", "c_type", "d_type", "compute_type")
    )
    if a != b or c != d or a.name not in INPUT_TYPES or d not in result_types(a):
        raise BadValue(f"rocBLAS has no GEMM with a of {a}, b of {b}, c of {c} and d of {d}")
    if compute != widened(a):
        notes.append(f"sums are kept in {widened(a)}, not {compute}")
    return a, d


def _at_least(flags: Flags, name: str, least: int, notes: list[str]) -> int:
    given = flags.integer(name, least, most=_LARGEST_STRIDE)
    if 0 < given < least:
        notes.append(f"--{name} {given} is too small, and is raised to {least} as {ROCBLAS_BENCH} raises it")
    return max(given, least)


def _factor(flags: Flags, name: str, default: float, dtype: DType) -> complex:
    real = flags.real(name, default)
    if dtype.kind == "c":
        return complex(real, flags.real(f"{name}i", 0))
    return int(real) if dtype.kind == "i" else real
