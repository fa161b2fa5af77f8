"""What two minutes of `anygfx tune` gain on one NVIDIA GPU: python benchmarks/tuner.py

The first three shapes are then searched to the end. All choices are timed again here, on random data.
Where the choice is `default`, the same kernel is timed twice, and the gain shows the noise.
"""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import torch
from against_vendor import check
from timing import geometric_mean, gpu_seconds

import anygfx
from anygfx.compute.ops.call import PROGRAMS

# The default tiles were chosen on none of these. (m, n, k, batch), float32.
SHAPES = (
    (768, 768, 3072, 1),
    (200, 3000, 500, 1),
    (197, 197, 64, 96),
    (1536, 384, 1536, 1),
    (3136, 96, 576, 1),
    (32, 4096, 4096, 1),
    (5000, 700, 300, 1),
    (320, 320, 20000, 1),
    (2560, 2560, 640, 1),
    (48, 48, 256, 600),
)
SEARCHED_WHOLE = 3


def tune(folder: Path, shapes: tuple[tuple[int, ...], ...], budget: int) -> dict:
    folder.mkdir()
    (folder / "shapes.yaml").write_text(json.dumps({"gemm": [{"sizes": shapes}]}))
    words = [
        "tune",
        folder / "shapes.yaml",
        "-o",
        folder,
        "--device",
        "cuda:0",
        "--budget",
        str(budget),
        "--json",
    ]
    report = json.loads(
        subprocess.run([sys.executable, "-m", "anygfx", *words], stdout=subprocess.PIPE).stdout
    )
    measured = sum(each["measured"] for each in report["problems"])
    print(f"{measured} candidates timed; mistakes: {report['mistakes']}")
    return report


def seconds_with(choices: Path, a: torch.Tensor, b: torch.Tensor) -> float:
    os.environ["ANYGFX_TUNING_DIR"] = str(choices)
    PROGRAMS[anygfx.device("cuda:0")].clear()
    ours = partial(anygfx.matmul, anygfx.asarray(a), anygfx.asarray(b))
    check(str(choices), ours(), a.double() @ b.double())
    return gpu_seconds(ours)


def main(folder: Path) -> None:
    choices = {each["flops"]: each["choice"] for each in tune(folder / "budgeted", SHAPES, 120)["problems"]}
    if not tune(folder / "whole", SHAPES[:SEARCHED_WHOLE], 3600)["finished"]:
        sys.exit("the exhaustive search didn't finish")
    gains, ratios = [], []
    for place, (m, n, k, batch) in enumerate(SHAPES):
        a, b = torch.randn(batch, m, k, device="cuda"), torch.randn(batch, k, n, device="cuda")
        before, after = (seconds_with(folder / name / "choices", a, b) for name in ("none", "budgeted"))
        choice = choices[2 * batch * m * n * k]
        gains.append(before / after)
        ratios.append(gpu_seconds(partial(torch.matmul, a, b)) / after)
        line = (
            f"{batch} of {m}x{n}x{k}".ljust(24)
            + f"{after * 1e6:7.1f} us  gain {gains[-1]:.3f}  to cuBLAS {ratios[-1]:.3f}"
        )
        if place < SEARCHED_WHOLE:
            line += (
                f"  over the exhaustive search's {after / seconds_with(folder / 'whole/choices', a, b):.3f}"
            )
        print(f"{line}  {choice}", flush=True)
    print(f"gain: least {min(gains):.3f}, geometric mean {geometric_mean(gains):.3f}")
    print(f"cuBLAS's time over ours: geometric mean {geometric_mean(ratios):.3f}")


if __name__ == "__main__":
    print(anygfx.device("cuda:0").name)
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
