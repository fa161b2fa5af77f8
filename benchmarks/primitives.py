"""Scans, sorts and selections beside PyTorch and CuPy on one NVIDIA GPU.

    python benchmarks/primitives.py [long] [lines] [others]

A ratio is the faster peer's GPU time divided by ours. Where a call waits for the host, on either side, the
wait is counted. These are NVIDIA timings of the sources that AMD targets compile; they say nothing certain
about an AMD card.

The data are normally distributed float32, and each result is checked. PyTorch's gather doesn't wait, because
a bad index aborts its kernel instead of raising. Its peer for `scatter_add` is `index_add` alone.
"""

import sys
from functools import partial

import cupy
import torch
from against_vendor import Call, check, race

import anygfx

LONG, BATCHED = 2**28, 2**26


def race_exactly(name: str, ours: Call, peers: dict[str, Call], elements: int) -> None:
    if not torch.equal(torch.from_dlpack(ours()), peers["torch"]()):
        sys.exit(f"{name}: wrong result")
    race(name, ours, peers, elements / 1e9, "G elements/s")


def scan(x: torch.Tensor, axis: int) -> None:
    name = f"scan {spelled(x)} along {axis}"
    ours = partial(anygfx.cumulative_sum, anygfx.asarray(x), axis)
    check(name, ours(), x.cumsum(axis, dtype=torch.float64))
    peers = {"torch": partial(x.cumsum, axis), "cupy": partial(cupy.from_dlpack(x).cumsum, axis)}
    race(name, ours, peers, x.numel() / 1e9, "G elements/s")


def argsort(x: torch.Tensor) -> None:
    peers = {"torch": partial(x.argsort, stable=True), "cupy": cupy.from_dlpack(x).argsort}
    race_exactly(f"argsort {spelled(x)}", partial(anygfx.argsort, anygfx.asarray(x)), peers, x.numel())


def spelled(x: torch.Tensor) -> str:
    return "x".join(map(str, x.shape))


def long() -> None:
    x = torch.randn(LONG, device="cuda")
    mask = torch.rand(LONG, device="cuda") < 0.5
    cupy_x, cupy_mask = cupy.from_dlpack(x), cupy.from_dlpack(mask)
    scan(x, 0)
    compress = partial(anygfx.compress, anygfx.asarray(mask), anygfx.asarray(x))
    peers = {"torch": lambda: x[mask], "cupy": lambda: cupy_x[cupy_mask]}
    race_exactly(f"compress half of {LONG}", compress, peers, LONG)
    # PyTorch's sort finds the indices too, so it is a fairer peer for argsort.
    peers = {"torch": lambda: x.sort().values, "cupy": partial(cupy.sort, cupy_x)}
    race_exactly(f"sort {LONG}", partial(anygfx.sort, anygfx.asarray(x)), peers, LONG)
    argsort(x)


def lines() -> None:
    x = torch.randn(BATCHED, device="cuda")
    for shape, axis in (((-1, 1024), 1), ((256, -1), 0)):
        scan(x.view(shape), axis)
    for length in (128, 4096):
        argsort(x.view(-1, length))


def others() -> None:
    x, y = torch.randn(2, BATCHED // 256, 256, device="cuda")
    rows = torch.randint(len(x), (len(x),), device="cuda")
    our_x, our_y, our_rows = map(anygfx.asarray, (x, y, rows))
    cupy_x, cupy_y, cupy_rows = map(cupy.from_dlpack, (x, y, rows))
    peers = {"torch": lambda: x + y, "cupy": lambda: cupy_x + cupy_y}
    race_exactly(f"add {spelled(x)}", lambda: our_x + our_y, peers, BATCHED)
    # Neither peer waits to report a bad index: PyTorch aborts the kernel, and CuPy wraps.
    peers = {"torch": partial(x.index_select, 0, rows), "cupy": partial(cupy_x.take, cupy_rows, 0)}
    for mode in ("raise", "clip"):
        race_exactly(
            f"take rows, {mode}", partial(anygfx.take, our_x, our_rows, 0, mode=mode), peers, BATCHED
        )
    scatter = partial(anygfx.scatter_add, our_x, our_rows, our_y)
    check("scatter_add", scatter(), x.double().index_add(0, rows, y.double()))
    peers = {"torch": partial(x.index_add, 0, rows, y)}
    race("scatter_add rows", scatter, peers, BATCHED / 1e9, "G elements/s")


if __name__ == "__main__":
    parts = {"long": long, "lines": lines, "others": others}
    print(f"{anygfx.device('cuda:0').name}; PyTorch {torch.__version__}, CuPy {cupy.__version__}")
    for part in sys.argv[1:] or parts:
        parts[part]()
