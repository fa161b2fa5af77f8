"""What an owner of a 780M reported: more memory than the carve-out, written by the host, then a CGEMM."""

import ctypes
import sys
from ctypes import byref, c_size_t, c_void_p

import numpy as np

CARVE_OUT_BYTES, SIZE, NO_TRANSPOSE = int(sys.argv[3]), 48, 111

hip, rocblas = ctypes.CDLL(sys.argv[1]), ctypes.CDLL(sys.argv[2])
rocblas.rocblas_initialize()
handle, memory = c_void_p(), c_void_p()
assert rocblas.rocblas_create_handle(byref(handle)) == 0
assert hip.hipMalloc(byref(memory), c_size_t(CARVE_OUT_BYTES + (64 << 20))) == 0

past_the_carve_out = (ctypes.c_byte * (3 * SIZE * SIZE * 8)).from_address(memory.value + CARVE_OUT_BYTES)
a, b, c = matrices = np.frombuffer(past_the_carve_out, np.complex64).reshape(3, SIZE, SIZE)
matrices.view(np.float32)[:] = np.random.default_rng(0).uniform(-1, 1, (3, SIZE, 2 * SIZE))
alpha, beta = np.complex64([2 - 1j]), np.complex64([0.5j])
expected = alpha * (b.astype(complex) @ a) + beta * c  # rocBLAS reads columns where NumPy has rows


def address(array):
    return c_void_p(array.ctypes.data)


shape = NO_TRANSPOSE, NO_TRANSPOSE, SIZE, SIZE, SIZE
operands = address(alpha), address(a), SIZE, address(b), SIZE, address(beta), address(c), SIZE
assert rocblas.rocblas_cgemm(handle, *shape, *operands) == 0
assert hip.hipDeviceSynchronize() == 0
print(np.abs(c - expected).max())
