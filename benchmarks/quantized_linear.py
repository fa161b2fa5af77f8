"""Linear layers with quantised weights, beside our own float16 ones, on one NVIDIA GPU.

    python benchmarks/quantized_linear.py [decoding] [batches] [prefill] [--bits 4] [--seed N]

A ratio is the quantised layer's GPU time divided by the float16 layer's, so less is better. Both go round
several copies of their weights, since a model's don't stay in the cache from one token to the next. The last
layer's size is drawn afresh on each run. Every result is checked against the unpacked weights.

These are NVIDIA timings of the sources that AMD targets compile; they say nothing certain about an AMD card.
"""

import argparse
import itertools
import random
import sys
from collections.abc import Sequence

import torch
from timing import geometric_mean, gpu_seconds

import anygfx

_BYTES_PAST_THE_CACHE = 150 * 10**6
_MOST_COPIES = 60  # a timing makes about as many calls
ROWS = {"decoding": (1,), "batches": (8, 32), "prefill": (2048,)}
LAYERS = [
    ("Llama 3 8B", 4096, 14336),
    ("Llama 3 8B", 14336, 4096),
    ("Llama 3 8B", 4096, 4096),
    ("Qwen2.5 7B", 3584, 18944),
]


def copies_of(arrays: Sequence[anygfx.Array]) -> list[list[anygfx.Array]]:
    count = min(_BYTES_PAST_THE_CACHE // sum(array.nbytes for array in arrays) + 1, _MOST_COPIES)
    return [[array.copy() for array in arrays] for _ in range(count)]


def race(model: str, inputs: int, outputs: int, rows: int, bits: int) -> float:
    x = torch.randn(rows, inputs, dtype=torch.float16, device="cuda")
    weight = anygfx.asarray(torch.randn(outputs, inputs, dtype=torch.float16, device="cuda") * 0.02)
    stored, given = anygfx.quantize(weight, bits=bits), anygfx.asarray(x)
    packed = itertools.cycle(copies_of(stored))
    plain = itertools.cycle([copy.T for (copy,) in copies_of([weight])])

    def quantized() -> anygfx.Array:
        return anygfx.quantized_linear(given, *next(packed), bits=bits)

    name = f"{model:12}{rows:5} rows {inputs:6} x {outputs:<6}{bits} bits"
    expected = x.float() @ torch.from_dlpack(anygfx.dequantize(*stored, inputs, bits=bits, dtype="float32")).T
    error = float((torch.from_dlpack(quantized()) - expected).abs().max() / expected.abs().max())
    if not error < torch.finfo(torch.float16).eps:
        sys.exit(f"{name}: wrong result, relative error {error:.2g}")
    time, plain_time = gpu_seconds(quantized, 3), gpu_seconds(lambda: anygfx.matmul(given, next(plain)), 3)
    speed = sum(array.nbytes for array in stored) / time / 1e9
    times = f"{time * 1e6:7.1f} us {speed:5.0f} GB/s  float16 {plain_time * 1e6:7.1f} us"
    print(f"{name}  {time / plain_time:5.2f}  {times}", flush=True)
    return time / plain_time


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("suites", nargs="*", default=list(ROWS))
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--bits", type=int, nargs="+", default=[4, 8])
    options = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}, seed {options.seed}")
    generator = random.Random(options.seed)
    layers = [*LAYERS, ("drawn", generator.randrange(2048, 8192, 64), generator.randrange(2048, 16384))]
    for suite, bits in itertools.product(options.suites, options.bits):
        ratios = [race(*layer, rows, bits) for rows in ROWS[suite] for layer in layers]
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        print(f"{suite}, {bits} bits: geometric mean {geometric_mean(ratios):.2f}, {spread}", flush=True)


if __name__ == "__main__":
    main()
