"""How fast the virtual GPU's engine runs, on kernels of its own. These are host times, not a card's.

python benchmarks/virtual_engine.py [--gpu gfx1031] [--size 1024] [--strict] [--threads N]
"""

from __future__ import annotations

import argparse
import struct
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from anygfx.binary.code_object import CodeObject
from anygfx.compiler import Clang
from anygfx.prove.engine import Counts, VirtualGpu
from anygfx.targets import lookup

SOURCE = """
typedef float float4 __attribute__((ext_vector_type(4)));

// C = A^T B in 128x128 tiles, with 8x8 results per work-item.
extern "C" __global__ __launch_bounds__(256) void sgemm(const float4* a, const float4* b, float4* c, int n) {
  __shared__ float4 tile_a[8][32], tile_b[8][32];
  const unsigned t = threadIdx.x, x = t % 16, y = t / 16, stride = n / 4;
  float4 sums[8][2] = {};
  for (int k = 0; k < n; k += 8) {
    tile_a[t / 32][t % 32] = a[(k + t / 32) * stride + blockIdx.y * 32 + t % 32];
    tile_b[t / 32][t % 32] = b[(k + t / 32) * stride + blockIdx.x * 32 + t % 32];
    __syncthreads();
#pragma unroll 2
    for (int step = 0; step < 8; step++)
      for (int i = 0; i < 8; i++)
        for (int j = 0; j < 2; j++)
          sums[i][j] += tile_a[step][y + i / 4 * 16][i % 4] * tile_b[step][x + 16 * j];
    __syncthreads();
  }
  for (int i = 0; i < 8; i++)
    for (int j = 0; j < 2; j++)
      c[(blockIdx.y * 128 + 4 * y + i / 4 * 64 + i % 4) * stride + blockIdx.x * 32 + x + 16 * j] = sums[i][j];
}

// Short waves with a mix of instructions, as most kernels outside GEMM have.
extern "C" __global__ void divide(const float* a, const float* b, float* c, int n) {
  const long i = blockIdx.x * 256L + threadIdx.x;
  if (i < (long)n * n) c[i] = a[i] / b[i];
}
"""


def measure(name: str, work: Callable[[], Counts], repeats: int) -> None:
    """Reports the best of several runs, since other programs only ever slow one down."""
    walls, cpus = [], []
    for _ in range(repeats):
        wall, cpu = time.perf_counter(), time.process_time()
        instructions = work().wave_instructions
        walls.append(time.perf_counter() - wall)
        cpus.append(time.process_time() - cpu)
    print(
        f"{name:14} {1e3 * min(walls):9.3f} ms {instructions:12,} wave-instructions "
        f"{instructions / min(cpus) / 1e6:7.1f} M/s per core"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", default="gfx1031")
    parser.add_argument("--size", type=int, default=1024, help="a multiple of 128")
    parser.add_argument("--strict", action="store_true")
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    target, n = lookup(options.gpu), options.size
    gpu = VirtualGpu(target, options.strict, options.threads)
    code = gpu.load(CodeObject(Clang(target, target.wave_sizes[0]).build(SOURCE, "kernel.hip")))
    a, b, c = np.random.default_rng(0).uniform(1, 2, (3, n, n)).astype(np.float32)
    addresses = [gpu.map_host(each.ctypes.data, each.nbytes).address for each in (a, b, c)]

    def dispatcher(kernel: str, grid: tuple[int, int, int], block: int) -> Callable[[], Counts]:
        return partial(gpu.dispatch, code, kernel, grid, (block, 1, 1), struct.pack("<QQQi", *addresses, n))

    measure("one wave", dispatcher("divide", (1, 1, 1), 32), 1000)
    measure("divide", dispatcher("divide", (n * n // 256, 1, 1), 256), 5)
    np.testing.assert_array_equal(c, a / b)
    measure("sgemm", dispatcher("sgemm", (n // 128, n // 128, 1), 256), 5)
    np.testing.assert_allclose(c, a.T @ b, rtol=1e-4)


if __name__ == "__main__":
    main()
