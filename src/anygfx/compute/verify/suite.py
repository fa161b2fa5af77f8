"""The cases of `anygfx verify`: awkward shapes that between them reach every route through the kernels."""

from collections.abc import Callable

from anygfx.compute.runtime.dtypes import (
    BOOL,
    COMPLEX64,
    COMPLEX128,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT8,
    INT32,
    INT64,
    UINT8,
    bfloat16,
)
from anygfx.compute.verify.cases.base import Case, Storage
from anygfx.compute.verify.cases.batch_norm import BatchNormCase
from anygfx.compute.verify.cases.conv import conv_suite
from anygfx.compute.verify.cases.copy import CopyCase
from anygfx.compute.verify.cases.elementwise import elementwise_suite
from anygfx.compute.verify.cases.fft import fft_cases
from anygfx.compute.verify.cases.gemm import GemmCase
from anygfx.compute.verify.cases.primitives import PrimitivesCase
from anygfx.compute.verify.cases.reduce import ReduceCase
from anygfx.compute.verify.cases.scan import scan_suite
from anygfx.compute.verify.cases.selection import compress_suite, partition_suite, take_suite
from anygfx.compute.verify.cases.sort import sort_suite
from anygfx.compute.verify.cases.sparse import sparse_cases

_COLUMN_MAJOR = Storage(order=(1, 0))


def _gemm(compute_units: int) -> list[Case]:
    # The largest tiles are chosen only where there are enough of them for the whole GPU.
    filling = (2 * compute_units,)
    return [
        GemmCase(FLOAT32, 124, 120, 36, a_batch=filling, b_batch=filling),
        GemmCase(FLOAT32, 127, 125, 35, "TT", alpha=-0.5, beta=2, a_batch=filling, b_batch=filling, out=None),
        GemmCase(FLOAT32, 300, 260, 52, "NT", a=Storage(pad=4), out=Storage(pad=4)),
        GemmCase(FLOAT32, 67, 33, 19, "TN", beta=1, a=Storage(step=2), b=Storage(step=-1), out=_COLUMN_MAJOR),
        GemmCase(FLOAT32, 9, 21, 14, a_batch=(3, 1), b_batch=(5,), b=Storage(offset=1)),
        GemmCase(FLOAT32, 33, 31, 5003, alpha=2, beta=-1, whole=True),
        GemmCase(FLOAT32, 260, 132, 204, alpha=2, beta=-1, whole=True, shares=11),
        GemmCase(FLOAT32, 37, 5, 0, beta=3),
        GemmCase(FLOAT32, 37, 5, 9, alpha=0, beta=-2),
        GemmCase(FLOAT32, 0, 7, 3),
        GemmCase(FLOAT32, 1, 1, 70001, whole=True),
        GemmCase(FLOAT32, 517, 1, 260, alpha=1.5, beta=0.5),
        GemmCase(FLOAT32, 3, 1028, 301),
        GemmCase(FLOAT64, 62, 60, 22, "NT", alpha=0.3, beta=1.7, a_batch=filling, b_batch=filling),
        GemmCase(FLOAT64, 35, 17, 131, "TN"),
        GemmCase(COMPLEX64, 126, 62, 18, "CN", alpha=1 - 2j, beta=0.5j, a_batch=filling, b_batch=filling),
        GemmCase(COMPLEX64, 33, 47, 29, "TC"),
        GemmCase(COMPLEX64, 2, 131, 77, "CC", alpha=1j, beta=-1),
        GemmCase(COMPLEX128, 63, 61, 11, "NC", alpha=0.5 + 1j, beta=2, a_batch=filling, b_batch=filling),
        GemmCase(COMPLEX128, 17, 19, 23, "CT"),
        GemmCase(FLOAT16, 72, 88, 104, "NT", alpha=0.25, beta=1),
        GemmCase(FLOAT16, 136, 120, 200, "TN", result_type=FLOAT32, whole=True, shares=3),
        GemmCase(FLOAT16, 19, 23, 4099, "TN", result_type=FLOAT32, whole=True),
        GemmCase(bfloat16(), 65, 40, 56, "TT", beta=-1),
        GemmCase(bfloat16(), 200, 2, 136, "NT", result_type=FLOAT32),
        GemmCase(INT8, 72, 80, 96, "NT", alpha=3, beta=-2),
        GemmCase(INT8, 31, 45, 133, "TN"),
        GemmCase(INT8, 3, 4, 5, a_batch=(77,), b_batch=(77,)),
    ]


def _reduce(compute_units: int) -> list[Case]:
    odd = (5, 7, 33, 19)
    return [
        ReduceCase("add", (64, 3, 280, 81), (0,), data="exact"),
        ReduceCase("add", (300_007,), (0,), data="exact"),
        ReduceCase("add", (9, 3, 56, 81), (0, 2, 3), data="exact"),
        ReduceCase("add", (1301, 81), (1,), alpha=0.5, beta=2, out=Storage(step=2)),
        ReduceCase("add", (7, 0, 5), (1,)),
        ReduceCase("add", odd, (1, 3), FLOAT16, x=Storage(order=(3, 0, 2, 1), step=-2)),
        ReduceCase("add", (1000, 48), (0,), INT8),
        ReduceCase("add", (33, 65), (1,), BOOL),
        ReduceCase("add", (40, 130), (0,), COMPLEX64),
        ReduceCase("mul", odd, (0, 2), FLOAT64),
        ReduceCase("mul", (13, 301), (1,), COMPLEX128),
        ReduceCase("mul", (3, 40), (1,), INT32),
        ReduceCase("min", (37, 1000), (1,), indices=True, data="with NaNs"),
        ReduceCase("min", (2100, 12), (0,), indices=True, propagate_nan=False, data="with NaNs"),
        ReduceCase("min", odd, (2,), INT64),
        ReduceCase("max", (301, 257), (0, 1), indices=True, x=_COLUMN_MAJOR, data="exact"),
        ReduceCase("max", (19, 264), (1,), bfloat16(), propagate_nan=False, data="with NaNs"),
        ReduceCase("max", (31, 160), (1,), UINT8, indices=True),
        ReduceCase("amax", odd, (0, 1, 3), FLOAT64, indices=True, data="exact"),
        ReduceCase("avg", (3, 40_000), (1,), bfloat16()),
        ReduceCase("avg", (50, 21), (0,), INT32),
        ReduceCase("norm1", odd, (0, 3), x=Storage(pad=3, offset=1)),
        ReduceCase("norm1", (6, 99), (1,), COMPLEX64),
        ReduceCase("norm2", (2, 30_002), (1,), FLOAT64),
        ReduceCase("norm2", (65, 24), (0,), FLOAT16, alpha=-3),
    ]


def _batch_norm(compute_units: int) -> list[Case]:
    return [
        BatchNormCase((5, 7, 9, 11)),
        BatchNormCase((24, 3, 52, 52), mean=1e4),
        BatchNormCase((16, 12, 31, 17), channels_last=True),
        BatchNormCase((3, 5, 4, 6, 8), FLOAT16, parameter_type=FLOAT16, out=Storage(step=2)),
        BatchNormCase((67, 24), bfloat16(), saves=False),
        BatchNormCase((9, 3, 5, 7), FLOAT64, mode="per_activation", runs=False),
        BatchNormCase((1, 32, 30, 1), direction="inference"),
        BatchNormCase((4, 8, 37), FLOAT16, "inference", "per_activation", channels_last=True),
        BatchNormCase((5, 7, 9, 11), direction="backward"),
        BatchNormCase((24, 3, 52, 52), direction="backward", mean=1e4, saves=False),
        BatchNormCase((8, 16, 5, 13, 9), bfloat16(), "backward", channels_last=True),
        BatchNormCase((9, 3, 5, 7), FLOAT64, "backward", "per_activation"),
        BatchNormCase((6, 10, 40), FLOAT16, "inference backward"),
    ]


def _primitives(compute_units: int) -> list[Case]:
    return [PrimitivesCase(width) for width in (4, 32)]


def _copy(compute_units: int) -> list[Case]:
    return [
        CopyCase((7, 33, 19), FLOAT32, FLOAT32, Storage(order=(2, 0, 1), step=-1), Storage(pad=2)),
        CopyCase((2049,), FLOAT32, bfloat16()),
        CopyCase((45, 23), FLOAT64, FLOAT16, _COLUMN_MAJOR),
        CopyCase((100,), INT64, COMPLEX64),
    ]


SUITES: dict[str, Callable[[int], list[Case]]] = {
    "gemm": _gemm,
    "conv": conv_suite,
    "batch_norm": _batch_norm,
    "reduce": _reduce,
    "fft": fft_cases,
    "sparse": sparse_cases,
    "primitives": _primitives,
    "copy": _copy,
    "elementwise": elementwise_suite,
    "scan": scan_suite,
    "take": take_suite,
    "compress": compress_suite,
    "dynamic_partition": partition_suite,
    "sort": sort_suite,
}
