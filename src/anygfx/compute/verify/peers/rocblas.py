"""Square products, by `rocblas_gemm_ex`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from anygfx.compiler import rocm_libraries
from anygfx.compute.ops.gemm.functions import matmul
from anygfx.compute.runtime.device import Device
from anygfx.compute.verify.peers.benchmark import ONE, ZERO, Peer, PeerBenchmark, random_arrays

_NO_TRANSPOSE = 111  # rocblas_operation_none
_TYPES = {"float16": 150, "float32": 151}  # rocblas_datatype
LIBRARY = rocm_libraries.ROCBLAS, "rocblas_create_handle"


def _gemm(dtype: str, device: Device, side: int) -> PeerBenchmark:
    a, b, out = random_arrays(device, dtype, *[(side, side)] * 3)

    def prepare(peer: Peer) -> Callable[[], object]:
        # rocBLAS reads columns where we read rows, so it gets b first.
        b_, a_, out_ = ((matrix, _TYPES[dtype], side) for matrix in (b, a, out))
        sizes, usual_kernel = (_NO_TRANSPOSE, _NO_TRANSPOSE, side, side, side), (_TYPES["float32"], 0, 0, 0)
        operands = (ONE, *b_, *a_, ZERO, *out_, *out_)
        return partial(peer.call, "rocblas_gemm_ex", peer.handle, *sizes, *operands, *usual_kernel)

    return PeerBenchmark(f"gemm {dtype} {side}x{side}x{side}", out, partial(matmul, a, b, out=out), prepare)


BENCHMARKS = [(partial(_gemm, dtype), (128, 512, 2048, 4096)) for dtype in ("float32", "float16")]
