"""Compare CuPy with NumPy, and print as JSON which operations agree. The exit status is 1 if one doesn't.

Given the name of a method of CuPy's random generator, it prints numbers from that distribution instead.
"""

import json
import sys

import cupy
import numpy as np

LENGTH = 20_000  # several of rocPRIM's blocks
SOURCE = """
extern "C" __global__ void square_and_add(const float* x, float* y, int length) {
    int at = blockIdx.x * blockDim.x + threadIdx.x;
    if (at < length) y[at] = x[at] * x[at] + at;
}
"""


def compiled_at_run_time(x):
    y = cupy.empty_like(x)
    cupy.RawKernel(SOURCE, "square_and_add")((-(-len(x) // 256),), (256,), (x, y, np.int32(len(x))))
    return y


def compare():
    # Small whole numbers make every result exact, in any order of summing.
    random = np.random.default_rng(0)
    x = random.integers(-100, 100, LENGTH).astype(np.float32)
    a, b = (random.integers(-9, 9, shape).astype(np.float32) for shape in ((70, 40), (40, 66)))
    on_gpu = cupy.asarray(x)
    pairs = {
        "sum": (on_gpu.sum(), x.sum()),
        "cumulative sum": (on_gpu.cumsum(), x.cumsum()),
        "sort": (cupy.sort(on_gpu), np.sort(x)),
        "matrix product": (cupy.asarray(a) @ cupy.asarray(b), a @ b),
        "run-time kernel": (compiled_at_run_time(on_gpu), x * x + np.arange(LENGTH)),
    }
    agrees = {name: bool(np.array_equal(ours.get(), theirs)) for name, (ours, theirs) in pairs.items()}
    print(json.dumps(agrees))
    sys.exit(not all(agrees.values()))


def draw(method, *parameters):
    generator = cupy.random.default_rng(0)
    print(getattr(generator, method)(*map(json.loads, parameters), size=LENGTH).get().tolist())


draw(*sys.argv[1:]) if sys.argv[1:] else compare()
