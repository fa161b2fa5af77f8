"""How time and memory grow at ten times the usual input. It needs the `test` extra.

    python benchmarks/scaling.py [CASE...]

A growth is the large input's cost over the usual one's, after taking the cost of a hundredth of the
usual one from both. In proportion, it would be 10.1.
"""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median

from processes import ANYGFX, cost_of

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from enable.samples import bundle
from enable.tensile.test_create import write_logic

from anygfx.compute.ops import store

ROUNDS = 5
GPU = ("--gpu", "gfx1031")
Words = tuple[object, ...]
_PRODUCT = "import anygfx; x = anygfx.zeros((64, 64), device='virtual:gfx1031'); (x @ x).numpy()"


def error_log(folder: Path, lines: int) -> Words:
    noise = "".join(f"time=12:00:{n % 60:02} level=INFO msg=loading tensor {n}\n" for n in range(lines))
    (folder / "log").write_text(f"{noise}hipErrorNoBinaryForGpu: Unable to find code object\n")
    return *ANYGFX, "explain", folder / "log", *GPU


def workload_log(folder: Path, lines: int) -> Words:
    calls = (f"./rocblas-bench -f gemm -r s -m {8 + n % 20} -n 8 -k 8 --alpha 1\n" for n in range(lines))
    (folder / "log").write_text("".join(calls))
    return *ANYGFX, "tune", folder / "log", "-o", folder / "out", *GPU, "--budget", 0.001


def _library(folder: Path, bundles: int) -> Path:
    one = bundle("gfx906", "gfx1030", "gfx1100")
    (folder / "code.hipfb").write_bytes(one.ljust(-(-len(one) // 4096) * 4096, b"\0") * bundles)
    return folder / "code.hipfb"


def checked_library(folder: Path, bundles: int) -> Words:
    return *ANYGFX, "check", _library(folder, bundles), "--gpu", "gfx1103"


def ported_library(folder: Path, bundles: int) -> Words:
    return *ANYGFX, "port", _library(folder, bundles), *GPU, "-o", folder / "out"


def logic_folder(folder: Path, files: int) -> Words:
    text = write_logic(folder / "logic/0.yaml", tiles=[(32, 16)] * 200).read_text()
    for number in range(files):
        (folder / f"logic/{number}.yaml").write_text(text)
    return *ANYGFX, "tensile", "create", *GPU, "--rocblas-version", 6.4, folder / "logic", folder / "out"


def tuning_store(folder: Path, choices: int) -> Words:
    for number in range(choices):
        store.save_in(folder, "gfx1031-40cu-wave32", f"problem {number}", store.Entry("default", "timed", 1))
    return "env", f"ANYGFX_TUNING_DIR={folder}", sys.executable, "-c", _PRODUCT


CASES: dict[str, tuple[Callable[[Path, int], Words], int, str]] = {
    "explain": (error_log, 100_000, "lines"),
    "tune": (workload_log, 400_000, "lines"),
    "check": (checked_library, 1000, "bundles"),
    "port": (ported_library, 1000, "bundles"),
    "tensile create": (logic_folder, 100, "logic files"),
    "a product": (tuning_store, 2000, "stored choices"),
}


def costs(make: Callable[[Path, int], Words], sizes: Sequence[int]) -> tuple[list[float], list[float]]:
    """Median CPU seconds and MB for each size. The sizes take turns, since a machine's speed drifts."""
    with tempfile.TemporaryDirectory() as folder:
        commands = [make(Path(tempfile.mkdtemp(dir=folder)), size) for size in sizes]
        rounds = [[cost_of(command, statuses=(0, 1)) for command in commands] for _ in range(ROUNDS)]
    by_size = list(zip(*rounds, strict=True))
    return (
        [median(cost.cpu_seconds for cost in each) for each in by_size],
        [median(cost.peak_bytes for cost in each) / 1e6 for each in by_size],
    )


def spelled(tiny: float, usual: float, large: float, digits: int) -> str:
    is_flat = large < 1.25 * tiny
    growth = "flat" if is_flat else f"{(large - tiny) / max(usual - tiny, 1e-9):.1f} times"
    return f"{tiny:.{digits}f}, {usual:.{digits}f}, {large:.{digits}f}: {growth}"


def main() -> None:
    print("| Work | Usual input | CPU seconds: tiny, usual, ten times | Peak MB |\n|---|---|---|---|")
    for name in sys.argv[1:] or CASES:
        make, usual, unit = CASES[name]
        seconds, memory = costs(make, (usual // 100, usual, 10 * usual))
        print(f"| {name} | {usual:,} {unit} | {spelled(*seconds, 2)} | {spelled(*memory, 0)} |", flush=True)


if __name__ == "__main__":
    main()
